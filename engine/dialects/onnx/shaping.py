"""Operators that reshape, cut, join, pad or generate tensors."""

from __future__ import annotations

import numpy as np

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.onnx.table import binds, literal, required
from opscope.engine.dialects.onnx.types import dtype_of
from opscope.engine.errors import GraphError
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.checks import one_of
from opscope.engine.ops.shape import generators, shaping, slicing
from opscope.engine.ops.shape.padding import Pad

_WITHOUT_ATTRIBUTES: dict[str, Op] = {
    "Identity": shaping.Identity(),
    "Size": shaping.Size(),
    "Expand": slicing.Expand(),
    "Range": generators.Range(),
}


@binds(*_WITHOUT_ATTRIBUTES)
def without_attributes(node: Node) -> Op:
    return _WITHOUT_ATTRIBUTES[node.type]


def _sizes(node: Node, name: str) -> Tensor:
    return Tensor.of(required(node, name), np.int64)


@binds("Reshape")
def reshape(node: Node) -> Op | Binding:
    op = shaping.Reshape(bool(node.attributes.get("allowzero")))
    return op if node.op.version >= 5 else Binding(op, [node.inputs[0], _sizes(node, "shape")])


@binds("Flatten")
def flatten(node: Node) -> Op:
    return shaping.Flatten(node.attributes.get("axis", 1))


@binds("Squeeze")
def squeeze(node: Node) -> Op | Binding:
    op = shaping.Squeeze()
    return op if node.op.version >= 13 else Binding(op, [node.inputs[0], literal(node, "axes")])


@binds("Unsqueeze")
def unsqueeze(node: Node) -> Op | Binding:
    op = shaping.Unsqueeze()
    return op if node.op.version >= 13 else Binding(op, [node.inputs[0], _sizes(node, "axes")])


@binds("Transpose")
def transpose(node: Node) -> Op:
    return shaping.Transpose(node.attributes.get("perm"))


@binds("DepthToSpace", "SpaceToDepth")
def blocks(node: Node) -> Op:
    one_of(mode := node.attributes.get("mode", "DCR"), ("DCR", "CRD"), "a mode")
    kind = shaping.DepthToSpace if node.type == "DepthToSpace" else shaping.SpaceToDepth
    return kind(required(node, "blocksize"), mode == "DCR")


@binds("Shape")
def shape(node: Node) -> Op:
    return shaping.ShapeOf(node.attributes.get("start", 0), node.attributes.get("end"))


@binds("Concat")
def concat(node: Node) -> Op:
    if node.op.version < 4:
        return slicing.Concat(node.attributes.get("axis", 1))
    return slicing.Concat(required(node, "axis"))


@binds("Split")
def split(node: Node) -> Op | Binding:
    parts = len(node.outputs)
    if (stated := node.attributes.get("num_outputs", parts)) != parts:
        raise GraphError(f"expected {stated} outputs, as num_outputs says, found {parts}")
    op = slicing.Split(node.attributes.get("axis", 0), parts, uneven=node.op.version >= 18)
    if "split" in node.attributes:
        return Binding(op, [node.inputs[0], literal(node, "split")])
    return op


@binds("Slice")
def slice_(node: Node) -> Op | Binding:
    if node.op.version >= 10:
        return slicing.Slice()
    bounds = _sizes(node, "starts"), _sizes(node, "ends"), literal(node, "axes")
    return Binding(slicing.Slice(), [node.inputs[0], *bounds])


@binds("Tile", since=6)
def tile(node: Node) -> Op:
    return slicing.Tile()


@binds("Pad")
def pad(node: Node) -> Op | Binding:
    op = Pad(node.attributes.get("mode", "constant"))
    if node.op.version >= 11:
        return op
    amounts = _sizes(node, "paddings" if node.op.version < 2 else "pads")
    return Binding(op, [node.inputs[0], amounts, literal(node, "value", np.float32)])


@binds("ConstantOfShape")
def constant_of_shape(node: Node) -> Binding:
    value = node.attributes.get("value") or Tensor.of(0, np.float32)
    return Binding(generators.ConstantOfShape(), [node.inputs[0], value])


@binds("EyeLike")
def eye_like(node: Node) -> Op:
    dtype = dtype_of(node.attributes["dtype"]) if "dtype" in node.attributes else None
    return generators.EyeLike(node.attributes.get("k", 0), dtype)


@binds("OneHot")
def one_hot(node: Node) -> Op:
    return generators.OneHot(node.attributes.get("axis", -1), wraps=node.op.version >= 11)


@binds("Trilu")
def trilu(node: Node) -> Op:
    return generators.Trilu(bool(node.attributes.get("upper", 1)))


@binds("Dropout")
def dropout(node: Node) -> Op | Binding:
    if not any(node.inputs[2:]) and not any(node.outputs[1:]):
        return Binding(shaping.Identity(), node.inputs[:1])
    return generators.Dropout(node.attributes.get("seed"), bool_mask=node.op.version >= 10)
