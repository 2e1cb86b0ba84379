"""Gathers, scatters, and operators that select by value."""

from __future__ import annotations

import numpy as np

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.onnx.table import binds, required
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.reduction import selection
from opscope.engine.ops.shape.gather import Gather, GatherElements, GatherND
from opscope.engine.ops.shape.scatter import ScatterElements, ScatterND


@binds("Gather", "GatherElements")
def gather(node: Node) -> Op:
    return (Gather if node.type == "Gather" else GatherElements)(node.attributes.get("axis", 0))


@binds("GatherND")
def gather_nd(node: Node) -> Op:
    return GatherND(node.attributes.get("batch_dims", 0))


@binds("Scatter", "ScatterElements")
def scatter_elements(node: Node) -> Op:
    get = node.attributes.get
    return ScatterElements(get("axis", 0), reduction=get("reduction", "none"))


@binds("ScatterND")
def scatter_nd(node: Node) -> Op:
    return ScatterND(reduction=node.attributes.get("reduction", "none"))


@binds("Compress")
def compress(node: Node) -> Op:
    return selection.Compress(node.attributes.get("axis"))


@binds("NonZero")
def non_zero(node: Node) -> Op:
    return selection.NonZero()


@binds("TopK")
def top_k(node: Node) -> Op | Binding:
    op = selection.TopK(node.attributes.get("axis", -1), bool(node.attributes.get("largest", 1)))
    if node.op.version >= 10:
        return op
    return Binding(op, [node.inputs[0], Tensor.of([required(node, "k")], np.int64)])


@binds("Unique")
def unique(node: Node) -> Op:
    return selection.Unique(node.attributes.get("axis"), bool(node.attributes.get("sorted", 1)))


@binds("ReverseSequence")
def reverse_sequence(node: Node) -> Op:
    get = node.attributes.get
    return selection.ReverseSequence(get("batch_axis", 1), get("time_axis", 0))
