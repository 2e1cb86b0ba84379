"""Operators that ONNX Runtime had before the standard did."""

from __future__ import annotations

from opscope.engine.dialects.onnx.contrib import Needed, as_standard, contrib, refuse
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import Op


@contrib("GatherND", "data indices -> output", "Picks slices by tuples of coordinates.")
@contrib(
    "Range", "start limit delta -> Y", "Gives evenly spaced numbers, from a start up to a limit."
)
@contrib("Trilu", "X k? -> Y", "Keeps the upper or lower triangle of each matrix.", upper=1)
@contrib(
    "LinearAttention",
    "query key value past_state? decay? beta? -> output present_state",
    "Applies attention that keeps a state of fixed size in place of a cache.",
    q_num_heads=Needed("int"),
    kv_num_heads=Needed("int"),
    update_rule="gated_delta",
    scale=0.0,
)
@contrib(
    "CausalConvWithState",
    "input weight bias? past_state? -> output present_state",
    "Convolves each channel along time, and keeps the last steps as its state.",
    activation="none",
    dilation=1,
)
def adopted(node: Node) -> Op:
    refuse(node, "state_window", "state_length", "channels_last")
    if node.attributes.get("ndim", 1) != 1:
        raise UnsupportedError(f"{node.type} is implemented for one axis only")
    return as_standard(node, node.type)


@contrib(
    "GridSample",
    "X Grid -> Y",
    "Samples images at coordinates from -1 to 1.",
    mode="bilinear",
    padding_mode="zeros",
    align_corners=0,
)
def grid_sample(node: Node) -> Op:
    return as_standard(node, node.type, 16)


@contrib("ExpandDims", "X axis -> Y", "Inserts an axis of size 1.")
def expand_dims(node: Node) -> Op:
    return as_standard(node, "Unsqueeze")
