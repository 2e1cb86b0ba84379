"""Maximum, average and Lp pooling, over a window or over whole images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any, ClassVar

import numpy as np

from opscope.engine import limits
from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, Shape
from opscope.engine.graph.fact import SMALL, Fact
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.memory_format import PLAIN
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.finish import NOTHING, Finish
from opscope.engine.kernels.grid import Grid
from opscope.engine.kernels.simd import W
from opscope.engine.kernels.windows import MAXIMUM, MEAN, Windows
from opscope.engine.ops.convolution.window import (
    Axis,
    Window,
    channelwise,
    expect_images,
    forward_stencil,
    margins_for,
    shifted_views,
)
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.image_grids import (
    BLOCKED,
    FLOAT32,
    arranged,
    copy_image,
    new_image,
    new_value,
    suits_blocking,
)
from opscope.engine.ops.core.values import plain


@dataclass(frozen=True)
class Pool(Window):
    """`ceil_mode` adds a last window that hangs over the edge.

    One that would start beyond the input is dropped, unless it `keeps_empty_window`.
    With `overhangs`, so may a first window, by less than a stride.
    """

    ceil_mode: bool = False
    keeps_empty_window: bool = False
    overhangs: bool = False

    family: ClassVar[Family] = "pooling"
    kind: ClassVar[str] = "pool"

    def output_size(self, axis: Axis, extent: Dim) -> Dim:
        spare = axis.upper - extent
        if self.ceil_mode:
            spare += axis.stride - 1
            spare = spare if self.keeps_empty_window else min(spare, -1)
        room = axis.size + axis.lower + spare
        if self.overhangs and not self.ceil_mode and isinstance(room, int):
            room = 0 if -axis.stride < room < 0 and axis.size != 0 else room
        return room // axis.stride + 1

    def axes(self, sizes: Sequence[Dim], kernel: Sequence[Dim]) -> list[Axis]:
        axes = super().axes(sizes, kernel)
        if self.keeps_empty_window and self.auto_pad.startswith("same"):
            # A window narrower than its stride leaves a rest, which rounds up to one more.
            for index, axis in enumerate(axes):
                if (extent := (axis.kernel - 1) * axis.dilation + 1) < axis.stride:
                    axes[index] = axis._replace(output=self.output_size(axis, extent))
        return axes

    def geometry(self, x: Shape) -> tuple[Shape, list[Axis]]:
        expect_images(x)
        if not self.kernel:
            raise GraphError("its kernel shape is missing")
        axes = self.axes(x[2:], self.setting("kernel", len(x) - 2, 1))
        return (*x[:2], *(axis.output for axis in axes)), axes

    def infer(self, x: Fact) -> Any:
        return Fact.of(x.dtype, self.geometry(x.shape)[0])

    def run(self, ctx: Context, x: Array | Stored) -> Any:
        plan = plan_of(self, x.shape)
        return plan.run(ctx, x) if _suits_kernel(x) else plan.run_generic(plain(ctx, x))

    def replays(self, ctx: Context, x: Any) -> bool:
        uses_numpy = isinstance(self, LpPool) or (isinstance(self, MaxPool) and self.with_indices)
        return _suits_kernel(x) and not uses_numpy


def _suits_kernel(x: Any) -> bool:
    return x.dtype == FLOAT32 and math.prod(x.shape) > SMALL


@dataclass(frozen=True)
class MaxPool(Pool):
    """NaN wins. The indices count through the whole input; `column_major` turns each image."""

    with_indices: bool = False
    column_major: bool = False

    keeps_scale: ClassVar[bool] = True

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return facts[0].dtype, np.int64

    def infer(self, x: Fact) -> Any:
        values = super().infer(x)
        return (values, Fact.of(np.int64, values.shape)) if self.with_indices else values

    def run(self, ctx: Context, x: Array | Stored) -> Any:
        if not self.with_indices:
            return super().run(ctx, x)
        x, plan = plain(ctx, x), plan_of(self, x.shape)
        assert isinstance(x, np.ndarray)
        values = plan.run_generic(x)
        area = math.prod(x.shape[2:])
        within = np.arange(area).reshape(x.shape[2:], order="F" if self.column_major else "C")
        numbers = np.arange(len(x) * x.shape[1]).reshape(*x.shape[:2], *[1] * within.ndim) * area
        indices = np.full(values.shape, -1, np.int64)
        for met, number in zip(plan.views(x, 0), plan.views(numbers + within, -1), strict=True):
            np.copyto(indices, number, where=(indices < 0) & ((met == values) | (met != met)))
        return values, indices


@dataclass(frozen=True)
class AveragePool(Pool):
    """`count_padding` counts the pads in the divisor, and `count_overhang` what lies beyond."""

    count_padding: bool = False
    count_overhang: bool = False


def _check_order(p: float) -> None:
    if p == 0:
        raise GraphError("the order p of its norm cannot be 0")


@dataclass(frozen=True)
class LpPool(Pool):
    p: float = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_order(self.p)

    def run(self, ctx: Context, x: Array | Stored) -> Array:
        views = plan_of(self, x.shape).views(np.abs(plain(ctx, x)) ** self.p, 0)
        return reduce(np.add, views) ** (1 / self.p)


@dataclass(frozen=True)
class GlobalPool(Op):
    """`function` is "average", "max" or "lp"."""

    function: str = "average"
    p: float = 2

    family: ClassVar[Family] = "pooling"
    takes_stored: ClassVar[bool] = True
    kind: ClassVar[str] = "pool"

    def infer(self, x: Fact) -> Fact:
        expect_images(x.shape)
        _check_order(self.p)
        if self.function == "max" and 0 in x.shape[2:]:
            raise GraphError("an empty image has no maximum", [(0, x.shape.index(0, 2))])
        return Fact.of(x.dtype, (*x.shape[:2], *[1] * (x.ndim - 2)))

    def replays(self, ctx: Context, x: Any) -> bool:
        return isinstance(x, Stored) and self.windowed(x.shape).replays(ctx, x)

    def windowed(self, shape: tuple[int, ...]) -> Pool:
        """The same as one window of the image's size."""
        if self.function == "lp":
            return LpPool(kernel=shape[2:], p=self.p)
        return (MaxPool if self.function == "max" else AveragePool)(kernel=shape[2:])

    def run(self, ctx: Context, x: Array | Stored) -> Any:
        expect_images(x.shape)
        if isinstance(x, Stored) and self.function != "lp" and x.dtype == FLOAT32:
            return self.windowed(x.shape).run(ctx, x)
        values, axes = plain(ctx, x), tuple(range(2, x.ndim))
        if self.function == "lp":
            return (np.abs(values) ** self.p).sum(axes, keepdims=True) ** (1 / self.p)
        if self.function == "max":
            return values.max(axes, keepdims=True)
        return (values.sum(axes, keepdims=True) / math.prod(x.shape[2:])).astype(x.dtype)


def _has_empty_window(axis: Axis) -> bool:
    last_start = (axis.output - 1) * axis.stride - axis.lower
    return bool(last_start >= axis.size or (axis.kernel - 1) * axis.dilation < axis.lower)


class PoolPlan:
    """One pool over an input of known sizes."""

    def __init__(self, pool: Pool, source: tuple[int, ...]) -> None:
        shape: Any
        shape, self._axes = pool.geometry(source)
        limits.TENSOR_BYTES.check(4 * math.prod(shape), "its output")
        self.shape, self.stencil = shape, forward_stencil(self._axes)
        self.around = margins_for(source, [self.stencil])
        self.layout = Layout(FLOAT32, shape, BLOCKED if suits_blocking(shape) else PLAIN)
        self.mode, self.fill = (MAXIMUM, -math.inf) if isinstance(pool, MaxPool) else (MEAN, 0.0)
        if self.mode == MAXIMUM and any(map(_has_empty_window, self._axes)):
            self.fill = float(np.finfo(FLOAT32).min)
        self._counts_padding = isinstance(pool, AveragePool) and pool.count_padding
        self._counts_overhang = isinstance(pool, AveragePool) and pool.count_overhang

    @cached_property
    def _divisors(self) -> Array:
        counts = []
        for axis in self._axes:
            lower, upper = (axis.lower, axis.upper) if self._counts_padding else (0, 0)
            upper += axis.stride * self._counts_overhang
            starts = np.arange(axis.output) * axis.stride - axis.lower
            # The numbers of taps that lie before each of the two edges.
            before, within = (
                np.clip(-((starts - edge) // axis.dilation), 0, axis.kernel)
                for edge in (-lower, axis.size + upper)
            )
            counts.append(np.maximum(within - before, 1))
        return reduce(np.multiply.outer, counts).astype(np.float32)

    def run(self, ctx: Context, x: Array | Stored, layout: Layout | None = None) -> Any:
        """`layout` may add padding to `self.layout`."""
        result, final = new_value(ctx, layout or self.layout)
        target = final if final.grid.lanes == W else new_image(ctx, Grid.of(self.shape, W))
        source = arranged(ctx, x, W, self.around, self.fill)
        divisors = readable(self._divisors) if self.mode == MEAN else NOTHING
        tables = _tables(self, source.grid, target.grid)
        ctx.launch(tables.bind(source.flat, divisors, target.flat, Finish()))
        if target is not final:
            copy_image(ctx, target, final)
        ctx.kernel = "blocked pooling"
        return result

    def views(self, x: Array, fill: Any) -> Any:
        padded = np.pad(x, ((0, 0), (0, 0), *self.around), constant_values=fill)
        return (met for _, met in shifted_views(padded, self.around, self.stencil))

    def run_generic(self, x: Array) -> Array:
        if self.mode == MEAN:
            return (reduce(np.add, self.views(x, 0)) / self._divisors).astype(x.dtype)
        lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else self.fill
        return np.array(reduce(np.maximum, self.views(x, lowest)))


plan_of = lru_cache(maxsize=512)(PoolPlan)


@lru_cache(maxsize=512)
def _tables(plan: PoolPlan, source: Grid, target: Grid) -> Windows:
    return channelwise(plan.stencil, source, target, plan.mode)
