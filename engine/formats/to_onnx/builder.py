"""Builds an ONNX graph out of operations, computing beforehand whatever is constant."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.dialects.onnx.constraints import type_fault
from opscope.engine.dialects.registry import dialect
from opscope.engine.errors import UnsupportedError
from opscope.engine.formats.ir.wiring import unique
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node, OpKey
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Composite, Op
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import infer_op, run_op
from opscope.engine.ops.core.formula import Formula
from opscope.engine.ops.core.values import plain
from opscope.engine.ops.primitives import Fill
from opscope.engine.ops.shape.generators import Range
from opscope.engine.ops.shape.slicing import Expand, Tile

# A large constant that these would make is better left to the runtime than stored.
_SPREADING, _MOST_SPREAD = (Expand, Fill, Range, Tile), 1 << 16


@dataclass(eq=False)
class Wire:
    """A tensor of the new graph. One that is not `named` gets a name when the graph is finished."""

    name: str
    named: bool = False
    tensor: Tensor | None = None


class Traced(Fact):
    """A tensor of the new graph, with all that is known about it."""

    __slots__ = ("wire",)

    def __init__(self, fact: Fact, wire: Wire) -> None:
        layout = Layout(fact.dtype, fact.layout.shape)
        super().__init__(layout, fact.content, fact.reason)
        self.wire = wire

    def numbers(self) -> list[Any]:
        tensor = self.wire.tensor
        return super().numbers() if tensor is None else tensor.array.ravel().tolist()


class Body(NamedTuple):
    """A graph whose tensors have no final names yet."""

    inputs: list[Traced]
    outputs: list[Traced]
    steps: list[_Step]


class _Step(NamedTuple):
    op_type: str
    label: str
    inputs: Sequence[Wire | None]
    outputs: Sequence[Wire]
    attributes: Mapping[str, Any]


@singledispatch
def emit(op: Op, f: Builder, *operands: Any) -> Any:
    """The operation's results, made of standard nodes. Other modules register the cases."""
    raise UnsupportedError("no standard operator does this")


@singledispatch
def emit_complex(op: Op, f: Builder, *operands: Any) -> Any:
    """For complex operands. Their wires hold the two parts along a further, last axis."""
    raise UnsupportedError("no standard operator takes complex numbers")


def is_complex(x: Fact | None) -> bool:
    return x is not None and x.dtype is not None and x.dtype.kind == "c"


class Builder(Formula):
    """Calling it applies an operation; `node` adds one standard operator as it is."""

    def __init__(self, target: Model, reserved: set[str]) -> None:
        super().__init__(self._apply_op)
        self.label = ""  # of the node that is being converted
        self._target, self._opset = target, target.opsets[""]
        self._taken, self._labels = set(reserved), set[str]()
        self._steps: list[_Step] = []
        self._constants: dict[str, Tensor] = {}

    def variable(self, fact: Fact, name: str = "") -> Traced:
        return Traced(fact, Wire(name or self.label))

    def constant(self, tensor: Tensor, name: str = "") -> Traced:
        return Traced(Fact.of_tensor(tensor), Wire(name or f"{self.label}/value", False, tensor))

    def index_list(self, x: Any) -> Any:
        """Sizes or axes as ONNX wants them: int64, and of rank 1."""
        x = None if x is None else self.cast(x)
        return self.reshape(x, -1) if x is not None and x.layout.shape == () else x

    def node(self, op_type: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Any:
        inputs = self._traced(operands)
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = {
            name: int(value) if isinstance(value, bool) else value
            for name, value in attributes.items()
            if value is not None and (isinstance(value, Body) or value != ())
        }
        results = [
            self.variable(fact) for fact in self._facts(op_type, inputs, outputs, attributes)
        ]
        wires = [x and x.wire for x in inputs], [x.wire for x in results]
        self._steps.append(_Step(op_type, self.label, *wires, attributes))
        return results[0] if outputs == 1 else tuple(results)

    @contextmanager
    def body(self) -> Iterator[Body]:
        """Nodes added meanwhile go into the body. Fill in its inputs and outputs."""
        outer, self._steps = self._steps, []
        try:
            yield Body([], [], self._steps)
        finally:
            self._steps = outer

    def finish(self, body: Body, name: str) -> Graph:
        graph = self._graph(body, name)
        return graph.with_fields(constants=self._constants)

    def _traced(self, operands: Sequence[Any]) -> list[Any]:
        return [self.constant(x) if isinstance(x, Tensor) else x for x in operands]

    def _apply_op(self, op: Op, *operands: Any, outputs: int = 1) -> Any:
        given = self._traced(operands)
        if isinstance(op, Composite):
            found = op.expand(self._apply_op, *given)
            results = self._traced(found if isinstance(found, tuple) else [found])
        else:
            facts = infer_op(op, given, outputs)
            results = self._computed(op, given, facts) or self._emitted(op, given, facts)
        return results[0] if outputs == 1 else tuple(results[:outputs])

    def _computed(self, op: Op, operands: Sequence[Any], facts: Sequence[Fact]) -> list[Traced]:
        """The results as constants, or none."""
        if op.pure and all(fact.is_numeric for fact in facts):
            return [self.constant(Tensor.of(fact.content, fact.dtype)) for fact in facts]  # type: ignore[arg-type]
        tensors = [x.wire.tensor for x in operands if x is not None]
        counts: list[Any] = [fact.layout.element_count for fact in facts]
        if not op.pure or not all(tensors) or not all(isinstance(n, int) for n in counts):
            return []
        if isinstance(op, _SPREADING) and sum(counts) > _MOST_SPREAD:
            return []
        ctx = Context()
        with np.errstate(all="ignore"):
            values = run_op(op, ctx, [x and x.wire.tensor.array for x in operands])
        return [self.constant(Tensor.of(plain(ctx, value))) for value in values]

    def _emitted(self, op: Op, operands: Sequence[Any], facts: Sequence[Fact]) -> list[Traced]:
        found = (emit_complex if any(map(is_complex, operands)) else emit)(op, self, *operands)
        results = self._traced(found if isinstance(found, tuple) else [found])
        return [Traced(fact, x.wire) for fact, x in zip(facts, results, strict=False)]

    def _facts(
        self, op_type: str, inputs: Sequence[Any], outputs: int, attributes: Mapping[str, Any]
    ) -> Sequence[Fact]:
        if any(isinstance(value, Body) for value in attributes.values()):
            return [Fact.unknown("it comes from a subgraph")] * outputs
        names = tuple("" if x is None else str(slot) for slot, x in enumerate(inputs))
        key = OpKey("onnx", "", op_type, self._opset)
        if fault := type_fault(key, tuple(x and x.dtype for x in inputs), ()):
            raise UnsupportedError(f"it would be a {op_type}, and {fault}")
        node = Node(key, "", "", names, ("y",) * outputs, attributes)
        binding = dialect("onnx").bind(node, self._target)
        facts = [
            Fact.of_tensor(x) if isinstance(x, Tensor) else inputs[int(x)] if x else None
            for x in binding.operands
        ]
        return infer_op(binding.op, facts, outputs)

    def _name(self, wire: Wire | None) -> str:
        if wire is None:
            return ""
        if not wire.named:
            wire.name, wire.named = _fresh(wire.name, self._taken), True
        if wire.tensor is not None:
            self._constants[wire.name] = wire.tensor
        return wire.name

    def _graph(self, body: Body, name: str) -> Graph:
        nodes = []
        for step in needed(body, set()):
            label = step.label
            if not step.outputs[0].named:
                label = f"{label}/{step.op_type}"
            label = _fresh(label, self._labels)
            bodies = {k: v for k, v in step.attributes.items() if isinstance(v, Body)}
            nodes.append(
                Node(
                    OpKey("onnx", "", step.op_type, self._opset),
                    label,
                    label,
                    tuple(map(self._name, step.inputs)),
                    tuple(map(self._name, step.outputs)),
                    {k: v for k, v in step.attributes.items() if k not in bodies},
                    {key: self._graph(inner, key) for key, inner in bodies.items()},
                )
            )
        inputs, outputs = (
            {self._name(x.wire): x.layout for x in side} for side in (body.inputs, body.outputs)
        )
        return Graph(by_id(nodes), inputs, tuple(outputs), {}, outputs, name)


def _fresh(name: str, taken: set[str]) -> str:
    if name in taken:
        name = unique(f"{name}_{len(taken)}", taken)
    taken.add(name)
    return name


def needed(body: Body, wanted: set[Wire | None]) -> list[_Step]:
    """The steps that lead to its outputs. What they read is added to `wanted`."""
    wanted.update(x.wire for x in body.outputs)
    kept = []
    for step in reversed(body.steps):
        if wanted.intersection(step.outputs):
            kept.append(step)
            wanted.update(step.inputs)
            for inner in step.attributes.values():
                if isinstance(inner, Body):
                    needed(inner, wanted)
    return kept[::-1]


def numbers(x: Any, what: str) -> list[Any]:
    """The contents of an operand that ONNX takes as an attribute."""
    if not x.is_numeric:
        raise UnsupportedError(f"{what} must be constant")
    return x.numbers()
