"""Writes a model in int8, in QDQ form: pairs of QuantizeLinear and DequantizeLinear nodes stand
around each narrow layer, and a runtime merges them into one integer kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.dialects.onnx.narrow_forms import standard_node
from opscope.engine.editing.rewiring import without_unread_constants
from opscope.engine.errors import EditError
from opscope.engine.graph.graph import by_id
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor
from opscope.engine.precision.calibration import Calibration
from opscope.engine.precision.layers import Layer, after_activation, is_layer, origin_of
from opscope.engine.precision.preparing import Prepared
from opscope.engine.precision.ranges import Range

_NO_BOUND = np.float32(-1e30)
_INT32 = np.iinfo(np.int32)


def with_codes(
    prepared: Prepared, layers: Mapping[str, Layer], calibration: Calibration, kept: Set[str]
) -> Model:
    narrow = [layer for label, layer in layers.items() if label not in kept]
    return _Writer(prepared, narrow, calibration, kept).model() if narrow else prepared.model


def ranges_in_use(
    prepared: Prepared, narrow: Sequence[Layer], calibration: Calibration
) -> dict[str, Range]:
    """A tensor that only holds elements of a rounded one takes its range, and loses no more."""
    outputs, ranges = {layer.output for layer in narrow}, {}
    for layer in narrow:
        for name in layer.tensors:
            source = next((x for x in origin_of(prepared, name) if x in outputs), name)
            if not {name, source} <= calibration.ranges.keys():
                raise EditError(f"the calibration has no range for '{name}', so make it again")
            ranges[name] = calibration.ranges[source]
    return ranges


class _Writer:
    def __init__(
        self, prepared: Prepared, narrow: Sequence[Layer], calibration: Calibration, kept: Set[str]
    ) -> None:
        self._prepared, self._calibration, self._graph = prepared, calibration, prepared.model.graph
        self._layers = {layer.node.id: layer for layer in narrow}
        self._ranges = ranges_in_use(prepared, narrow, calibration)
        # Everyone reads these rounded. The others are rounded only for the nodes that want that.
        self._outputs = {layer.output for layer in narrow if layer.output}
        self._sums = self._integer_sums(kept)
        self._name = prepared.names()
        self._nodes: list[Node] = []
        self._constants = dict(self._graph.constants)
        self._rounded: dict[str, str] = {}
        self._biases: dict[int, tuple[int, str]] = {}

    def model(self) -> Model:
        for node in self._graph.sorted_nodes():
            self._write(node)
        graph = self._graph.with_fields(nodes=by_id(self._nodes), constants=self._constants)
        return replace(self._prepared.model, graph=without_unread_constants(graph, self._constants))

    def _integer_sums(self, kept: Set[str]) -> set[int]:
        """The Adds between narrow layers. In float, each would cost two changes of type."""
        prepared, graph = self._prepared, self._graph
        results = {
            node.id: after_activation(prepared, node.outputs[0])
            for node in graph.nodes.values()
            if prepared.op(node).kind == "add"
            and node.label not in kept
            and all(name in self._ranges for name in node.inputs)
        }
        sums = {i for i, name in results.items() if name in self._ranges}
        while True:
            takers = sums | self._layers.keys()
            closed = {
                i
                for i in sums
                if results[i] not in graph.outputs
                and takers.issuperset(graph.topology.readers[results[i]])
            }
            if closed == sums:
                return sums
            sums = closed

    def _write(self, node: Node) -> None:
        inputs = list(node.inputs)
        if layer := self._layers.get(node.id):
            inputs[: len(layer.inputs)] = map(self._read_rounded, layer.inputs)
            if layer.weights is not None:
                self._parameters(layer, inputs)
        elif node.id in self._sums:
            inputs = [self._read_rounded(name) for name in inputs]
        elif is_layer(self._prepared.op(node)):
            inputs[0] = self._guarded(node, inputs[0])
        if node.id in self._biases:
            slot, inputs[slot] = self._biases[node.id]
        outputs = [self._name(f"{x}_float") if x in self._outputs else x for x in node.outputs]
        if (tuple(inputs), tuple(outputs)) != (node.inputs, node.outputs):
            self._nodes.append(replace(node, inputs=tuple(inputs), outputs=tuple(outputs)))
        else:
            self._nodes.append(node)
        for name, written in zip(node.outputs, outputs, strict=True):
            if name != written:
                self._pair(name, written, name)

    def _read_rounded(self, name: str) -> str:
        if name not in self._rounded:
            self._pair(name, name, self._name(f"{name}_rounded"))
        return self._rounded[name]

    def _pair(self, name: str, source: str, target: str) -> None:
        step, zero = self._ranges[name]
        meaning = [
            self._constant(f"{name}_scale", np.float32(step)),
            self._constant(f"{name}_zero_point", np.uint8(zero)),
        ]
        codes = self._name(f"{name}_codes")
        self._add("QuantizeLinear", f"{name}_quantise", [source, *meaning], codes)
        self._add("DequantizeLinear", f"{name}_dequantise", [codes, *meaning], target)
        self._rounded[name] = target

    def _guarded(self, node: Node, name: str) -> str:
        """ONNX Runtime quantises a float layer that reads a DequantizeLinear, so an idle Clip
        stands between the two."""
        chain = origin_of(self._prepared, name)
        if self._outputs.isdisjoint(chain):
            return name
        bound, result = self._constant("no_bound", _NO_BOUND), self._name(f"{name}_kept")
        self._add("Clip", f"{node.label}_stays_float", [name, bound], result)
        return result

    def _parameters(self, layer: Layer, inputs: list[str]) -> None:
        coded, bias = self._calibration.parameters(self._prepared, layer)
        scales, label = coded.scales.reshape(-1), layer.node.label
        inputs[1] = self._decoded(inputs[1], coded.codes, scales, layer.axis)
        if bias is None or layer.bias is None:
            return
        holder, slot = layer.bias
        if holder is not layer.node:
            self._biases[holder.id] = slot, self._constant(f"{label}_bias", bias)
            return
        steps = np.resize(scales, len(bias)) * np.float32(self._ranges[layer.inputs[0]].step)
        codes = np.clip(np.rint(bias / steps.astype(np.float64)), _INT32.min, _INT32.max)
        inputs[2:] = [self._decoded(f"{label}_bias", codes.astype(np.int32), steps, 0)]

    def _decoded(self, name: str, codes: Array, scales: Array, axis: int) -> str:
        operands = [
            self._constant(f"{name}_codes", codes),
            self._constant(f"{name}_scale", scales),
            self._constant(f"{name}_zero_point", np.zeros(len(scales), codes.dtype)),
        ]
        result = self._name(f"{name}_rounded")
        self._add("DequantizeLinear", f"{name}_dequantise", operands, result, axis=axis)
        return result

    def _constant(self, wanted: str, values: Any) -> str:
        self._constants[name := self._name(wanted)] = Tensor.of(values)
        return name

    def _add(self, type: str, wanted: str, inputs: list[str], output: str, **more: Any) -> None:
        label, opset = self._name(wanted), self._prepared.opset
        self._nodes.append(standard_node(type, opset, label, inputs, output, **more))
