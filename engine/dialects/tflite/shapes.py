"""Operators that move elements. Codes pass through them as they are."""

from __future__ import annotations

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.tflite.table import Operator, operator
from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.ops.convolution.channels_last import ChannelsLast
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.formula import ints
from opscope.engine.ops.integer.gathering import Joined
from opscope.engine.ops.integer.layers import LookedUp
from opscope.engine.ops.reduction.selection import ReverseSequence
from opscope.engine.ops.shape import stacking
from opscope.engine.ops.shape.gather import Gather, GatherND
from opscope.engine.ops.shape.generators import OneHot, Range
from opscope.engine.ops.shape.masked_slicing import Reverse, SplitAlong, StridedSlice
from opscope.engine.ops.shape.rearranging import OneHotOf
from opscope.engine.ops.shape.shaping import (
    DepthToSpace,
    Reshape,
    ShapeOf,
    SpaceToDepth,
    Squeeze,
    Transpose,
    Unsqueeze,
)
from opscope.engine.ops.shape.slicing import Concat, Expand, Tile

_PLAIN: dict[str, tuple[str, Op, str]] = {
    "TRANSPOSE": ("x perm", Transpose(), "Puts the axes in another order."),
    "EXPAND_DIMS": ("x axis", Unsqueeze(), "Adds an axis of size 1."),
    "SLICE": ("x begin size", stacking.SliceBySize(), "Cuts out a part. A size of -1 is the rest."),
    "TILE": ("x multiples", Tile(), "Repeats the input a given number of times along each axis."),
    "BROADCAST_TO": ("x shape", Expand(), "Repeats axes of size 1 to reach a shape."),
    "BROADCAST_ARGS": ("a b", stacking.BroadcastSizes(), "Gives the shape that two broadcast to."),
    "GATHER_ND": ("x indices", GatherND(), "Picks slices by tuples of coordinates."),
    "SCATTER_ND": (
        "indices updates shape",
        stacking.ScatterIntoZeros(),
        "Adds slices to a tensor of zeros.",
    ),
    "REVERSE_V2": ("x axes", Reverse(), "Reverses the order along the axes."),
    "FILL": ("dims value", stacking.FillWith(), "Fills a tensor with one value."),
    "ZEROS_LIKE": ("x", stacking.ZerosLike(), "Gives zeros of the input's type and shape."),
    "RANK": ("x", stacking.RankOf(), "Counts the axes of its input."),
    "RANGE": ("start limit delta", Range(), "Gives evenly spaced numbers, without the limit."),
    "WHERE": ("condition", stacking.Coordinates(), "Gives the coordinates of the true elements."),
    "DYNAMIC_UPDATE_SLICE": (
        "x update starts",
        stacking.UpdateSlice(),
        "Replaces a part of a tensor.",
    ),
}


def _declare(op_type: str, inputs: str, op: Op, text: str) -> None:
    def bind(layer: Operator) -> Op:
        return op

    bind.__doc__ = text
    operator(op_type, inputs)(bind)


for _type, _entry in _PLAIN.items():
    _declare(_type, *_entry)


def _zero_point(layer: Operator) -> int:
    scaling = layer.scaling()
    return scaling.zero_point if scaling else 0


def _counted(layer: Operator, attribute: str) -> int:
    if layer[attribute] != len(layer.node.outputs):
        found = len(layer.node.outputs)
        raise GraphError(f"its {attribute} is {layer[attribute]}, but it has {found} outputs")
    return int(layer[attribute])


@operator("RESHAPE", "x shape?")
def reshape(layer: Operator) -> Binding:
    """Gives the elements another shape: the second input, or else new_shape. -1 is the rest."""
    sizes = () if layer["new_shape"] == (0,) else layer["new_shape"]  # an old way to say a scalar
    op: Op = Reshape(allow_zero=True)
    op = stacking.ReshapeOrElse(op, sizes) if sizes and layer.input(1) else op
    return Binding(op, [layer.input(0), layer.input(1) or ints(sizes)])


@operator("SQUEEZE", "x")
def squeeze(layer: Operator) -> Binding:
    """Drops these axes of size 1, or all such."""
    axes = layer["squeeze_dims"]
    return Binding(Squeeze(), [layer.input(0), ints(axes) if axes else ""])


@operator("SHAPE", "x")
def shape(layer: Operator) -> Op:
    """Gives the size of each axis."""
    return ShapeOf(dtype=layer.dtype("out_type"))


@operator("CONCATENATION", "inputs*")
def concatenation(layer: Operator) -> Op | Binding:
    """Joins its inputs along an axis."""
    op = layer.activated(Concat(layer["axis"]))
    if layer.scaling():
        ends = (layer.output_scaling, *layer.scalings)
        if len({end and (end.scale, end.zero_point) for end in ends}) > 1:
            return layer.coded(Joined, op)
        if layer.activation:
            raise UnsupportedError("a fused activation is not implemented for codes")
    return op


@operator("PACK", "inputs*")
def pack(layer: Operator) -> Op:
    """Joins its inputs along a new axis."""
    return stacking.Stack(layer["axis"])


@operator("UNPACK", "x", "outputs*")
def unpack(layer: Operator) -> Op:
    """Gives each slice along an axis, without that axis."""
    return stacking.Unstack(layer["axis"], _counted(layer, "num"))


@operator("SPLIT", "axis x", "outputs*")
def split(layer: Operator) -> Binding:
    """Cuts an axis into equal parts."""
    return Binding(SplitAlong(_counted(layer, "num_splits")), layer.inputs[::-1])


@operator("SPLIT_V", "x size_splits axis", "outputs*")
def split_v(layer: Operator) -> Binding:
    """Cuts an axis into parts of these sizes, of which one may be -1."""
    x, sizes, axis = layer.inputs
    return Binding(SplitAlong(_counted(layer, "num_splits")), [x, axis, sizes])


@operator("STRIDED_SLICE", "x begin end strides")
def strided_slice(layer: Operator) -> Op:
    """Slices as numpy does. Each mask has a bit for each entry of begin."""
    names = ("begin", "end", "new_axis", "shrink_axis", "ellipsis")
    masks = (frozenset(i for i in range(32) if layer[f"{name}_mask"] >> i & 1) for name in names)
    op = StridedSlice(*masks)
    return stacking.EndsFromStarts(op) if layer["offset"] else op


@operator("PAD PADV2", "x paddings value?")
def pad(layer: Operator) -> Op:
    """Adds zeros, or the value, before and after each axis."""
    return stacking.PadPairs(fill=_zero_point(layer))


@operator("MIRROR_PAD", "x paddings")
def mirror_pad(layer: Operator) -> Op:
    """Pads with a mirror image, in which SYMMETRIC repeats the edge."""
    return stacking.PadPairs(layer["mode"].lower())


@operator("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", "x block_shape amounts")
def spatial_blocks(layer: Operator) -> Op:
    """Pads and moves interleaved pixels into the batch, or moves them back and crops."""
    return stacking.SpatialBlocks(layer.type == "SPACE_TO_BATCH_ND", _zero_point(layer))


@operator("DEPTH_TO_SPACE SPACE_TO_DEPTH", "x")
def depth_blocks(layer: Operator) -> Op:
    """Moves channels into blocks of pixels, or back."""
    op = DepthToSpace if layer.type == "DEPTH_TO_SPACE" else SpaceToDepth
    return ChannelsLast(op(layer["block_size"]))


@operator("GATHER", "x indices")
def gather(layer: Operator) -> Op:
    """Picks slices along an axis."""
    return Gather(layer["axis"], layer["batch_dims"])


@operator("EMBEDDING_LOOKUP", "ids table")
def embedding_lookup(layer: Operator) -> Binding:
    """Picks rows of a table. Codes become real values unless its output has a scale too."""
    op: Op = Gather()
    if layer.scaling(1) and "".join(layer.node.outputs[:1]) not in layer.surroundings.scalings:
        op = LookedUp(op, (layer.scaling(1), None), None)
    return Binding(op, layer.inputs[::-1])


@operator("ONE_HOT", "indices depth on_value off_value")
def one_hot(layer: Operator) -> Op:
    """Adds an axis that is on at each index, and otherwise off."""
    return OneHotOf(OneHot(layer["axis"], wraps=False))


@operator("REVERSE_SEQUENCE", "x lengths")
def reverse_sequence(layer: Operator) -> Op:
    """Reverses the first steps of each item."""
    return ReverseSequence(layer["batch_dim"], layer["seq_dim"])
