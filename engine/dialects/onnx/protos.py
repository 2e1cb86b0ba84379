"""Single nodes and types as messages, which is how the `onnx` package takes questions on them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx
from onnx import helper, numpy_helper

from opscope.engine.dialects.onnx.types import TYPE_NUMBERS
from opscope.engine.errors import GraphError
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import AttributeReference, Node, OpKey
from opscope.engine.graph.tensor import Tensor


def node_message(node: Node, schema: Any) -> onnx.NodeProto:
    """Its inputs are named by position, since a tensor may be read twice."""
    inputs = [name and f"input{slot}" for slot, name in enumerate(node.inputs)]
    outputs = [name and f"output{slot}" for slot, name in enumerate(node.outputs)]
    message = helper.make_node(node.type, inputs, outputs, domain=node.op.domain)
    for name, attribute in schema.attributes.items():
        value = node.attributes.get(name)
        if isinstance(value, Tensor):
            value = numpy_helper.from_array(value.array)
        if value is not None:
            message.attribute.append(
                helper.make_attribute(name, value, attr_type=attribute.type.value)
            )
        elif attribute.required:
            raise GraphError(f"the attribute '{name}' is missing")
    return message


def type_message(layout: Layout | None) -> onnx.TypeProto:
    if layout is None or layout.dtype is None:
        return onnx.TypeProto()
    message = helper.make_tensor_type_proto(TYPE_NUMBERS[layout.dtype], layout.dims)
    return helper.make_sequence_type_proto(message) if "sequence" in layout.container else message


def schema_graph(body: onnx.FunctionProto | onnx.GraphProto, opsets: Mapping[str, int]) -> Graph:
    """The body that ONNX defines an operator by, or one of its subgraphs."""
    inputs, outputs = (
        [getattr(port, "name", port) for port in ports] for ports in (body.input, body.output)
    )
    initializers = body.initializer if isinstance(body, onnx.GraphProto) else ()
    return Graph(
        by_id(_schema_node(node, opsets) for node in body.node),
        dict.fromkeys(map(str, inputs), Layout(None, None)),
        tuple(map(str, outputs)),
        {tensor.name: _plain(tensor) for tensor in initializers},
    )


def _schema_node(message: onnx.NodeProto, opsets: Mapping[str, int]) -> Node:
    attributes, subgraphs = {}, {}
    for attribute in message.attribute:
        if attribute.ref_attr_name:
            attributes[attribute.name] = AttributeReference(attribute.ref_attr_name)
        elif attribute.HasField("g"):
            subgraphs[attribute.name] = schema_graph(attribute.g, opsets)
        else:
            attributes[attribute.name] = attribute_value(attribute)
    key = OpKey("onnx", message.domain, message.op_type, opsets[message.domain])
    inputs, outputs = tuple(message.input), tuple(message.output)
    return Node(key, "", message.op_type, inputs, outputs, attributes, subgraphs)


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    """None for a schema's default that is not set."""
    return _plain(helper.get_attribute_value(attribute)) if attribute.type else None


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return Tensor.of(numpy_helper.to_array(value))
    if isinstance(value, list):
        return tuple(map(_plain, value))
    return value.decode() if isinstance(value, bytes) else value
