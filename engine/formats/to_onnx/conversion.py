"""Converts a model of any other format to standard ONNX, by way of the operations it binds to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.malformed import operand_fault
from opscope.engine.errors import FileError, InternalError, OpscopeError, UnsupportedError
from opscope.engine.failures import own_failure
from opscope.engine.formats.ir.captures import with_captures_mapped
from opscope.engine.formats.onnx.read import empty_model
from opscope.engine.formats.registry import format_of
from opscope.engine.formats.to_onnx import (  # noqa: F401  (they register their emitters)
    emit_arithmetic,
    emit_shapes,
    emit_spectra,
    emit_windows,
)
from opscope.engine.formats.to_onnx.builder import Builder, Traced, is_complex
from opscope.engine.formats.to_onnx.channels_first import ChannelsFirstBuilder
from opscope.engine.formats.to_onnx.codes import BYTES_OPSET, has_only_bytes
from opscope.engine.formats.to_onnx.emit_control import emit_control
from opscope.engine.formats.to_onnx.lowering import STATEFUL, buffer_contents, stateful_buffers
from opscope.engine.formats.to_onnx.refusal import refusal
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import ControlOp
from opscope.engine.ops.primitives import ReadBuffer


def convert(analysis: Analysis) -> Model:
    """Tensors keep their names. Raises `NotStandardError` for nodes that have no standard form."""
    analysis = with_captures_mapped(analysis)
    graph, target = analysis.graph, empty_model()
    if has_only_bytes(analysis.model):
        target = replace(target, opsets={"": BYTES_OPSET})
    kind = ChannelsFirstBuilder if format_of(analysis.model).channels_last else Builder
    f = kind(target, {*graph.inputs, *graph.constants, *graph.topology.producer})
    converter = _Converter(analysis, f)
    with f.body() as body:
        body.inputs.extend(
            _called(f.variable(analysis.facts[name]), name) for name in graph.required_inputs
        )
        results = converter.results(
            graph, dict(zip(graph.required_inputs, body.inputs, strict=True))
        )
        for name, x in zip(graph.outputs, results, strict=True):
            if is_complex(x) and (node := graph.producer(name)):
                converter.refused[node] = "its output is complex"
            if x.wire.tensor is not None or not x.wire.named or x.wire.name != name:
                f.label = name
                if x.wire.name == name:
                    x.wire.named = False  # a constant gives its name up to the output
                x = _called(Traced(x, f.node("Identity", x).wire), name)
            body.outputs.append(x)
    if converter.refused:
        raise refusal(graph, converter.refused)
    return replace(target, graph=f.finish(body, graph.name or "main"))


def _called(x: Traced, name: str) -> Traced:
    if name and not x.wire.named:
        x.wire.name, x.wire.named = name, True
    return x


class _Converter:
    def __init__(self, analysis: Analysis, f: Builder) -> None:
        self.refused: dict[Node, str] = {}
        self._main, self._f = analysis, f
        self._analyses = {scope.graph: scope for scope in analysis.nested()}
        self._stateful = stateful_buffers(analysis)

    def facts(self, graph: Graph) -> Mapping[str, Fact]:
        if graph not in self._analyses:
            raise UnsupportedError("the layouts of its body are not known")
        return self._analyses[graph].facts

    def results(self, graph: Graph, inputs: Mapping[str, Traced]) -> list[Traced]:
        f, facts, is_main = self._f, self.facts(graph), graph is self._main.graph
        values = {name: f.constant(tensor, name) for name, tensor in graph.constants.items()}
        for name, x in values.items() if is_main else ():
            _called(x, name)
        values.update(inputs)
        ends = (node.id for name in graph.outputs if (node := graph.producer(name)))
        wanted, outer_label = graph.topology.ancestors(ends), f.label
        for node in dict.fromkeys([*graph.sorted_nodes(), *graph.nodes.values()]):
            if node.id not in wanted:
                continue
            f.label = node.label
            found = self._try(node, graph, values) or [
                f.variable(facts.get(name) or Fact.unknown("")) for name in node.outputs
            ]
            for name, x in zip(node.outputs, found, strict=False):
                values[name] = _called(x, name) if is_main else x
        f.label = outer_label
        for missing in (name for name in graph.outputs if name not in values):
            raise UnsupportedError(f"nothing produces the output '{missing}'")
        return [values[name] for name in graph.outputs]

    def _try(self, node: Node, graph: Graph, values: Mapping[str, Traced]) -> Sequence[Traced]:
        state = self._analyses[graph].states[node.id]
        if state.failure:
            raise state.failure
        if state.error:
            self.refused[node] = f"it has an error: {state.error}"
        elif state.blocked_by is None:
            try:
                return self._node(node, graph, values)
            except (FileError, InternalError, MemoryError):  # a file error is missing weights
                raise
            except (OpscopeError, Undecidable) as error:
                self.refused[node] = str(error)
            except Exception as error:
                binding = self._main.binder.bind(node)
                facts = self._analyses[graph].operand_facts(binding)
                if (fault := operand_fault(node, binding, facts)) is None:
                    raise own_failure(error, "exporting it", node.label) from error
                self.refused[node] = f"it has an error: {fault}"
        return ()

    def _node(self, node: Node, graph: Graph, values: Mapping[str, Traced]) -> Sequence[Traced]:
        binding, f = self._main.binder.bind(node), self._f
        op = binding.op
        operands: list[Any] = [
            f.constant(x) if isinstance(x, Tensor) else values[x] if x else None
            for x in binding.operands
        ]
        read = ((name, values.get(name)) for name in node.inputs)
        if any(is_complex(x) and not graph.producer(name) for name, x in read):
            raise UnsupportedError("no standard operator takes complex numbers")
        if (op.reads_state or op.writes_state) in self._stateful:
            raise UnsupportedError(STATEFUL)
        if isinstance(op, ReadBuffer):
            if op.buffer in self._main.model.memories and operands:
                return [f.constant(self._main.model.memories[op.buffer])]
            return operands or [f.constant(buffer_contents(op, self._main.model))]
        if isinstance(op, ControlOp):
            found, facts = emit_control(op, f, self, operands), self.facts(graph)
            return [Traced(facts[n], x.wire) for n, x in zip(node.outputs, found, strict=True)]
        count = max((slot + 1 for slot, name in enumerate(node.outputs) if name), default=1)
        found = f(op, *operands, outputs=count)
        return [found] if count == 1 else found
