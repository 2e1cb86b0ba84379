"""Sequence and optional operators."""

from __future__ import annotations

from opscope.engine.dialects.onnx.table import binds, required
from opscope.engine.dialects.onnx.types import dtype_of
from opscope.engine.graph.node import Node
from opscope.engine.ops.control import sequences
from opscope.engine.ops.core.base import Op


@binds("SequenceConstruct", "SequenceInsert", "SequenceErase", "SequenceAt", "SequenceLength")
@binds("OptionalHasElement", "OptionalGetElement")
def without_attributes(node: Node) -> Op:
    return getattr(sequences, node.type)()


@binds("SequenceEmpty")
def sequence_empty(node: Node) -> Op:
    return sequences.SequenceEmpty(dtype_of(node.attributes.get("dtype", 1)))


@binds("SplitToSequence")
def split_to_sequence(node: Node) -> Op:
    get = node.attributes.get
    return sequences.SplitToSequence(get("axis", 0), bool(get("keepdims", 1)))


@binds("ConcatFromSequence")
def concat_from_sequence(node: Node) -> Op:
    new_axis = bool(node.attributes.get("new_axis", 0))
    return sequences.ConcatFromSequence(required(node, "axis"), new_axis)


@binds("Optional")
def optional(node: Node) -> Op:
    return sequences.Optional(node.attributes.get("type"))
