"""The nodes that can compute in int8: convolutions and matrix products of the main graph."""

from __future__ import annotations

from dataclasses import dataclass

from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.convolution.conv import Conv, ConvTranspose
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.linear.matmul import Gemm, MatMul
from opscope.engine.precision.preparing import Prepared, fixed_constant
from opscope.engine.precision.types import FLOAT32


@dataclass(frozen=True, eq=False)
class Layer:
    """`inputs` are the tensors that get one range each. `weights` get a scale along `axis`.

    `output` is rounded too, if a runtime needs that to compute in integers. It lies after the
    layer's ReLU or Clip, which the rounding then does for free. `bias` is the node and slot where
    one number is added to each channel; a layer that has none may be given one there.
    """

    node: Node
    op: Op
    inputs: tuple[str, ...]
    output: str = ""
    weights: Tensor | None = None
    axis: int = 0
    bias: tuple[Node, int] | None = None

    @property
    def tensors(self) -> tuple[str, ...]:
        return tuple(filter(None, (*self.inputs, self.output)))

    @property
    def channels(self) -> int:
        assert self.weights is not None
        repeats = self.op.groups if isinstance(self.op, ConvTranspose) else 1
        return self.weights.shape[self.axis] * repeats

    @property
    def input_axis(self) -> int:
        """The axis of its input that the weights sum over."""
        if isinstance(self.op, Conv):
            return 1
        return 0 if isinstance(self.op, Gemm) and self.op.transpose_a else -1


def find_layers(prepared: Prepared) -> dict[str, Layer]:
    nodes = prepared.model.graph.sorted_nodes()
    return {node.label: layer for node in nodes if (layer := _layer(prepared, node))}


def is_layer(op: Op) -> bool:
    return type(op) in (Conv, ConvTranspose, Gemm, MatMul)


def after_activation(prepared: Prepared, name: str) -> str:
    """The result of the ReLU or Clip that alone reads a tensor, or else the tensor."""
    graph = prepared.model.graph
    if (reader := _only_reader(prepared, name)) and reader.inputs[0] == name:
        bounds = [fixed_constant([graph], each) for each in reader.inputs[1:] if each]
        if prepared.op(reader).kind in ("relu", "clip") and all(bounds):
            return reader.outputs[0]
    return name


def origin_of(prepared: Prepared, name: str) -> list[str]:
    """The tensor, then each one upstream that it only holds elements of."""
    graph, chain = prepared.model.graph, [name]
    while (node := graph.producer(chain[-1])) and prepared.op(node).keeps_scale:
        floats = [each for each in node.inputs[1:] if prepared.dtype(node, each) == FLOAT32]
        if not node.inputs or any(_is_data(prepared, node, each) for each in floats):
            break
        chain.append(node.inputs[0])
    return chain


def joined_parts(prepared: Prepared, name: str) -> list[str]:
    """The computed tensors that were joined to make this one; none if it is of one piece."""
    graph, parts, seen = prepared.model.graph, [], {name}
    waiting = [name]
    for each in waiting:
        node = graph.producer(each)
        if node and prepared.op(node).moves_data:
            sources = [x for x in node.inputs if prepared.dtype(node, x) == FLOAT32]
            waiting += [x for x in sources if x not in seen and x not in graph.constants]
            seen.update(sources)
        else:
            parts.append(each)
    return parts if len(parts) > 1 else []


def _is_data(prepared: Prepared, node: Node, name: str) -> bool:
    op = prepared.op(node)
    if (tensor := prepared.model.graph.constants.get(name)) and not tensor.array.any():
        return False  # padding with zeros
    return op.moves_data and op.role(node.inputs.index(name)) == "data"


def _only_reader(prepared: Prepared, name: str) -> Node | None:
    graph = prepared.model.graph
    readers = graph.readers(name)
    is_private = len(readers) == 1 and name not in graph.outputs and not readers[0].subgraphs
    return readers[0] if is_private else None


def _layer(prepared: Prepared, node: Node) -> Layer | None:
    graph, op = prepared.model.graph, prepared.op(node)
    if not is_layer(op) or node.op.domain or prepared.dtype(node, node.outputs[0]) != FLOAT32:
        return None
    if any(prepared.op(each).is_quantised for each in map(graph.producer, node.inputs) if each):
        return None
    weights = fixed_constant([graph], node.inputs[1])
    if weights is not None and not weights.size:
        return None
    if isinstance(op, Conv):
        if weights is None:
            return None
        output = after_activation(prepared, node.outputs[0])
        axis = int(isinstance(op, ConvTranspose))
        layer = Layer(node, op, node.inputs[:1], output, weights, axis, (node, 2))
    elif weights is None or len(weights.shape) != 2:
        return Layer(node, op, node.inputs[:2])
    elif isinstance(op, Gemm):
        place = (node, 2) if (op.alpha, op.beta) == (1, 1) else None
        layer = Layer(node, op, node.inputs[:1], "", weights, int(not op.transpose_b), place)
    else:
        adder = _only_reader(prepared, node.outputs[0])
        place = None
        if adder and prepared.op(adder).kind == "add":
            place = adder, 1 - adder.inputs.index(node.outputs[0])
        layer = Layer(node, op, node.inputs[:1], "", weights, 1, place)
    return _checked_bias(prepared, layer)


def bias_name(layer: Layer) -> str:
    node, slot = layer.bias or (layer.node, len(layer.node.inputs))
    return node.inputs[slot] if slot < len(node.inputs) else ""


def _checked_bias(prepared: Prepared, layer: Layer) -> Layer:
    if name := bias_name(layer):
        bias = fixed_constant([prepared.model.graph], name)
        if bias is None or bias.shape != (layer.channels,):
            return Layer(
                layer.node, layer.op, layer.inputs, layer.output, layer.weights, layer.axis
            )
    return layer
