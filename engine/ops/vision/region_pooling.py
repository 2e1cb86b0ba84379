"""Pools whose windows depend on the data."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.convolution.pooling import AveragePool, MaxPool
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import (
    axis_index,
    checked_shape,
    expect_rank,
    expect_shape,
    split_evenly,
)
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.formula import (
    FLOAT32,
    Derived,
    Formula,
    ints,
)
from opscope.engine.ops.linear.matmul import MatMul
from opscope.engine.ops.reduction.decoding import before_first
from opscope.engine.ops.shape.slicing import Expand
from opscope.engine.ops.vision.regions import RoiAlign


@dataclass(frozen=True)
class ListedRegions(Derived):
    """`pool` over rows of (item, left, top, right, bottom). From an item of -1 on, it gives 0."""

    pool: Op

    family: ClassVar[Family] = "pooling"

    def formula(self, f: Formula, x: Any, regions: Any) -> Any:
        regions = regions if regions.ndim == 2 else f.reshape(regions, -1, 5)
        listed = f.cast(before_first(f, f.cut(regions, 1, 0, 1), -1), x.dtype)
        return f.mul(f(self.pool, x, f.mul(regions, listed)), f.unsqueeze(listed, 2, 3))


def _check_regions(x: Fact, regions: Fact, *counts: int) -> None:
    if min(counts) < 1:
        raise GraphError(f"expected at least 1 bin and channel, found {min(counts)}")
    expect_rank(x, 0, "images", 4)
    expect_shape(regions, 1, "the regions", [None, 5])


def _item(x: Array, region: Array) -> Array:
    if not 0 <= region[0] < len(x):
        raise GraphError(f"a region is in item {region[0]:g} of a batch of {len(x)}")
    return x[int(region[0])]


@dataclass(frozen=True)
class PositionSensitivePool(Op):
    """Each of the `bins` by `bins` parts of a region is the mean of a channel of its own."""

    channels: int
    bins: int
    scale: float

    family: ClassVar[Family] = "pooling"

    def infer(self, x: Fact, regions: Fact) -> Fact:
        _check_regions(x, regions, self.channels, self.bins)
        expect_shape(x, 0, "images", [None, self.channels * self.bins**2, None, None])
        return Fact.of(x.dtype, (regions.shape[0], self.channels, self.bins, self.bins))

    def run(self, ctx: Context, x: Array, regions: Array) -> Array:
        out = ctx.empty(checked_shape(self, x, regions), x.dtype)
        for region, pooled in zip(regions, out, strict=True):
            image = _item(x, region).reshape(self.channels, self.bins, self.bins, *x.shape[2:])
            left, top, right, bottom = np.trunc(region[1:] + np.copysign(0.5, region[1:]))
            rows, columns = (
                self._means(top, bottom, x.shape[2]),
                self._means(left, right, x.shape[3]),
            )
            pooled[:] = (rows[:, None, None] @ image @ columns[..., None])[..., 0, 0]
        return out

    def _means(self, first: Any, last: Any, size: int) -> Array:
        """For each bin, the weights that average its pixels."""
        start, end = first * np.float32(self.scale), (last + 1) * np.float32(self.scale)
        step = np.maximum(end - start, np.float32(0.1)) / self.bins
        edges, pixels = (
            np.arange(self.bins + 1, dtype=FLOAT32)[:, None] * step + start,
            np.arange(size),
        )
        inside = (np.floor(edges[:-1]) <= pixels) & (pixels < np.ceil(edges[1:]))
        return (inside / np.maximum(inside.sum(1, keepdims=True), 1)).astype(FLOAT32)


@dataclass(frozen=True)
class CropAndResize(Op):
    """Bilinear samples of regions whose corners, once scaled, run from 0 to 1.

    With several `parts` (rows, columns), each is sampled in channels of its own, then averaged.
    """

    bins: tuple[int, ...]
    parts: tuple[int, int] = (1, 1)
    scale: float = 1.0

    family: ClassVar[Family] = "pooling"

    def infer(self, x: Fact, regions: Fact) -> Fact:
        _check_regions(x, regions, *self.bins, *self.parts)
        rows, columns = self.bins
        channels = split_evenly(x.shape[1], math.prod(self.parts), "parts of a region", (0, 1))
        return Fact.of(x.dtype, (regions.shape[0], channels, rows, columns))

    def run(self, ctx: Context, x: Array, regions: Array) -> Array:
        out = ctx.empty(checked_shape(self, x, regions), x.dtype)
        for region, pooled in zip(regions, out, strict=True):
            image = _item(x, region).reshape(*self.parts, out.shape[1], *x.shape[2:])
            left, top, right, bottom = region[1:] * np.float32(self.scale)
            rows = self._weights(top, bottom, 0, x.shape[2])[:, None, None]
            columns = self._weights(left, right, 1, x.shape[3])[:, None].swapaxes(-1, -2)
            pooled[:] = (rows @ image @ columns).mean((0, 1))
        return out

    def _weights(self, start: Any, end: Any, axis: int, size: int) -> Array:
        """(parts, bins, pixels). A sample outside the image has none."""
        parts, bins = self.parts[axis], self.bins[axis]
        shares = np.arange(parts)[:, None] + (np.linspace(0, 1, bins) if bins > 1 else 0.5)
        at = ((start + shares / parts * (end - start)) * (size - 1)).astype(FLOAT32)[..., None]
        nearness = np.maximum(1 - np.abs(at - np.arange(size, dtype=FLOAT32)), 0)
        return nearness * ((at >= 0) & (at <= size - 1))


@dataclass(frozen=True)
class AlignedRegions(Derived):
    """`align` of regions that are first moved by `shift`.

    With `largest`, a bin is its largest sample, or 0. ONNX takes the largest weighted pixel.
    """

    align: RoiAlign
    shift: float
    largest: bool

    family: ClassVar[Family] = "pooling"

    def formula(self, f: Formula, x: Any, regions: Any, items: Any) -> Any:
        regions = f.add(regions, self.shift) if self.shift else regions
        if not self.largest:
            return f(self.align, x, regions, items)
        (rows, columns), count = self.align.bins, self.align.samples
        if count < 1:
            raise UnsupportedError("the mode 'max' is implemented only with a sampling ratio")
        samples = replace(self.align, bins=(rows * count, columns * count), samples=1)
        pool = MaxPool(strides=(count, count), kernel=(count, count))
        return f.binary("max", f(pool, f(samples, x, regions, items)), 0)


@dataclass(frozen=True)
class PyramidRegions(Derived):
    """Operands: regions, then feature maps. Each region is pooled from the map that suits its size.

    It also passes the regions on.
    """

    align: RoiAlign
    strides: tuple[int, ...]

    family: ClassVar[Family] = "pooling"

    def formula(self, f: Formula, regions: Any, *maps: Any) -> Any:
        if len(self.strides) < len(maps):
            raise GraphError(f"expected a scale for each of {len(maps)} feature maps")
        sides = f.add(f.sub(f.cut(regions, 1, 2), f.cut(regions, 1, 0, 2)), 1)
        area = f.unsqueeze(f.reduce("prod", sides, [1]), 2, 3)
        # A side of 224 pixels belongs to the third map, and each doubling to the next.
        scale = f.add(f.div(f.unary("sqrt", f.binary("max", area, 0)), 224), 1e-6)
        level = f.unary("floor", f.add(f.div(f.unary("log", scale), math.log(2)), 2))
        level = f.where(f.binary("greater", area, 0), f.clamp(level, 0, len(maps) - 1), -1)
        items, total = f(Expand(), ints(0), f.size(regions, 0)), 0
        for index, (x, stride) in enumerate(zip(maps, self.strides, strict=False)):
            pooled = f(replace(self.align, scale=1 / stride), x, regions, items)
            total = f.where(f.binary("equal", level, index), pooled, total)
        return total, regions


def bin_weights(f: Formula, size: Any, count: Any, overlapping: bool) -> Any:
    """(bins, pixels): the weights that average `count` nearly equal runs of `size` pixels."""
    bins, pixels = f.unsqueeze(f.positions(count), 1), f.positions(size)
    starts, ends = f.div(f.mul(bins, size), count), f.mul(f.add(bins, 1), size)
    ends = f.div(f.add(ends, f.sub(count, 1)) if overlapping else ends, count)
    inside = f.binary("and", f.binary("less_equal", starts, pixels), f.binary("less", pixels, ends))
    return f.div(f.cast(inside, FLOAT32), f.cast(f.sub(ends, starts), FLOAT32))


@dataclass(frozen=True)
class AdaptiveAveragePool(Derived):
    """Operands: x and the sizes of the result's spatial axes."""

    family: ClassVar[Family] = "pooling"
    kind: ClassVar[str] = "pool"

    def formula(self, f: Formula, x: Any, sizes: Any) -> Any:
        expect_shape(sizes, 1, "the sizes", [x.ndim - 2])
        for axis in reversed(range(x.ndim - 2)):
            weights = bin_weights(f, f.size(x, -1), f.take(f.cast(sizes), [axis]), overlapping=True)
            x = f(MatMul(transpose_b=True), x, weights)
            x = f.transpose(x, 0, 1, x.ndim - 1, *range(2, x.ndim - 1))
        return x


@dataclass(frozen=True)
class WholeWindowMean(Derived):
    """`pool`, where a last window that hangs over the padding counts its empty places too."""

    pool: AveragePool

    family: ClassVar[Family] = "pooling"
    kind: ClassVar[str] = "pool"

    def formula(self, f: Formula, x: Any) -> Any:
        pool = self.pool
        axes = pool.axes(x.shape[2:], pool.kernel)
        # With this much more padding, rounding down finds the same windows.
        spare = [a.stride - 1 for a in axes]
        if not pool.keeps_empty_window:
            extents = [(a.kernel - 1) * a.dilation + 1 for a in axes]
            spare = [min(n, k - 1 - a.upper) for n, k, a in zip(spare, extents, axes, strict=True)]
        ends = (a.upper + n for a, n in zip(axes, spare, strict=True))
        pads = (*(a.lower for a in axes), *ends)
        return f(replace(pool, pads=pads, ceil_mode=False, keeps_empty_window=False), x)


@dataclass(frozen=True)
class MaxPoolFrom(Derived):
    """`MaxPool` with indices that count only through the axes from `axis` on."""

    pool: MaxPool
    axis: int
    index_type: Any

    family: ClassVar[Family] = "pooling"
    kind: ClassVar[str] = "pool"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return facts[0].dtype, self.index_type

    def formula(self, f: Formula, x: Any) -> Any:
        values, indices = f(self.pool, x, outputs=2)
        if axis := axis_index(self.axis, x.ndim):
            indices = f.binary("mod", indices, f.reduce("prod", f.sizes(x, axis), [0]))
        return values, f.cast(indices, self.index_type)
