"""Replaces the engine primitives of an ONNX model with operators of the model's own opset."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from opscope.engine import limits
from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.onnx.primitives import DOMAIN
from opscope.engine.dialects.onnx.types import TYPE_NUMBERS
from opscope.engine.errors import InternalError, OpscopeError, UnsupportedError
from opscope.engine.formats.to_onnx.refusal import refusal
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import AttributeReference, Node, OpKey
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops import primitives
from opscope.engine.ops.core.values import NARROW_FLOATS

_DEFAULT_OPSET = 21
STATEFUL = "it keeps state between runs"


def lower_primitives(analysis: Analysis) -> Model:
    """Raises `NotStandardError` for those that cannot be lowered."""
    model = analysis.model
    if DOMAIN not in model.opsets:
        return model
    lowering = _Lowering(analysis)
    graph = lowering.graph(model.graph)
    functions = {
        key: function._replace(body=lowering.graph(function.body))
        for key, function in model.functions.items()
    }
    if lowering.refused:
        raise refusal(model.graph, lowering.refused)
    for name in graph.outputs:  # the standard wants a type on each
        stored, found = graph.declared.get(name), analysis.layout(name)
        if found and (stored is None or stored.dtype is None):
            graph = graph.with_fields(declared={**graph.declared, name: found})
    opsets = {"": lowering.opset} | {k: v for k, v in model.opsets.items() if k != DOMAIN}
    return replace(model, graph=graph, functions=functions, opsets=opsets, memories={})


def buffer_contents(op: primitives.ReadBuffer, model: Model) -> Tensor:
    """What a buffer that nothing stores into holds in every run."""
    attached = model.memories.get(op.buffer)
    shape: Any = op.infer().shape
    if attached is not None and (attached.shape, attached.dtype) == (shape, op.dtype):
        return attached
    limits.TENSOR_BYTES.check(int(np.prod(shape, dtype=object)) * op.dtype.itemsize, "the buffer")
    return Tensor.of(primitives.filled(op.filler, shape, op.dtype))


def stateful_buffers(analysis: Analysis) -> set[str]:
    """Those that are both read and stored into."""
    bindings = (analysis.binder.try_bind(node) for _, node in analysis.model.walk())
    ops = [binding.op for binding in bindings if binding]
    read = {op.reads_state for op in ops if op.reads_state}
    return read & {op.writes_state for op in ops}


class _Lowering:
    def __init__(self, analysis: Analysis) -> None:
        self.opset = analysis.model.opsets.get("", _DEFAULT_OPSET)
        self.refused: dict[Node, str] = {}
        self._analysis = analysis
        self._nested = analysis.nested()
        self._stateful = stateful_buffers(analysis)
        self._taken: set[str] = set()
        for _, node in analysis.model.walk():
            self._taken.update((node.name, node.label), node.inputs, node.outputs)
        for graph in {graph for graph, _ in analysis.model.walk()}:
            self._taken.update(graph.inputs, graph.constants)

    def graph(self, graph: Graph) -> Graph:
        if all(node.op.domain != DOMAIN for _, node in graph.walk()):
            return graph
        nodes: list[Node] = []
        for node in graph.nodes.values():
            if node.op.domain == DOMAIN:
                try:
                    nodes += self._lowered(node, graph)
                except InternalError:
                    raise
                except OpscopeError as error:
                    self.refused[node] = str(error)
            elif node.subgraphs:
                bodies = {key: self.graph(body) for key, body in node.subgraphs.items()}
                nodes.append(replace(node, subgraphs=bodies))
            else:
                nodes.append(node)
        return replace(graph, nodes=by_id(nodes))

    def _lowered(self, node: Node, graph: Graph) -> list[Node]:
        if any(isinstance(value, AttributeReference) for value in node.attributes.values()):
            raise UnsupportedError("its attributes come from the caller of its function")
        seen = [analysis for analysis in self._nested if analysis.graph is graph]
        for analysis in seen:
            if error := analysis.states[node.id].error or analysis.states[node.id].failure:
                raise error
        op, out = self._analysis.binder.bind(node).op, _Nodes(node, self.opset, self._taken)
        x = node.inputs[0] if node.inputs else ""
        # A function has a layout for each call.
        layouts = {analysis.layout(x) for analysis in seen} - {None}
        match op:
            case primitives.Power():
                _power(out, op, x, {layout.dtype for layout in layouts if layout})
            case primitives.Fill():
                out.needs(8, "Expand")
                value = out.add("Reshape", node.inputs[1], out.constant([], np.int64))
                out.add("Expand", value, out.add("Cast", x, to=TensorProto.INT64))
            case primitives.MutableData() if op.buffer in self._stateful:
                raise UnsupportedError(STATEFUL)
            case primitives.ReadBuffer():
                out.add("Constant", value=buffer_contents(op, self._analysis.model))
            case primitives.WeightsReorder():
                _pad_channels(out, op.block, x, layouts.pop() if len(layouts) == 1 else None)
            case _:  # a store that nothing reads, or a change of format
                out.add("Identity", next(filter(None, node.inputs)))
        return out.finished()


class _Nodes:
    """The nodes that stand in for one. The last takes its name and its output."""

    def __init__(self, node: Node, opset: int, taken: set[str]) -> None:
        self.opset = opset
        self._node, self._taken = node, taken
        self._nodes: list[Node] = []

    def needs(self, opset: int, what: str) -> None:
        if self.opset < opset:
            raise UnsupportedError(f"{what} needs opset {opset}, and the model has {self.opset}")

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._node.label}/{op_type}_{len(self._nodes)}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        key = OpKey("onnx", "", op_type, self.opset)
        self._nodes.append(Node(key, name, name, inputs, (name,), attributes))
        return name

    def constant(self, values: Any, dtype: Any) -> str:
        return self.add("Constant", value=Tensor.of(values, dtype))

    def finished(self) -> list[Node]:
        if not any(self._node.outputs):
            return []
        *first, last = self._nodes
        node = self._node
        return [*first, replace(last, name=node.name, label=node.label, outputs=node.outputs[:1])]


def _power(out: _Nodes, op: primitives.Power, x: str, types: set[Any]) -> None:
    """Narrow floats are computed in float32 and rounded once, as Power does."""
    given, narrow = x, types & set(NARROW_FLOATS)
    if narrow:
        out.needs(6, "Cast")
        x = out.add("Cast", x, to=TensorProto.FLOAT)
    spread = {"broadcast": 1} if out.opset < 7 else {}
    for op_type, value, neutral in (
        ("Mul", op.scale, 1),
        ("Add", op.shift, 0),
        ("Pow", op.power, 1),
    ):
        if value != neutral:
            x = out.add(op_type, x, out.constant(value, np.float32), **spread)
    if narrow and len(types) > 1:
        out.needs(15, "CastLike")
        out.add("CastLike", x, given)
    elif narrow:
        out.add("Cast", x, to=TYPE_NUMBERS[narrow.pop()])
    elif x == given:
        out.add("Identity", x)


def _pad_channels(out: _Nodes, block: int, x: str, layout: Layout | None) -> None:
    sizes: Any = layout.shape[:2] if layout and layout.shape else (None,)
    if all(isinstance(size, int) for size in sizes):
        pads = (0, 0, 0, 0, *(-size % block for size in sizes), 0, 0)
        if out.opset < 11:
            out.add("Pad", x, **{"pads" if out.opset > 1 else "paddings": pads})
        else:
            out.add("Pad", x, out.constant(pads, np.int64))
        return
    out.needs(11, "padding by sizes known only in a run")
    blocks = out.constant([block, block, 1, 1], np.int64)
    ends = out.add("Mod", out.add("Neg", out.add("Shape", x)), blocks)
    out.add("Pad", x, out.add("Concat", out.constant([0] * 4, np.int64), ends, axis=0))
