"""Standard forms of convolutions, pools, resizing and the operations on regions."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.errors import UnsupportedError
from opscope.engine.formats.to_onnx.builder import Builder, emit
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.convolution.channels_last import ChannelsLast
from opscope.engine.ops.convolution.conv import Conv, ConvTranspose
from opscope.engine.ops.convolution.pooling import AveragePool, MaxPool
from opscope.engine.ops.convolution.unpooling import MaxPoolWithPlaces, MaxUnpool
from opscope.engine.ops.convolution.window import Axis, Window
from opscope.engine.ops.core.evaluate import infer_op
from opscope.engine.ops.core.formula import END, FLOAT32, ints
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.shaping import DepthToSpace
from opscope.engine.ops.vision.anchors import PriorBoxes
from opscope.engine.ops.vision.regions import MaxRoiPool, NonMaxSuppression, RoiAlign
from opscope.engine.ops.vision.resize import Resize
from opscope.engine.ops.vision.sampling import DeformConv, GridSample

_NEEDS_SIZES = "it needs inputs of fixed sizes"


def _extent(axis: Axis) -> Any:
    return (axis.kernel - 1) * axis.dilation + 1


def _placement(op: Window, x: Any, kernel: Any) -> dict[str, Any]:
    """Pads are spelled out where they are known, since runtimes differ on `auto_pad`."""
    settings = {"strides": op.strides, "dilations": op.dilations, "kernel_shape": op.kernel}
    if not op.auto_pad.startswith("same"):
        return settings | {"pads": () if op.auto_pad else op.pads}
    axes = op.axes(x.shape[2:], kernel)
    pads = (*(axis.lower for axis in axes), *(axis.upper for axis in axes))
    if all(isinstance(pad, int) for pad in pads):
        return settings | {"pads": pads}
    if max(op.dilations, default=1) > 1:
        raise UnsupportedError(f"with dilations, strides and '{op.auto_pad}', {_NEEDS_SIZES}")
    return settings | {"auto_pad": op.auto_pad.upper()}


@emit.register
def _conv(op: Conv, f: Builder, x: Any, weights: Any, bias: Any = None) -> Any:
    placement = _placement(op, x, weights.shape[2:])
    return f.node("Conv", x, weights, bias, group=op.groups, **placement)


@emit.register
def _conv_transpose(op: ConvTranspose, f: Builder, x: Any, weights: Any, bias: Any = None) -> Any:
    axes = op.axes(x.shape[2:], weights.shape[2:])
    before = [axis.lower for axis in axes]
    after = [(a.size - 1) * a.stride + _extent(a) - a.lower - a.output for a in axes]
    if not all(isinstance(pad, int) for pad in before + after):
        raise UnsupportedError(_NEEDS_SIZES)
    pads, extra = (*before, *(max(pad, 0) for pad in after)), [max(-pad, 0) for pad in after]
    settings: Any = {"group": op.groups, "strides": op.strides, "dilations": op.dilations}
    if all(more < axis.stride for more, axis in zip(extra, axes, strict=True)):
        settings["output_padding"] = tuple(extra)
        return f.node("ConvTranspose", x, weights, bias, pads=pads, **settings)
    y = f.node("ConvTranspose", x, weights, pads=pads, **settings)
    y = f(Pad(), y, ints([0] * (x.ndim + 2) + extra))
    return y if bias is None else f.add(y, f.per_channel(bias, y))


@emit.register
def _pool(op: MaxPool | AveragePool, f: Builder, x: Any) -> Any:
    settings, axes = _placement(op, x, op.kernel), op.axes(x.shape[2:], op.kernel)
    counts_padding = isinstance(op, AveragePool) and op.count_padding
    if all(isinstance(axis.size, int) for axis in axes):
        # The last window is stated as padding, since runtimes differ on when it is dropped.
        before = [axis.lower for axis in axes]
        after = [max((a.output - 1) * a.stride + _extent(a) - a.size - a.lower, 0) for a in axes]
        declared = [min(axis.upper, end) for axis, end in zip(axes, after, strict=True)]
        is_wide = any(np.maximum(before, after) >= op.kernel)
        if counts_padding and (after != declared or is_wide):
            x = f(Pad(), x, ints([0, 0, *before, 0, 0, *declared]))
            before, after = [0] * len(axes), np.subtract(after, declared).tolist()
            counts_padding = False
        elif isinstance(op, MaxPool) and is_wide and not op.with_indices:
            lowest = Tensor.of(
                (np.finfo if x.dtype.kind == "f" else np.iinfo)(x.dtype).min, x.dtype
            )
            x = f(Pad(), x, ints([0, 0, *before, 0, 0, *after]), lowest)
            before = after = [0] * len(axes)
        if any(np.maximum(before, after) >= op.kernel):
            raise UnsupportedError("one of its windows lies wholly in the padding")
        settings["pads"] = (*before, *after)
    elif op.ceil_mode:
        ends = [a.stride + (0 if "auto_pad" in settings else a.upper) for a in axes]
        if op.keeps_empty_window and any(map(operator.gt, ends, map(_extent, axes))):
            raise UnsupportedError(f"its last window may be empty, so {_NEEDS_SIZES}")
        settings["ceil_mode"] = None if "auto_pad" in settings else 1
    if isinstance(op, AveragePool):
        return f.node("AveragePool", x, count_include_pad=counts_padding, **settings)
    return f.node("MaxPool", x, outputs=1 + op.with_indices, **settings)


@emit.register
def _pool_with_places(op: MaxPoolWithPlaces, f: Builder, x: Any) -> Any:
    rows, columns = op.kernel
    axes = op.axes(x.shape[1:3], op.kernel)
    if op.kernel != op.strides or any(axis.lower != 0 or axis.upper != 0 for axis in axes):
        raise UnsupportedError("its windows overlap, leave gaps or reach into padding")

    def met(row: int, column: int) -> Any:
        band = f.cut(x, 1, row, row + 1 - rows or END, rows)
        return f.cut(band, 2, column, column + 1 - columns or END, columns)

    best, places = met(0, 0), Tensor.of(0, x.dtype)
    for column, row in np.ndindex(columns, rows):  # the order that decides among equals
        pixels = met(row, column)
        place = Tensor.of(row * columns + column, x.dtype)
        places = f.where(f.binary("greater", pixels, best), place, places)
        best = f.binary("max", best, pixels)
    return best, places


@emit.register
def _unpool(op: MaxUnpool, f: Builder, x: Any, places: Any) -> Any:
    zero, count = Tensor.of(0, x.dtype), op.kernel[0] * op.kernel[1]
    if op.kernel[0] != op.kernel[1]:
        raise UnsupportedError("its windows are not square")
    parts = [f.where(f.binary("equal", places, place), x, zero) for place in range(count)]
    return f(ChannelsLast(DepthToSpace(op.kernel[0])), f.concat(3, *parts))


@emit.register
def _resize(op: Resize, f: Builder, x: Any, roi: Any, scales: Any, sizes: Any = None) -> Any:
    if op.axes and sizes is not None:  # few runtimes take `axes`
        own = {axis % x.ndim: f.take(sizes, [i]) for i, axis in enumerate(op.axes)}
        sizes = f.listed(*(own.get(axis) or f.size(x, axis) for axis in range(x.ndim)))
        op = replace(op, axes=())
    if op.coordinates == "tf_half_pixel_for_nn" and (op.mode, op.rounding) == ("nearest", "floor"):
        op = replace(op, coordinates="half_pixel", rounding="round_prefer_ceil")
    if op.rounding == "simple" and scales and scales.is_numeric and min(scales.numbers()) >= 1:
        op = replace(op, rounding="floor")
    is_nearest = op.mode == "nearest"
    if scales and op.rescales == "always":
        sizes = f.cast(f.mul(f.cast(f.sizes(x), FLOAT32), f.add(scales, op.slack)))
        scales = None
    elif scales and scales.is_numeric and op.slack:
        scales = f.constant(Tensor.of([*_standard_scales(op, x, scales)], FLOAT32))
    if op.coordinates == "tf_half_pixel_for_nn" or (is_nearest and op.rounding == "simple"):
        if not is_nearest:
            raise UnsupportedError("ONNX has withdrawn the coordinates 'tf_half_pixel_for_nn'")
        return _nearest_by_indices(op, f, x, scales, sizes)
    return f.node(
        "Resize",
        *(x, roi, scales, sizes),
        mode=op.mode,
        coordinate_transformation_mode=op.coordinates,
        nearest_mode=op.rounding if is_nearest else None,
        cubic_coeff_a=op.cubic_coefficient if op.mode == "cubic" else None,
        exclude_outside=op.exclude_outside or None,
        antialias=op.antialias or None,
    )


def _standard_scales(op: Resize, x: Any, scales: Any) -> Iterator[float]:
    """Those with which ONNX, which allows no slack, finds the same sizes and positions."""
    standard = replace(op, slack=0.0, rescales="never")
    own, found = (infer_op(each, [x, None, scales], 1)[0].shape for each in (op, standard))
    for scale, old, new, other in zip(scales.numbers(), x.shape, own, found, strict=True):
        yield 1 if new == old else scale if new == other else scale + op.slack


def _nearest_by_indices(op: Resize, f: Builder, x: Any, scales: Any, sizes: Any) -> Any:
    """Resizing a list of positions tells which element each place takes."""
    (result,) = infer_op(op, [x, None, scales, sizes], 1)
    for axis, (old, new) in enumerate(zip(x.shape, result.shape, strict=True)):
        if old != new or (scales and scales.numbers()[axis] != 1):
            if not isinstance(old, int) or not isinstance(new, int):
                raise UnsupportedError(f"with this rounding, {_NEEDS_SIZES}")
            target = (f.take(scales, [axis]), None) if scales else (None, ints([new]))
            x = f.take(x, f.cast(f(op, Tensor.of(range(old), FLOAT32), None, *target)), axis)
    return x


@emit.register
def _grid_sample(op: GridSample, f: Builder, x: Any, grid: Any) -> Any:
    return f.node(
        "GridSample", x, grid, mode=op.mode, padding_mode=op.padding, align_corners=op.align_corners
    )


@emit.register
def _deformable(op: DeformConv, f: Builder, x: Any, weights: Any, *rest: Any) -> Any:
    placement = _placement(op.window, x, weights.shape[2:])
    if "auto_pad" in placement:
        raise UnsupportedError(_NEEDS_SIZES)
    return f.node(
        "DeformConv", x, weights, *rest, group=op.groups, offset_group=op.offset_groups, **placement
    )


@emit.register
def _roi_pool(op: MaxRoiPool, f: Builder, x: Any, regions: Any) -> Any:
    return f.node("MaxRoiPool", x, regions, pooled_shape=op.bins, spatial_scale=op.scale)


@emit.register
def _roi_align(op: RoiAlign, f: Builder, x: Any, regions: Any, items: Any) -> Any:
    return f.node(
        "RoiAlign",
        *(x, regions, f.cast(items)),
        output_height=op.bins[0],
        output_width=op.bins[1],
        spatial_scale=op.scale,
        sampling_ratio=op.samples,
        mode="max" if op.largest else "avg",
        coordinate_transformation_mode="half_pixel" if op.half_pixel else "output_half_pixel",
    )


@emit.register
def _suppression(op: NonMaxSuppression, f: Builder, boxes: Any, scores: Any, *rest: Any) -> Any:
    settings = [x and f.reshape(x, 1) for x in rest[:3]]
    return f.node("NonMaxSuppression", boxes, scores, *settings, center_point_box=op.centred)


@emit.register
def _prior_boxes(op: PriorBoxes, f: Builder, cells: Any, image: Any) -> Any:
    raise UnsupportedError(f"its boxes are stored as a constant, so {_NEEDS_SIZES}")
