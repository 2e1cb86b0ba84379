"""Loops and branches whose bodies take their inputs through a map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import (
    Dim,
    Unknown,
    differ,
    minimum,
)
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.stored import Array
from opscope.engine.ops.control.subgraphs import If
from opscope.engine.ops.core.base import Call, Calls, ControlOp, Family, InferGraph
from opscope.engine.ops.core.checks import axis_index, integers, replaced, same_size, single
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.formula import (
    FLOAT32,
)
from opscope.engine.ops.core.merging import either


class Cut(NamedTuple):
    """Walks an axis in parts of `size`. Bounds lie between elements, so -1 is the axis's end."""

    axis: int
    start: int
    end: int
    stride: int
    size: int

    def span(self, length: Dim) -> tuple[Any, Any]:
        """Where the walk begins, and how many steps it takes."""
        start, end = (
            bound + length + 1 if bound < 0 else bound for bound in (self.start, self.end)
        )
        if self.stride < 0 and self.start >= 0 > self.end:  # some files list the bounds in order
            start, end = end, start
        return start, (end - start) // self.stride


class Link(NamedTuple):
    """Joins the layer's input or output `outer` to the body's `inner`, whole or part by part."""

    outer: int
    inner: int
    cut: Cut | None = None


def _body_inputs(body: Graph, given: dict[int, Any]) -> list[Any]:
    for position, name in enumerate(body.inputs):
        if given.get(position) is None:
            raise GraphError(f"nothing feeds '{name}', an input of its body")
    return [given[position] for position in range(len(body.inputs))]


@dataclass(frozen=True)
class Iterate(ControlOp):
    """Runs the body once for each part of the inputs that are cut. `outputs` are in slot order.

    A back edge (output, input) of the body feeds the next iteration. If it `is_loop`, the first
    operands are the most iterations (-1 for any number) and whether to start. `counter` is the
    body's input for the iteration's number, and `condition` its output that says whether to go on.
    """

    body: Graph
    inputs: tuple[Link, ...]
    outputs: tuple[Link, ...]
    back_edges: tuple[tuple[int, int], ...]
    is_loop: bool = False
    counter: int | None = None
    condition: int | None = None

    family: ClassVar[Family] = "control"
    kind: ClassVar[str] = "loop"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return ()

    def steps(self, operands: Sequence[Any]) -> Dim | None:
        """How many parts the inputs that are cut have; None if none is."""
        count = None
        for outer, _, cut in self.inputs:
            if cut:
                axis = axis_index(cut.axis, operands[outer].ndim, outer)
                found = cut.span(operands[outer].shape[axis])[1]
                if count is not None and differ(count, found) and not self.is_loop:
                    message = f"expected inputs of one length, found {count} and {found}"
                    raise GraphError(message, [(outer, axis)])
                count = found if count is None else minimum(count, found)
        if count is None and not self.is_loop:
            return 1
        return count

    def counter_value(self, iteration: int) -> Array:
        layout = list(self.body.inputs.values())[self.counter or 0]
        return np.full([1] * len(layout.shape or ()), iteration, layout.dtype)

    def first_facts(self, facts: Sequence[Fact]) -> dict[int, Fact]:
        given = {}
        for outer, inner, cut in self.inputs:
            fact = given[inner] = facts[outer]
            if cut:
                axis = axis_index(cut.axis, fact.ndim, outer)
                given[inner] = Fact.of(fact.dtype, replaced(fact.shape, axis, cut.size))
        if self.counter is not None:
            given[self.counter] = same_size(Fact.of_value(self.counter_value(0)))
        return given

    def infer(self, infer_graph: InferGraph, *facts: Fact) -> tuple[Fact, ...]:
        given = self.first_facts(facts)
        count: Any = self.steps(facts)
        while True:
            results = infer_graph(self.body, _body_inputs(self.body, given))
            before = dict(given)
            for source, target in self.back_edges:
                reason = "it changes from one iteration to the next"
                given[target] = same_size(either(given[target], results[source], reason))
            if all(given[position].same_as(fact) for position, fact in before.items()):
                break
        if self.is_loop:
            count = self._loop_count(count, facts, results)
        outputs = []
        for _, inner, cut in self.outputs:
            fact = same_size(results[inner])
            if cut and fact.layout.shape is not None:
                shape = fact.shape or (1,)
                axis = axis_index(cut.axis, len(shape))
                fact = Fact.of(fact.dtype, replaced(shape, axis, shape[axis] * count))
            outputs.append(fact)
        return tuple(outputs)

    def _loop_count(self, parts: Dim | None, facts: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        conditions = [facts[1], *([] if self.condition is None else [results[self.condition]])]
        unknown = Unknown("the number of iterations is known only in a run")
        if facts[0].content is None or not all(
            c.is_numeric and all(c.numbers()) for c in conditions
        ):
            return unknown
        most = single(facts[0].sizes(), "the trip count", 0)
        if isinstance(most, int) and most < 0:
            return unknown if parts is None else parts
        return most if parts is None else minimum(most, parts)

    def calls(self, ctx: Context, *values: Array) -> Calls:
        limits_given, going = [self.steps(values)], True
        if self.is_loop:
            most = single(integers(values[0]), "the trip count", 0)
            limits_given.append(None if most < 0 else most)
            going = single(values[1].ravel(), "the condition", 1)
        count = min((limit for limit in limits_given if isinstance(limit, int)), default=math.inf)
        given = {inner: values[outer] for outer, inner, _ in self.inputs}
        history: list[list[Array]] = [[] for _ in self.outputs]
        iteration = 0
        while going and iteration < count:
            for outer, inner, cut in self.inputs:
                if cut:
                    first = cut.span(values[outer].shape[cut.axis])[0] + iteration * cut.stride
                    first -= cut.size if cut.stride < 0 else 0
                    given[inner] = values[outer].take(range(first, first + cut.size), cut.axis)
            if self.counter is not None:
                given[self.counter] = self.counter_value(iteration)
            title = f"body, iteration {iteration}"
            results = yield Call(self.body, _body_inputs(self.body, given), title)
            given.update((target, results[source]) for source, target in self.back_edges)
            for kept, (_, inner, cut) in zip(history, self.outputs, strict=True):
                kept[len(kept) if cut else 0 :] = [results[inner]]
            if self.condition is not None:
                going = single(results[self.condition].ravel(), "the body's condition", 1)
            iteration += 1
        return [self._output(*pair, given) for pair in zip(self.outputs, history, strict=True)]

    def _output(self, link: Link, parts: list[Array], given: dict[int, Array]) -> Array:
        if parts and link.cut:
            ordered = parts[:: -1 if link.cut.stride < 0 else 1]
            return np.concatenate([np.atleast_1d(part) for part in ordered], link.cut.axis)
        if parts:
            return parts[-1]
        if not link.cut and link.inner in (carried := dict(self.back_edges)):
            return given[carried[link.inner]]
        # With no iteration to go by, the body's ports give the sizes.
        layout = self.body.declared.get(self.body.outputs[link.inner])
        sizes = [size if isinstance(size, int) else 0 for size in (layout and layout.shape) or [0]]
        sizes[link.cut.axis if link.cut else 0] = 0
        return np.empty(sizes, FLOAT32)


class Arm(NamedTuple):
    title: str
    body: Graph
    inputs: tuple[Link, ...]
    outputs: tuple[Link, ...]

    def arguments(self, operands: Sequence[Any]) -> list[Any]:
        return _body_inputs(self.body, {link.inner: operands[link.outer] for link in self.inputs})

    def results(self, found: Sequence[Any]) -> list[Any]:
        return [found[link.inner] for link in self.outputs]


@dataclass(frozen=True)
class Branch(ControlOp):
    """Runs the first arm if its first operand holds, and otherwise the second."""

    arms: tuple[Arm, Arm]

    family: ClassVar[Family] = "control"
    kind: ClassVar[str] = "if"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return ()

    def infer(self, infer_graph: InferGraph, *facts: Fact) -> tuple[Fact, ...]:
        def infer_arm(body: Graph, inputs: Sequence[Fact]) -> list[Fact]:
            arm = self.arms[body is not self.arms[0].body]
            return arm.results(infer_graph(body, arm.arguments(facts)))

        return If(*(arm.body for arm in self.arms)).infer(infer_arm, facts[0])  # type: ignore[arg-type]

    def calls(self, ctx: Context, *values: Array) -> Calls:
        arm = self.arms[not single(values[0].ravel(), "the condition", 0)]
        return arm.results((yield Call(arm.body, arm.arguments(values), arm.title)))
