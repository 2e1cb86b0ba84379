"""Standard forms of the operations that reshape, cut, join and index."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from opscope.engine.errors import UnsupportedError
from opscope.engine.formats.to_onnx.builder import Builder, emit, numbers
from opscope.engine.ops.core.checks import axis_index
from opscope.engine.ops.core.formula import known
from opscope.engine.ops.primitives import Fill, WriteBuffer
from opscope.engine.ops.reduction.selection import NonZero, ReverseSequence, TopK, Unique
from opscope.engine.ops.shape import shaping
from opscope.engine.ops.shape.gather import Gather, GatherElements, GatherND
from opscope.engine.ops.shape.generators import OneHot, Range
from opscope.engine.ops.shape.masked_slicing import AlongAxis, SplitAlong
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.rearranging import SqueezeOnes
from opscope.engine.ops.shape.scatter import ScatterElements, ScatterND
from opscope.engine.ops.shape.slicing import Concat, Expand, Slice, Split, Tile


@emit.register
def _identity(op: shaping.Identity | WriteBuffer, f: Builder, x: Any) -> Any:
    return x


@emit.register
def _reshape(op: shaping.Reshape, f: Builder, x: Any, target: Any) -> Any:
    return f.node("Reshape", x, f.index_list(target), allowzero=op.allow_zero or None)


@emit.register
def _flatten(op: shaping.Flatten, f: Builder, x: Any) -> Any:
    return f.node("Flatten", x, axis=op.axis)


@emit.register
def _listing(op: shaping.Squeeze | shaping.Unsqueeze | Expand | Slice, f: Builder, *xs: Any) -> Any:
    return f.node(type(op).__name__, xs[0], *map(f.index_list, xs[1:]))


@emit.register
def _squeeze_ones(op: SqueezeOnes, f: Builder, x: Any, axes: Any) -> Any:
    listed = numbers(axes, "its axes")
    return f.squeeze(x, *op.dropped(x.shape, listed)) if listed else f.node("Squeeze", x)


@emit.register
def _transpose(op: shaping.Transpose, f: Builder, x: Any, order: Any = None) -> Any:
    axes = op.perm or (numbers(order, "its order") if order else ())
    return f.node("Transpose", x, perm=tuple(axis % len(axes) for axis in axes))


@emit.register
def _depth_to_space(op: shaping.DepthToSpace, f: Builder, x: Any) -> Any:
    if x.ndim == 4:
        return f.node(
            "DepthToSpace", x, blocksize=op.block, mode="DCR" if op.blocks_first else "CRD"
        )
    raise UnsupportedError("ONNX moves blocks only in images of rank 4")


@emit.register
def _space_to_depth(op: shaping.SpaceToDepth, f: Builder, x: Any) -> Any:
    if x.ndim != 4:
        raise UnsupportedError("ONNX moves blocks only in images of rank 4")
    y = f.node("SpaceToDepth", x, blocksize=op.block)
    if op.blocks_first:
        return y
    parts = f.reshape(y, 0, op.block**2, -1, f.sizes(y, 2))
    return f.reshape(f.transpose(parts, 0, 2, 1, 3, 4), f.sizes(y))


@emit.register
def _shape_of(op: shaping.ShapeOf, f: Builder, x: Any) -> Any:
    return f.cast(f.node("Shape", x, start=op.start or None, end=op.end), op.dtype)


@emit.register
def _concat(op: Concat, f: Builder, *parts: Any) -> Any:
    return f.node("Concat", *parts, axis=op.axis)


@emit.register
def _split(op: Split, f: Builder, x: Any, lengths: Any = None) -> Any:
    if lengths is None:
        return f.node("Split", x, outputs=op.parts, axis=op.axis, num_outputs=op.parts)
    lengths = f.index_list(lengths)
    if op.allow_rest and not (lengths.is_numeric and min(lengths.numbers()) >= 0):
        rest = f.sub(f.size(x, op.axis), f.add(f.reduce("sum", lengths, [0]), 1))
        lengths = f.where(f.binary("less", lengths, 0), rest, lengths)
    return f.node("Split", x, lengths, outputs=op.parts, axis=op.axis)


@emit.register
def _split_along(op: SplitAlong, f: Builder, x: Any, axis: Any, lengths: Any = None) -> Any:
    return f(op.split(numbers(axis, "its axis")), x, lengths, outputs=op.parts)


@emit.register
def _along_axis(op: AlongAxis, f: Builder, *operands: Any) -> Any:
    return f(op.along(numbers(operands[-1], "its axis")), *operands[:-1], outputs=op.outputs)


@emit.register
def _tile(op: Tile, f: Builder, x: Any, repeats: Any) -> Any:
    repeats = f.index_list(repeats)
    if op.any_rank and (extra := known(repeats.shape[0]) - x.ndim):
        x, repeats = f.unsqueeze(x, *range(extra)), f.listed([1] * -extra, repeats)
    return f.node("Tile", x, repeats)


@emit.register
def _fill(op: Fill, f: Builder, dims: Any, value: Any) -> Any:
    return f(Expand(), f.reshape(value), dims)


@emit.register
def _pad(op: Pad, f: Builder, x: Any, pads: Any, value: Any = None, axes: Any = None) -> Any:
    if pads.is_numeric and not any(pads.numbers()):
        return x
    if op.mode != "symmetric":
        value = f.reshape(value) if value is not None and op.mode == "constant" else None
        return f.node("Pad", x, f.index_list(pads), value, f.index_list(axes), mode=op.mode)
    amounts = numbers(pads, "symmetric padding")
    for axis, (before, after) in enumerate(zip(amounts, amounts[x.ndim :], strict=False)):
        if before or after:
            size = f.size(x, axis)
            places = f.sub(f.positions(f.add(size, before + after)), before)
            places = f.binary("mod", places, period := f.mul(size, 2))
            x = f.take(x, f.binary("min", places, f.sub(f.sub(period, 1), places)), axis)
    return x


def _lie_within(indices: Any, x: Any, axis: int) -> bool:
    if not indices.is_numeric:
        return False
    size = x.shape[axis] if x.layout.shape and isinstance(x.shape[axis], int) else 1
    return all(-size <= index < size for index in indices.numbers())


@emit.register
def _gather(op: Gather, f: Builder, x: Any, indices: Any) -> Any:
    indices = indices if indices.dtype == "int32" else f.cast(indices)
    batch = op.batch_dims + indices.ndim if op.batch_dims < 0 else op.batch_dims
    if op.zero_outside and not _lie_within(indices, x, op.axis):
        axis, indices = axis_index(op.axis, x.ndim), f.cast(indices)
        size = f.reshape(f.size(x, axis))
        nearest = f.binary("min", f.binary("max", indices, f.sub(0, size)), f.sub(size, 1))
        y = f(replace(op, zero_outside=False), x, nearest)
        others = (*range(batch, axis), *range(axis + indices.ndim - batch, y.ndim))
        return f.where(f.unsqueeze(f.binary("equal", indices, nearest), *others), y, 0)
    if not batch:
        return f.node("Gather", x, indices, axis=op.axis)
    axis, picked = axis_index(op.axis, x.ndim), indices.ndim - batch
    x = f.transpose(x, *range(batch), axis, *range(batch, axis), *range(axis + 1, x.ndim))
    y = f(GatherND(batch), x, f.unsqueeze(indices, -1))
    ends = batch + picked, axis + picked
    return f.transpose(
        y, *range(batch), *range(*ends), *range(batch, ends[0]), *range(ends[1], y.ndim)
    )


@emit.register
def _gather_elements(op: GatherElements, f: Builder, x: Any, indices: Any) -> Any:
    return f.node("GatherElements", x, f.cast(indices), axis=op.axis)


@emit.register
def _gather_nd(op: GatherND, f: Builder, x: Any, indices: Any) -> Any:
    return f.node("GatherND", x, f.cast(indices), batch_dims=op.batch_dims)


@emit.register
def _scatter(op: ScatterElements | ScatterND, f: Builder, x: Any, indices: Any, new: Any) -> Any:
    if op.reduction == "mean" or (op.reduction != "none" and not op.include_original):
        raise UnsupportedError("ONNX has no such reduction")
    if op.reduction == "sub":
        return f(replace(op, reduction="add"), x, indices, f.unary("neg", new))
    axis = op.axis if isinstance(op, ScatterElements) else None
    return f.node(type(op).__name__, x, f.cast(indices), new, axis=axis, reduction=op.reduction)


@emit.register
def _range(op: Range, f: Builder, *bounds: Any) -> Any:
    return f.node("Range", *(x if x.layout.shape == () else f.reshape(x) for x in bounds))


@emit.register
def _one_hot(op: OneHot, f: Builder, indices: Any, depth: Any, values: Any) -> Any:
    axis = axis_index(op.axis, indices.ndim + 1)
    classes = f.reshape(f.positions(f.cast(depth)), -1, [1] * (indices.ndim - axis))
    indices = f.cast(indices)
    if op.wraps:
        indices = f.where(f.binary("less", indices, 0), f.add(indices, f.cast(depth)), indices)
    is_on = f.binary("equal", f.unsqueeze(indices, axis), classes)
    return f.where(is_on, f.take(values, 1), f.take(values, 0))


@emit.register
def _non_zero(op: NonZero, f: Builder, x: Any) -> Any:
    return f.node("NonZero", f.reshape(x, 1) if op.least_rank and x.layout.shape == () else x)


@emit.register
def _unique(op: Unique, f: Builder, x: Any) -> Any:
    wide = f.cast(x) if x.dtype.kind == "i" else x  # runtimes have it for few types
    values, *others = f.node("Unique", wide, outputs=4, axis=op.axis, sorted=op.sorted)
    return f.cast(values, x.dtype), *others


@emit.register
def _top_k(op: TopK, f: Builder, x: Any, k: Any) -> Any:
    k = f.binary("min", f.index_list(k), f.size(x, op.axis)) if op.clamps else f.index_list(k)
    values, indices = f.node("TopK", x, k, outputs=2, axis=op.axis, largest=op.largest)
    if op.by_index:
        indices, _ = f(TopK(op.axis, largest=False), indices, k, outputs=2)
        values = f(GatherElements(op.axis), x, indices)
    return values, indices


@emit.register
def _reverse_sequence(op: ReverseSequence, f: Builder, x: Any, lengths: Any) -> Any:
    axes = [axis_index(axis, x.ndim) for axis in (op.batch_axis, op.time_axis)]
    if max(axes) < 2:
        return f.node("ReverseSequence", x, lengths, batch_axis=axes[0], time_axis=axes[1])
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
    y = f(replace(op, batch_axis=0, time_axis=1), f.transpose(x, *order), lengths)
    return f.transpose(y, *map(order.index, range(x.ndim)))
