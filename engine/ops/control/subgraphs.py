"""Operations that run subgraphs: branches, loops and function calls."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, Unknown, best_known, differ, format_shape
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Call, Calls, ControlOp, Family, InferGraph
from opscope.engine.ops.core.checks import axis_index, expect_shape
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.merging import either, element_of, in_container


@dataclass(frozen=True)
class If(ControlOp):
    then_branch: Graph
    else_branch: Graph

    family: ClassVar[Family] = "control"

    def infer(self, infer_graph: InferGraph, condition: Fact) -> tuple[Fact, ...]:
        check_single(condition, "condition", 0)
        outcomes: list[list[Fact] | GraphError] = []
        for branch in (self.then_branch, self.else_branch):
            try:
                outcomes.append(infer_graph(branch, ()))
            except GraphError as error:
                outcomes.append(error)
        if isinstance(outcomes[0], list) and isinstance(outcomes[1], list):
            for a, b in zip(outcomes[0], outcomes[1], strict=False):
                if a.dtype is not None and b.dtype is not None and a.dtype != b.dtype:
                    types = f"{a.layout.type_name} and {b.layout.type_name}"
                    raise GraphError(f"its branches give different types: {types}")
        if condition.is_numeric:
            del outcomes[1 if condition.numbers()[0] else 0]
        # Exports guard code that suits only some inputs, so one sound branch is enough.
        sound = [facts for facts in outcomes if isinstance(facts, list)]
        if not sound:
            assert isinstance(outcomes[0], GraphError)
            raise outcomes[0]
        reason = "it depends on the branch that is taken"
        return tuple(either(a, b, reason) for a, b in zip(sound[0], sound[-1], strict=True))

    def calls(self, ctx: Context, condition: Array) -> Calls:
        title = "then_branch" if single_value(condition, "condition") else "else_branch"
        branch = getattr(self, title)
        for name in branch.required_inputs:
            raise GraphError(f"its {title} declares the input '{name}', and a branch gets none")
        return (yield Call(branch, (), title))


@dataclass(frozen=True)
class Loop(ControlOp):
    """Operands: the most iterations, the condition, then the carried values.

    The body maps (iteration, condition, carried...) to (condition, carried..., collected...).
    Its condition counts even if the operand is left out. The standard says otherwise, but ONNX
    Runtime does this, and exporters rely on it for `break`.
    """

    body: Graph
    passes_condition_on: bool = False  # the body gives back the condition that it was given

    family: ClassVar[Family] = "control"

    def infer(
        self, infer_graph: InferGraph, limit: Fact | None, condition: Fact | None, *initial: Fact
    ) -> tuple[Fact, ...]:
        check_single(limit, "trip count", 0)
        check_single(condition, "condition", 1)
        counter, flag = self._header(0, True)
        header = [Fact.of(counter.dtype, counter.shape), Fact.of(flag.dtype, flag.shape)]
        carried, outputs = fixed_point(infer_graph, self.body, header, initial, (), skip=1)
        count: Dim = Unknown("the number of iterations is known only in a run")
        if limit is not None and self._never_stops(condition, outputs[0]):
            count = limit.sizes()[0] if limit.content is not None else count
            count = max(count, 0) if isinstance(count, int) else count
        return (*carried, *(_stacked(fact, count, 0) for fact in outputs[1 + len(initial) :]))

    def calls(
        self, ctx: Context, limit: Array | None, condition: Array | None, *initial: Any
    ) -> Calls:
        most = None if limit is None else int(single_value(limit, "trip count"))
        going = condition is None or single_value(condition, "condition")
        carried, kept = list(initial), 1 + len(initial)
        names = self.body.outputs[kept:]
        collected: list[list[Array]] = [[] for _ in names]
        for iteration in itertools.count() if most is None else range(most):
            if not going:
                break
            inputs = [*self._header(iteration, going), *carried]
            outputs = yield Call(self.body, inputs, f"body, iteration {iteration}")
            going, carried = single_value(outputs[0], "body's condition"), outputs[1:kept]
            for rows, row in zip(collected, outputs[kept:], strict=True):
                rows.append(row)
        return carried + [_stack(self.body, *pair) for pair in zip(names, collected, strict=True)]

    def _header(self, iteration: int, going: bool) -> list[Array]:
        """The body's first two inputs, which some exports declare as vectors of one."""
        values = np.array(iteration, np.int64), np.array(going, bool)
        return [
            value.reshape((1,) * len(layout.shape or ()))
            for value, layout in zip(values, self.body.inputs.values(), strict=False)
        ]

    def _never_stops(self, condition: Fact | None, updated: Fact) -> bool:
        facts = [condition] if self.passes_condition_on else [condition, updated]
        return all(fact is None or (fact.is_numeric and all(fact.numbers())) for fact in facts)


@dataclass(frozen=True)
class Scan(ControlOp):
    """Operands: the states, then the scanned tensors, one for each of `input_axes`."""

    body: Graph
    input_axes: tuple[int, ...]
    input_reversed: tuple[int, ...]
    output_axes: tuple[int, ...]
    output_reversed: tuple[int, ...]

    family: ClassVar[Family] = "control"

    def infer(self, infer_graph: InferGraph, *facts: Fact) -> tuple[Fact, ...]:
        states = len(facts) - len(self.input_axes)
        length: Dim = Unknown("the rank of the scanned input is unknown")
        slices = []
        for operand, axis in enumerate(self.input_axes, states):
            fact = facts[operand]
            if fact.layout.shape is not None:
                axis = axis_index(axis, fact.ndim, operand)
                length = _same_length(length, fact.shape[axis], operand, axis)
                fact = Fact.of(fact.dtype, fact.shape[:axis] + fact.shape[axis + 1 :])
            slices.append(fact)
        carried, outputs = fixed_point(infer_graph, self.body, (), facts[:states], slices)
        collected = zip(outputs[states:], self.output_axes, strict=True)
        return (*carried, *(_stacked(fact, length, axis) for fact, axis in collected))

    def calls(self, ctx: Context, *values: Array, title: str = "body") -> Calls:
        states = len(values) - len(self.input_axes)
        carried = list(values[:states])
        scanned = [
            np.moveaxis(value, axis, 0)[:: -1 if backwards else 1]
            for value, axis, backwards in zip(
                values[states:], self.input_axes, self.input_reversed, strict=True
            )
        ]
        for operand, value in enumerate(scanned, states):
            _same_length(len(scanned[0]), len(value), operand, None)
        collected: list[list[Array]] = [[] for _ in self.output_axes]
        for step in range(len(scanned[0])):
            inputs = [*carried, *(value[step, ...].copy() for value in scanned)]
            outputs = yield Call(self.body, inputs, f"{title}, iteration {step}")
            carried = outputs[:states]
            for rows, row in zip(collected, outputs[states:], strict=True):
                rows.append(row)
        names = self.body.outputs[states:]
        return carried + [
            _stack(self.body, name, rows[::-1] if backwards else rows, axis)
            for name, rows, axis, backwards in zip(
                names, collected, self.output_axes, self.output_reversed, strict=True
            )
        ]


@dataclass(frozen=True)
class BatchedScan(ControlOp):
    """One scan for each item of a leading batch axis. The first operand has their lengths."""

    scan: Scan

    family: ClassVar[Family] = "control"
    kind: ClassVar[str] = "scan"

    def infer(
        self, infer_graph: InferGraph, lengths: Fact | None, *facts: Fact
    ) -> tuple[Fact, ...]:
        batch = facts[-1].shape[axis_index(0, facts[-1].ndim, len(facts))]
        for operand, fact in enumerate(facts, 1):
            expect_shape(fact, operand, "an input", (batch, *fact.shape[1:]))
        expect_shape(lengths, 0, "the lengths", (batch,))
        items = [Fact.of(fact.dtype, fact.shape[1:]) for fact in facts]
        return tuple(_stacked(fact, batch, 0) for fact in self.scan.infer(infer_graph, *items))

    def calls(self, ctx: Context, lengths: Array | None, *values: Array) -> Calls:
        states = len(values) - len(self.scan.input_axes)
        batch, longest = values[-1].shape[:2]
        items = []
        for item in range(batch):
            length = longest if lengths is None else int(lengths[item])
            if not 0 < length <= longest:
                raise GraphError(f"expected a length from 1 to {longest}, found {length}")
            inputs = [x[item, ...] for x in values[:states]]
            inputs += [x[item, :length] for x in values[states:]]
            outputs: list[Any] = list(
                (yield from self.scan.calls(ctx, *inputs, title=f"body, item {item}"))
            )
            outputs[states:] = [
                np.pad(x, [(0, longest - length)] + [(0, 0)] * (x.ndim - 1))
                for x in outputs[states:]
            ]
            items.append(outputs)
        return [
            _stack(self.scan.body, name, [outputs[port] for outputs in items])
            for port, name in enumerate(self.scan.body.outputs)
        ]

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return ()


@dataclass(frozen=True)
class SequenceMap(ControlOp):
    """Runs the body on each element. An operand that is a tensor goes whole to every call."""

    body: Graph

    family: ClassVar[Family] = "control"

    def infer(self, infer_graph: InferGraph, first: Fact, *rest: Fact) -> tuple[Fact, ...]:
        elements = [element_of(first), *(in_container(fact, "") for fact in rest)]
        return tuple(in_container(fact, "sequence") for fact in infer_graph(self.body, elements))

    def calls(self, ctx: Context, *values: Any) -> Calls:
        for operand, value in enumerate(values):
            if isinstance(value, list):
                _same_length(len(values[0]), len(value), operand, None)
        results: list[list[Any]] = [[] for _ in self.body.outputs]
        for index in range(len(values[0])):
            inputs = [value[index] if isinstance(value, list) else value for value in values]
            outputs = yield Call(self.body, inputs, f"body, element {index}")
            for sequence, output in zip(results, outputs, strict=True):
                sequence.append(output)
        return results


@dataclass(frozen=True)
class FunctionCall(ControlOp):
    """`body` is the function's own with this call's attributes filled in; node ids are kept."""

    body: Graph

    family: ClassVar[Family] = "control"
    kind: ClassVar[str] = ""

    def infer(self, infer_graph: InferGraph, *facts: Fact) -> tuple[Fact, ...]:
        outputs = infer_graph(self.body, facts)
        return tuple(in_container(x, x.layout.container, keep_content=True) for x in outputs)

    def calls(self, ctx: Context, *values: Any) -> Calls:
        return (yield Call(self.body, values, self.body.name))


def fixed_point(
    infer_graph: InferGraph,
    body: Graph,
    before: Sequence[Fact],
    initial: Sequence[Fact],
    after: Sequence[Fact],
    skip: int = 0,
) -> tuple[list[Fact], list[Fact]]:
    """The carried values' facts and the body's outputs', widened until true of every iteration."""
    carried = [in_container(fact, fact.layout.container) for fact in initial]
    while True:
        outputs = infer_graph(body, [*before, *carried, *after])
        widened = [
            either(old, new, "it changes from one iteration to the next")
            for old, new in zip(carried, outputs[skip:], strict=False)
        ]
        if [fact.layout for fact in widened] == [fact.layout for fact in carried]:
            return widened, outputs
        carried = widened


def check_single(fact: Fact | None, what: str, operand: int) -> None:
    if fact is not None and differ(fact.layout.element_count, 1):
        found = format_shape(fact.shape)
        raise GraphError(f"expected one value as the {what}, found {found}", [(operand, None)])


def single_value(value: Array, what: str) -> Any:
    if value.size != 1:
        raise GraphError(f"expected one value as the {what}, found {format_shape(value.shape)}")
    return value.item()


def _same_length(expected: Dim, found: Dim, operand: int, axis: int | None) -> Dim:
    if differ(expected, found):
        raise GraphError(
            f"expected inputs of one length, found {expected} and {found}", [(operand, axis)]
        )
    return best_known(expected, found)


def _stacked(fact: Fact, count: Dim, axis: int) -> Fact:
    if fact.layout.shape is None:
        return fact
    axis = axis_index(axis, fact.ndim + 1)
    return Fact.of(fact.dtype, (*fact.shape[:axis], count, *fact.shape[axis:]))


def _stack(body: Graph, name: str, rows: Sequence[Array], axis: int = 0) -> Array:
    if not rows:  # with no iteration to go by, the body's declaration gives the layout
        layout = body.declared.get(name)
        sizes = [x if isinstance(x, int) else 0 for x in (layout and layout.shape) or ()]
        dtype = np.float32 if layout is None or layout.dtype is None else layout.dtype
        return np.moveaxis(np.empty((0, *sizes), dtype), 0, axis_index(axis, len(sizes) + 1))
    for row in rows:
        if row.shape != rows[0].shape:
            raise GraphError(
                f"expected '{name}' to be {format_shape(rows[0].shape)} in every iteration, "
                f"found {format_shape(row.shape)}"
            )
    return np.stack(rows, axis_index(axis, rows[0].ndim + 1))
