"""Codes that are packed into words and blocks."""

from __future__ import annotations

from opscope.engine.dialects.onnx.table import binds, required
from opscope.engine.dialects.onnx.types import dtype_of
from opscope.engine.errors import GraphError
from opscope.engine.graph.node import Node
from opscope.engine.ops.quantised.bit_packing import Pack, Unpack
from opscope.engine.ops.rare.gguf_blocks import DequantizeBlocks


def _digits(node: Node) -> tuple[int, int, int]:
    """The radix, group size and axis."""
    given, axis = node.attributes, node.attributes.get("axis", -1)
    if "bits" not in given:
        return required(node, "radix"), required(node, "group_size"), axis
    if "radix" in given or "group_size" in given or not 1 <= given["bits"] <= 8:
        raise GraphError("expected either 'bits' from 1 to 8, or 'radix' and 'group_size'")
    return 2 ** given["bits"], 1, axis


@binds("Pack", since=29)
def pack(node: Node) -> Pack:
    return Pack(*_digits(node), dtype_of(node.attributes.get("output_type", 2)))


@binds("Unpack", since=29)
def unpack(node: Node) -> Unpack:
    return Unpack(*_digits(node))


@binds("DequantizePacked", since=29)
def dequantize_packed(node: Node) -> DequantizeBlocks:
    return DequantizeBlocks(
        required(node, "format").removeprefix("gguf:"),
        tuple(required(node, "shape")),
        dtype_of(node.attributes.get("output_dtype", 1)),
    )
