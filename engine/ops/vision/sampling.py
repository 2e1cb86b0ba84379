"""Operations that read an image at computed coordinates."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine import limits
from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.dims import Dim, best_known, differ, product
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.kernels import sampling
from opscope.engine.kernels.arrays import readable
from opscope.engine.ops.convolution.window import Window, expect_images
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import (
    checked_shape,
    common_type,
    expect_rank,
    expect_shape,
    split_evenly,
)
from opscope.engine.ops.core.context import Context

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_MOST_AXES = 6  # the taps of one point grow exponentially with them


@dataclass(frozen=True)
class GridSample(Op):
    """The grid's coordinates run from -1 to 1, and list the last axis first."""

    mode: str  # nearest, linear or cubic
    padding: str  # zeros, border or reflection
    align_corners: bool

    family: ClassVar[Family] = "convolution"

    def infer(self, x: Fact, grid: Fact) -> Fact:
        expect_images(x.shape)
        wanted = [x.shape[0], *[None] * (x.ndim - 2), x.ndim - 2]
        expect_shape(grid, 1, "the grid", wanted, {0: (0, 0)})
        batch = best_known(x.shape[0], grid.shape[0])
        return Fact.of(x.dtype, (batch, x.shape[1], *grid.shape[1:-1]))

    def run(self, ctx: Context, x: Array, grid: Array) -> Array:
        shape = checked_shape(self, x, grid)
        pixels = ctx.empty(grid.shape, np.result_type(grid.dtype, np.float32))
        for axis, size in enumerate(x.shape[2:]):
            at = grid[..., -1 - axis] + 1
            pixels[..., axis] = at / 2 * (size - 1) if self.align_corners else (at * size - 1) / 2
        reflect = sampling.REFLECT_AT_CENTRES if self.align_corners else sampling.REFLECT_AT_EDGES
        padding = {"zeros": sampling.ZEROS, "border": sampling.BORDER}.get(self.padding, reflect)
        out = _interpolate(ctx, x, pixels, _TAPS[self.mode], padding)
        return out.reshape(shape).astype(x.dtype, copy=False)


@dataclass(frozen=True)
class AffineGrid(Op):
    """The grid that makes `GridSample` apply each item's affine matrix."""

    align_corners: bool

    family: ClassVar[Family] = "convolution"

    def infer(self, theta: Fact, size: Fact) -> Fact:
        sizes = size.sizes()
        if len(sizes) not in (4, 5):
            raise GraphError(f"expected 4 or 5 sizes, found {len(sizes)}", [(1, 0)])
        rank = len(sizes) - 2
        expect_shape(theta, 0, "the matrices", [sizes[0], rank, rank + 1], {0: (1, None)})
        return Fact.of(theta.dtype, (best_known(theta.shape[0], sizes[0]), *sizes[2:], rank))

    def run(self, ctx: Context, theta: Array, size: Array) -> Array:
        shape = checked_shape(self, theta, size)
        axes = [
            np.linspace(-1, 1, n) if self.align_corners else (2 * np.arange(n) + 1) / n - 1
            for n in shape[1:-1]
        ]
        points = np.stack(np.meshgrid(*axes, indexing="ij")[::-1], -1).reshape(-1, len(axes))
        moved = points @ theta[..., :-1].mT + theta[:, None, :, -1]
        return moved.reshape(shape).astype(theta.dtype)


@dataclass(frozen=True)
class DeformConv(Op):
    """A convolution whose taps are moved by `offsets` and scaled by `mask`."""

    window: Window
    groups: int
    offset_groups: int

    family: ClassVar[Family] = "convolution"

    def infer(
        self, x: Fact, w: Fact, offsets: Fact, bias: Fact | None = None, mask: Fact | None = None
    ) -> Fact:
        dtype = common_type(x, w, offsets, bias, mask)
        expect_images(x.shape)
        expect_rank(w, 1, "weights", x.ndim)
        batch, channels, *sizes = x.shape
        split_evenly(channels, self.offset_groups, "offset groups", (0, 1))
        split_evenly(w.shape[0], self.groups, "groups", (1, 0))
        if differ(channels, wanted := w.shape[1] * self.groups):
            raise GraphError(f"expected {wanted} channels, found {channels}", [(0, 1), (1, 1)])
        grid = [axis.output for axis in self.window.axes(sizes, w.shape[2:])]
        taps = self.offset_groups * product(w.shape[2:])
        sources = {axis: (0, axis) for axis in range(x.ndim) if axis != 1}
        expect_shape(offsets, 2, "the offsets", [batch, taps * len(sizes), *grid], sources)
        expect_shape(bias, 3, "the bias", [w.shape[0]], {0: (1, 0)})
        expect_shape(mask, 4, "the mask", [batch, taps, *grid], sources)
        return Fact.of(dtype, (batch, w.shape[0], *grid))

    def multiply_adds(self, x: Fact, weights: Fact, *others: Any) -> Dim:
        return product(self.infer(x, weights, *others).shape) * product(weights.shape[1:])

    def run(
        self,
        ctx: Context,
        x: Array,
        w: Array,
        offsets: Array,
        bias: Array | None = None,
        mask: Array | None = None,
    ) -> Array:
        shape = checked_shape(self, x, w, offsets, bias, mask)
        rank, points, parts = x.ndim - 2, math.prod(shape[2:]), self.offset_groups
        out = ctx.empty((*shape[:2], points), x.dtype)
        if not out.size:
            return out.reshape(shape)
        axes = self.window.axes(x.shape[2:], w.shape[2:])
        strides, dilations, before = np.array([(a.stride, a.dilation, a.lower) for a in axes]).T
        taps = np.indices(w.shape[2:]).reshape(rank, -1).T * dilations - before
        origins = np.indices(shape[2:]).reshape(rank, -1).T * strides
        unmoved = (taps[:, None] + origins).astype(x.dtype)
        filters = w.reshape(self.groups, len(w) // self.groups, -1)
        for item, image in enumerate(x):
            pixels = unmoved + offsets[item].reshape(parts, len(taps), rank, points).mT
            grouped = image.reshape(parts, -1, *x.shape[2:])
            columns = _interpolate(ctx, grouped, pixels, _TAPS["linear"], sampling.ZEROS)
            if mask is not None:
                columns *= mask[item].reshape(parts, 1, -1)
            out[item] = (filters @ columns.reshape(self.groups, -1, points)).reshape(-1, points)
        if bias is not None:
            out += bias[:, None]
        return out.reshape(shape)


def _interpolate(ctx: Context, x: Array, pixels: Array, taps: int, padding: int) -> Array:
    """[items, channels, points], given `pixels` of [items, ..., axes]."""
    if x.ndim - 2 > _MOST_AXES:
        raise UnsupportedError(f"images of more than {_MOST_AXES} axes cannot be sampled")
    dtype = np.result_type(x.dtype, np.float32)
    shape = (*x.shape[:2], math.prod(pixels.shape[1:-1]))
    limits.TENSOR_BYTES.check(math.prod(shape) * dtype.itemsize, "what it samples")
    if not x.size:
        return np.zeros(shape, dtype)
    out = ctx.empty(shape, dtype)
    image, where = (readable(array.astype(dtype, copy=False)) for array in (x, pixels))
    sampling.interpolate(image, np.array(x.shape[2:]), where, out, taps, padding)
    ctx.kernel = "interpolate"
    return out
