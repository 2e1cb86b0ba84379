"""Operators that reshape, cut, join and index."""

from __future__ import annotations

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.ir.table import (
    both,
    dtype_in,
    element_type,
    is_legacy,
    legacy,
    modern,
    with_indices,
)
from opscope.engine.dialects.vocabulary import (
    REQUIRED,
    Layer,
    choice,
    flag,
    integer,
    integers,
    number,
    text,
)
from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.formula import FLOAT32, INT32, ints
from opscope.engine.ops.elementwise.arithmetic import (
    Casting,
)
from opscope.engine.ops.primitives import (
    Fill,
)
from opscope.engine.ops.reduction.selection import NonZero, ReverseSequence, Unique
from opscope.engine.ops.shape.gather import Gather, GatherElements, GatherND
from opscope.engine.ops.shape.generators import OneHot, Range
from opscope.engine.ops.shape.masked_slicing import (
    AlongAxis,
    Crop,
    PadSides,
    Reverse,
    RollAxes,
    ScatterSlices,
    SplitAlong,
    StridedSlice,
)
from opscope.engine.ops.shape.rearranging import (
    BatchToSpace,
    Broadcast,
    Eye,
    MergeAxes,
    OneHotOf,
    RoundedReshape,
    ShuffleChannels,
    SpaceToBatch,
    SqueezeOnes,
    TileAxis,
)
from opscope.engine.ops.shape.scatter import ScatterElements, ScatterND
from opscope.engine.ops.shape.shaping import (
    DepthToSpace,
    Identity,
    Reshape,
    ShapeOf,
    SpaceToDepth,
    Squeeze,
    Transpose,
    Unsqueeze,
)
from opscope.engine.ops.shape.slicing import Concat, Expand, Slice, Split, Tile

_MASKS = ("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask", "ellipsis_mask")
_PAD_MODE = choice("constant", "edge", "reflect", "symmetric")


@modern("Identity", "data", since=16)
@legacy("Copy", "data")
def identity(layer: Layer) -> Op:
    """Passes its input on unchanged."""
    return Identity()


@modern("Reshape", "data shape", special_zero=flag(True, "Whether 0 copies the input's size."))
def reshape(layer: Layer) -> Op:
    """Gives the same elements in another shape, where -1 takes what is left."""
    return Reshape(allow_zero=not layer["special_zero"])


@legacy(
    "Reshape",
    "data shape?",
    dim=integers(),
    exact_dim=integers(help="Its port's sizes, for those that half precision rounded."),
)
def legacy_reshape(layer: Layer) -> Binding:
    """Gives the same elements in another shape, where 0 copies a size and -1 takes what is left."""
    if not layer.input(1) and "dim" not in layer:
        raise GraphError("it has neither the attribute 'dim' nor a second input")
    if layer.input(1) and layer["exact_dim"]:
        return Binding(RoundedReshape(layer["exact_dim"]), layer.inputs)
    return Binding(Reshape(), [layer.input(0), layer.input(1) or ints(layer["dim"])])


@legacy("Flatten", "data", axis=integer(0), end_axis=integer(-1))
def flatten(layer: Layer) -> Op:
    """Makes one axis of those from axis to end_axis."""
    return MergeAxes(layer["axis"], layer["end_axis"])


@both("Squeeze", "data axes?")
def squeeze(layer: Layer) -> Op:
    """Drops axes of size 1."""
    return with_indices(layer, SqueezeOnes(), 1) if layer.input(1) else Squeeze()


@both("Unsqueeze", "data axes")
def unsqueeze(layer: Layer) -> Op:
    """Inserts axes of size 1."""
    return with_indices(layer, Unsqueeze(), 1)


@modern("Transpose", "data order")
@legacy("Permute", "data", order=integers(REQUIRED))
def transpose(layer: Layer) -> Op:
    """Puts the axes in another order. Axis i of the result is axis order[i] of the input."""
    return Transpose(layer["order"] if is_legacy(layer) else None)


@modern("ShapeOf", "data", since=3, output_type=element_type("i64"))
@legacy("Shape", "data")
def shape_of(layer: Layer) -> Op:
    """Gives the size of each axis of its input."""
    return ShapeOf(dtype=INT32 if is_legacy(layer) else dtype_in(layer, "output_type"))


@modern("Concat", "inputs*", axis=integer(REQUIRED))
@legacy("Concat", "inputs*", axis=integer(1))
def concat(layer: Layer) -> Op:
    """Joins its inputs along an axis."""
    return Concat(layer["axis"])


@modern("Split", "data axis", "parts*", num_splits=integer(REQUIRED))
@modern("VariadicSplit", "data axis lengths", "parts*")
def split(layer: Layer) -> Op:
    """Cuts an axis into equal parts, or into the given lengths."""
    count = len(layer.node.outputs)
    if layer.type == "Split" and layer["num_splits"] != count:
        raise GraphError(f"expected {layer['num_splits']} outputs, found {count}")
    return SplitAlong(count)


@legacy(
    "Split Slice",
    "data",
    "parts*",
    axis=integer(1),
    out_sizes=integers(help="Saved as the sizes of the ports."),
)
def legacy_split(layer: Layer) -> Binding:
    """Cuts an axis into parts. Equal parts stay equal when the input is resized."""
    lengths = [ints(layer["out_sizes"])] if len(set(layer["out_sizes"])) > 1 else []
    return Binding(Split(layer["axis"], len(layer.node.outputs)), [layer.input(0), *lengths])


@modern("Slice", "data start stop step axes?", since=8)
def slice_(layer: Layer) -> Binding:
    """Cuts out data[start:stop:step] along the given axes."""
    return Binding(Slice(), [layer.input(slot) for slot in (0, 1, 2, 4, 3)])


@both("StridedSlice", "data begin end stride?", **dict.fromkeys(_MASKS, integers()))
def strided_slice(layer: Layer) -> Op:
    """Slices as numpy does. A bound is open where its mask is 1, or in legacy IR where it is 0."""
    marks = (0, 0, 1, 1, 1) if is_legacy(layer) else (1,) * 5
    return StridedSlice(
        *(
            frozenset(entry for entry, bit in enumerate(layer[name]) if bit == mark)
            for name, mark in zip(_MASKS, marks, strict=True)
        )
    )


@legacy(
    "Crop",
    "data like?",
    axis=integers(REQUIRED),
    **dict.fromkeys(("offset", "dim", "crop_begin", "crop_end"), integers()),
)
def crop(layer: Layer) -> Op:
    """Keeps dim elements from offset on, as many as the second input has, or all but the ends."""
    offsets = layer["crop_begin"] or layer["offset"] or (0,) * len(layer["axis"])
    return Crop(layer["axis"], offsets, layer["dim"], layer["crop_end"])


@modern("Pad", "data pads_begin pads_end pad_value?", since=12, pad_mode=_PAD_MODE)
def pad(layer: Layer) -> Op:
    """Adds elements around the input."""
    return PadSides(layer["pad_mode"])


@legacy(
    "Pad",
    "data",
    pads_begin=integers(REQUIRED),
    pads_end=integers(REQUIRED),
    pad_mode=_PAD_MODE,
    pad_value=number(0.0),
)
def legacy_pad(layer: Layer) -> Binding:
    """Adds elements around the input."""
    amounts = ints(layer["pads_begin"]), ints(layer["pads_end"])
    return Binding(pad(layer), [layer.input(0), *amounts, Tensor.of(layer["pad_value"], FLOAT32)])


@modern("Tile", "data repeats")
@legacy("Tile", "data", axis=integer(REQUIRED), tiles=integer(REQUIRED))
def tile(layer: Layer) -> Op:
    """Repeats the input a given number of times along each axis."""
    return TileAxis(layer["axis"], layer["tiles"]) if is_legacy(layer) else Tile(any_rank=True)


@both("Broadcast", "data shape axes?", since=3, mode=choice("numpy", "explicit", "bidirectional"))
def broadcast(layer: Layer) -> Op | Binding:
    """Repeats axes of size 1 to reach a shape. In the explicit mode, axes places the input's."""
    return Broadcast() if layer["mode"] == "explicit" else Binding(Expand(), layer.inputs[:2])


@legacy("Expand", "data shape")
def expand(layer: Layer) -> Op:
    """Repeats axes of size 1 to reach a shape."""
    return with_indices(layer, Expand(), 1)


@modern("Gather", "data indices axis", since=8, batch_dims=integer(0))
def gather(layer: Layer) -> Op:
    """Gives the slices at the given indices. From opset8 on, an index that lies outside gives
    zeros.
    """
    return AlongAxis(Gather(batch_dims=layer["batch_dims"], zero_outside=layer.version >= 8))


@legacy("Gather", "data indices", axis=integer(0))
def legacy_gather(layer: Layer) -> Op:
    """Gives the slices at the given indices."""
    return with_indices(layer, Gather(layer["axis"]), 1)


@modern("GatherND", "data indices", since=8, batch_dims=integer(0))
def gather_nd(layer: Layer) -> Op:
    """Gives the slices at the given coordinates."""
    if layer.version < 8 and layer["batch_dims"] > 1:
        raise UnsupportedError("before opset8, it is implemented for at most one batch axis")
    return GatherND(layer["batch_dims"])


@modern("GatherElements", "data indices", since=6, axis=integer(0))
def gather_elements(layer: Layer) -> Op:
    """Picks, for each index, the element that it names along the axis."""
    return GatherElements(layer["axis"])


@modern("ScatterUpdate", "data indices updates axis", since=3)
def scatter_slices(layer: Layer) -> Op:
    """Replaces the slices at the given indices."""
    return AlongAxis(ScatterSlices())


_REDUCTIONS = {
    "none": "none",
    "sum": "add",
    "sub": "sub",
    "prod": "mul",
    "min": "min",
    "max": "max",
    "mean": "mean",
}


@modern(
    "ScatterElementsUpdate",
    "data indices updates axis",
    since=12,
    reduction=choice(*_REDUCTIONS),
    use_init_val=flag(True),
)
def scatter_elements(layer: Layer) -> Op:
    """Replaces the element that each index names along the axis, or combines with it."""
    reduction, keeps = _REDUCTIONS[layer["reduction"]], layer["use_init_val"]
    return AlongAxis(ScatterElements(reduction=reduction, include_original=keeps))


@modern("ScatterNDUpdate", "data indices updates", since=15, reduction=choice(*_REDUCTIONS))
def scatter_nd(layer: Layer) -> Op:
    """Replaces the slices at the given coordinates, or combines with them."""
    return ScatterND(reduction=_REDUCTIONS[layer["reduction"]])


@both("Range", "start stop step")
@modern("Range", "start stop step", since=4, output_type=element_type())
def range_(layer: Layer) -> Op:
    """Gives evenly spaced numbers, from a start up to a limit."""
    if is_legacy(layer) or layer.version < 4:
        return Range()
    dtype = dtype_in(layer, "output_type")
    return Casting(Range(), (0, 1, 2), dtype, (dtype,))


@modern("OneHot", "indices depth on_value off_value", axis=integer(-1))
@modern(
    "OneHot",
    "indices depth on_value off_value",
    since=16,
    axis=integer(-1),
    negative_indices_mode=choice("ignore_negative", "normalize"),
)
def one_hot(layer: Layer) -> Op:
    """Adds a new axis that is on at each index, and off elsewhere."""
    wraps = layer.version >= 16 and layer["negative_indices_mode"] == "normalize"
    return OneHotOf(OneHot(layer["axis"], wraps))


@legacy(
    "OneHot",
    "indices",
    axis=integer(-1),
    depth=integer(REQUIRED),
    on_value=number(1.0),
    off_value=number(0.0),
)
def legacy_one_hot(layer: Layer) -> Binding:
    """Adds a new axis that is on at each index, and off elsewhere."""
    values = (Tensor.of(layer[name], FLOAT32) for name in ("on_value", "off_value"))
    return Binding(one_hot(layer), [layer.input(0), ints(layer["depth"]), *values])


@legacy(
    "Fill",
    "dims value",
    shape=integers(help="What its port declares."),
    precision=text(help="What its port declares."),
)
def fill(layer: Layer) -> Op:
    """Gives a tensor of the int32 sizes in dims, every element of which is the value."""
    if not any(layer.node.outputs):
        raise GraphError("expected 1 output, found none")
    dtype = dtype_in(layer, "precision") if "precision" in layer else None
    return Fill(Layout(dtype, layer["shape"] or None))


@both(
    "DepthToSpace SpaceToDepth",
    "data",
    block_size=integer(1),
    mode=choice("blocks_first", "depth_first"),
)
def blocks(layer: Layer) -> Op:
    """Moves channels into blocks of pixels, or back."""
    kind = DepthToSpace if layer.type == "DepthToSpace" else SpaceToDepth
    return kind(layer["block_size"], layer["mode"] == "blocks_first")


@modern("SpaceToBatch BatchToSpace", "data block_shape begin end", since=2)
def batch_blocks(layer: Layer) -> Op:
    """Pads, then moves blocks of pixels into the batch; or the reverse."""
    return SpaceToBatch() if layer.type == "SpaceToBatch" else BatchToSpace()


@both("ShuffleChannels", "data", since=3, axis=integer(1), group=integer(1))
def shuffle_channels(layer: Layer) -> Op:
    """Interleaves the groups of an axis."""
    return ShuffleChannels(layer["axis"], layer["group"])


@modern("Roll", "data shift axes", since=7)
def roll(layer: Layer) -> Op:
    """Moves elements along axes, wrapping around."""
    return RollAxes()


@modern("Reverse", "data axes", mode=choice("index", "mask"))
def reverse(layer: Layer) -> Op:
    """Reverses the order of the elements along the given axes."""
    return Reverse()


@both("ReverseSequence", "data lengths", batch_axis=integer(0), seq_axis=integer(1))
def reverse_sequence(layer: Layer) -> Op:
    """Reverses the first steps of each item."""
    return Casting(ReverseSequence(layer["batch_axis"], layer["seq_axis"]), (1,))


@modern("NonZero", "data", since=3, output_type=element_type("i64"))
def non_zero(layer: Layer) -> Op:
    """Gives the coordinates of the elements that are not 0."""
    return Casting(NonZero(least_rank=1), results=(dtype_in(layer, "output_type"),))


@modern("Eye", "rows columns diagonal batch_shape?", since=9, output_type=element_type("f32"))
def eye(layer: Layer) -> Op:
    """Gives matrices with ones on a diagonal."""
    return Eye(dtype_in(layer, "output_type"))


@modern(
    "Unique",
    "data axis?",
    "values first inverse counts",
    since=10,
    sorted=flag(True),
    index_element_type=element_type("i64"),
    count_element_type=element_type("i64"),
)
def unique(layer: Layer) -> Op:
    """Gives the distinct elements or slices, where they are, and how often each occurs."""
    index, count = (dtype_in(layer, f"{what}_element_type") for what in ("index", "count"))
    op = Unique(sorted=layer["sorted"])
    return Casting(AlongAxis(op, 4) if layer.input(1) else op, results=(None, index, index, count))
