"""Normalisations over channels, groups of channels or trailing axes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import differ, format_shape
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels import normalize
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.simd import W
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.channel_blocks import from_blocks, lanes_of
from opscope.engine.ops.core.checks import (
    axis_index,
    broadcast,
    distinct_axes,
    expect_fractions,
    expect_shape,
    integers,
    same_size,
    split_evenly,
)
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.values import NARROW_FLOATS, convert_float, plain
from opscope.engine.ops.core.vectorised import FLOAT32, suits_kernel
from opscope.engine.ops.reduction.reduce import mean_over, sum_over


def _channels(x: Any) -> Any:
    if x.ndim < 2:
        found = format_shape(x.shape)
        raise GraphError(f"expected a batch and channels, found {found}", [(0, None)])
    return x.shape[1]


class _Planes:
    """A tensor as (batch, blocks, pixels, lanes). A plain one has one channel in a block."""

    def __init__(self, ctx: Context, x: Array | Stored) -> None:
        self.ctx, self.shape, self.channels = ctx, x.shape, _channels(x)
        keep = isinstance(x, Stored) and lanes_of(x) == W and suits_kernel(x.buffer)
        self.whole = x.buffer if isinstance(x, Stored) and keep else plain(ctx, x)
        self.lanes = W if keep else 1
        self.values = self.whole.reshape(*self.whole.shape[:2], math.prod(x.shape[2:]), self.lanes)

    def spread(self, per_channel: Array) -> Array:
        """(..., channels) as (..., blocks, 1, lanes)."""
        blocks = self.values.shape[1]
        padded = np.zeros((*per_channel.shape[:-1], blocks * self.lanes), self.values.dtype)
        padded[..., : self.channels] = per_channel
        return padded.reshape(*per_channel.shape[:-1], blocks, 1, self.lanes)

    def means(self, centres: Array | None = None) -> Array:
        """(batch, channels) means of the values, or of their squared distances from `centres`."""
        found = mean_over(
            self.ctx, self.values, [2], centres if centres is None else self.spread(centres)
        )
        return found.reshape(len(found), found.shape[1] * self.lanes)[:, : self.channels]

    def rescaled(self, centre: Array, scale: Array, shift: Array) -> Array | Stored:
        """(x - centre) * scale + shift. Each term is for every channel or (batch, channel)."""
        terms = np.empty((3, *centre.shape), self.values.dtype)
        terms[0], terms[1], terms[2] = centre, scale, shift
        terms = self.spread(terms)
        if not suits_kernel(self.values):
            return ((self.values - terms[0]) * terms[1] + terms[2]).reshape(self.shape)
        out = self.ctx.empty(self.whole.shape)
        arguments = readable(self.values), readable(terms), out.reshape(-1), *self.values.shape[2:]
        self.ctx.launch(Launch(normalize.rescale, 4 * out.size, arguments))
        self.ctx.kernel = "simd rescale"
        return from_blocks(self.ctx, out, self.shape) if self.lanes > 1 else out


@dataclass(frozen=True)
class BatchNorm(Op):
    """Operands: x, scale, bias, mean and variance, the last four for each channel.

    With `training` it uses the batch's own statistics, and also gives the running mean and
    variance, then the batch's. Without `spatial` the operands are for each element of an item.
    """

    epsilon: float = 1e-5
    training: bool = False
    momentum: float = 0.9
    spatial: bool = True

    family: ClassVar[Family] = "normalisation"
    takes_stored: ClassVar[bool] = True

    def _check(self, x: Any, parameters: tuple[Any, ...]) -> None:
        expected = x.shape[1:2] if self.spatial else x.shape[1:]
        names = "the scale", "the bias", "the mean", "the variance"
        for slot, (name, parameter) in enumerate(zip(names, parameters, strict=True), 1):
            expect_shape(parameter, slot, name, expected or [1], {0: (0, 1)})

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return facts[0].dtype, *[facts[3].dtype] * 4

    def infer(self, x: Fact, *parameters: Fact) -> tuple[Fact, ...]:
        self._check(x, parameters)
        return same_size(x), *([same_size(parameters[2])] * 4 if self.training else ())

    def replays(self, ctx: Context, x: Any, *parameters: Any) -> bool:
        return suits_kernel(x) and not self.training and ctx.all_constant(*parameters)

    def run(self, ctx: Context, x: Any, *parameters: Any) -> Any:
        self._check(x, parameters)
        scale, bias, mean, variance = (plain(ctx, p).ravel() for p in parameters)
        as_given = self.spatial and x.ndim > 1
        planes = _Planes(ctx, x if as_given else plain(ctx, x).reshape(x.shape[0], scale.size))
        statistics: list[Array] = []
        if self.training:
            own_mean = planes.means().mean(0)
            own = own_mean, planes.means(own_mean).mean(0)
            pairs = zip((mean, variance), own, strict=True)
            statistics = [old * self.momentum + new * (1 - self.momentum) for old, new in pairs]
            statistics = [
                s.astype(mean.dtype).reshape(parameters[2].shape) for s in (*statistics, *own)
            ]
            mean, variance = own
        y = planes.rescaled(mean, scale / np.sqrt(variance + self.epsilon), bias)
        return y if as_given else plain(ctx, y).reshape(x.shape), *statistics


@dataclass(frozen=True)
class GroupNorm(Op):
    """Operands: x, scale and bias. With 0 `groups`, each channel is normalised by itself.

    The scale and bias are for each channel or, with `per_group`, for each group.
    """

    groups: int = 0
    epsilon: float = 1e-5
    per_group: bool = False

    family: ClassVar[Family] = "normalisation"
    takes_stored: ClassVar[bool] = True

    def _group_size(self, x: Any, scale: Any, bias: Any) -> Any:
        channels = _channels(x)
        expected = [self.groups if self.per_group else channels]
        expect_shape(scale, 1, "the scale", expected, {0: (0, 1)})
        expect_shape(bias, 2, "the bias", expected, {0: (0, 1)})
        return split_evenly(channels, self.groups, "groups", (0, 1)) if self.groups else 1

    def infer(self, x: Fact, scale: Fact, bias: Fact) -> Fact:
        self._group_size(x, scale, bias)
        return same_size(x)

    def run(self, ctx: Context, x: Array | Stored, scale: Any, bias: Any) -> Array | Stored:
        size, planes = self._group_size(x, scale, bias), _Planes(ctx, x)
        if 0 in x.shape:
            return x

        def pooled(means: Array) -> Array:
            return (
                means if size == 1 else means.reshape(len(means), -1, size).mean(2).repeat(size, 1)
            )

        mean = pooled(planes.means())
        deviation = np.sqrt(pooled(planes.means(mean)) + self.epsilon)
        scale, bias = (plain(ctx, p).repeat(size if self.per_group else 1) for p in (scale, bias))
        return planes.rescaled(mean, scale / deviation, bias)


@dataclass(frozen=True)
class LayerNorm(Op):
    """Operands: x, scale and an optional bias. It normalises the axes from `axis` on.

    The further outputs are the means and the inverse deviations, of the type `statistics`.
    """

    axis: int = -1
    epsilon: float = 1e-5
    statistics: np.dtype[Any] = FLOAT32

    family: ClassVar[Family] = "normalisation"
    widens: ClassVar[bool] = False  # the statistics must not be rounded to the type of x
    centred: ClassVar[bool] = True

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return facts[0].dtype, self.statistics, self.statistics

    def _statistics_shape(self, x: Any, scale: Any, bias: Any) -> Any:
        axis = axis_index(self.axis, x.ndim)
        for slot, name, operand in ((1, "scale", scale), (2, "bias", bias)):
            if operand is None or operand.shape == x.shape[axis:]:
                continue
            spanned = broadcast(*[x.shape] * slot, operand.shape)
            if len(spanned) > x.ndim or any(map(differ, spanned, x.shape)):
                raise GraphError(
                    f"expected a {name} that broadcasts to {format_shape(x.shape)}, "
                    f"found {format_shape(operand.shape)}",
                    [(slot, None)],
                )
        return *x.shape[:axis], *[1] * (x.ndim - axis)

    def infer(self, x: Fact, scale: Fact, bias: Fact | None = None) -> tuple[Fact, ...]:
        statistics = Fact.of(self.statistics, self._statistics_shape(x, scale, bias))
        return same_size(x, self.result_types(x, scale)[0]), statistics, statistics

    def replays(self, ctx: Context, x: Any, *parameters: Any) -> bool:
        return self._suits_kernel(ctx, x, *parameters)

    def _suits_kernel(self, ctx: Context, x: Any, *parameters: Any) -> bool:
        given = [each for each in parameters if each is not None]
        rows = all(p.dtype == FLOAT32 and p.shape == x.shape[self.axis :] for p in given)
        return suits_kernel(x, ctx.small) and rows

    def run(self, ctx: Context, x: Any, scale: Any, bias: Any = None) -> tuple[Any, ...]:
        shape, dtype = self._statistics_shape(x, scale, bias), self.result_types(x, scale)[0]
        x, scale, bias = (_widened(ctx, operand) for operand in (x, scale, bias))
        axis = self.axis % x.ndim
        if self._suits_kernel(ctx, x, scale, bias):
            y, (mean, variance) = ctx.empty(x.shape), (moments := ctx.empty((2, *shape)))
            shift = readable(np.zeros_like(scale) if bias is None else bias)
            arrays = readable(x), readable(scale), shift, y.reshape(-1), moments.reshape(-1)
            ctx.launch(
                Launch(
                    normalize.normalize_rows,
                    8 * x.size,
                    (*arrays, float(self.epsilon), self.centred),
                )
            )
            ctx.kernel = "simd normalise rows"
        else:
            axes = range(axis, x.ndim)
            mean = mean_over(ctx, x, axes) if self.centred else np.zeros(shape, x.dtype)
            variance = mean_over(ctx, x, axes, mean)
            y = (x - mean) / np.sqrt(variance + self.epsilon) * scale
            y = y if bias is None else y + bias
        inverse = 1 / np.sqrt(variance + self.epsilon)
        result = y if y.dtype == dtype else convert_float(ctx, y, dtype)
        return result, mean.astype(self.statistics), inverse.astype(self.statistics)


def _widened(ctx: Context, x: Any) -> Any:
    return convert_float(ctx, x, FLOAT32) if x is not None and x.dtype in NARROW_FLOATS else x


@dataclass(frozen=True)
class RMSNorm(LayerNorm):
    """Subtracts no mean. The result has the type of the scale."""

    centred: ClassVar[bool] = False

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return facts[1].dtype, self.statistics, self.statistics


@dataclass(frozen=True)
class LpNorm(Op):
    """Divides by the norm along an axis, where `p` is 1 or 2. A norm of 0 gives 0."""

    axis: int = -1
    p: int = 2

    family: ClassVar[Family] = "normalisation"

    def infer(self, x: Fact) -> Fact:
        axis_index(self.axis, x.ndim)
        return same_size(x)

    def run(self, ctx: Context, x: Array) -> Array:
        axes = [axis_index(self.axis, x.ndim)]
        if self.p == 1:
            norm = sum_over(ctx, np.abs(x), axes)
        else:
            norm = np.sqrt(sum_over(ctx, x, axes, np.zeros((), x.dtype)))
        return np.divide(x, np.where(norm == 0, 1, norm), out=ctx.empty(x.shape, x.dtype))


@dataclass(frozen=True)
class MeanVarianceNorm(Op):
    """Operands: x and the axes, by default all. With an empty list, each element is its own mean.

    `epsilon` is added to the deviation or, with `under_root`, to the variance. Without `scales`
    it only subtracts the mean.
    """

    epsilon: float = 1e-9
    under_root: bool = False
    scales: bool = True

    family: ClassVar[Family] = "normalisation"

    def infer(self, x: Fact, axes: Fact | None = None) -> Fact:
        if axes and axes.is_numeric:
            distinct_axes(axes.numbers(), x.ndim)
        return same_size(x)

    def run(self, ctx: Context, x: Array, axes: Array | None = None) -> Array:
        chosen = sorted(distinct_axes(range(x.ndim) if axes is None else integers(axes), x.ndim))
        mean = mean_over(ctx, x, chosen)
        out = np.subtract(x, mean, out=ctx.empty(x.shape, x.dtype))
        if self.scales:
            variance, epsilon = mean_over(ctx, x, chosen, mean), self.epsilon
            out /= np.sqrt(variance + epsilon) if self.under_root else np.sqrt(variance) + epsilon
        return out


@dataclass(frozen=True)
class LRN(Op):
    """x / (bias + alpha * the mean square over a window of `size` along each of `axes`) ** beta."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0
    axes: tuple[int, ...] = (1,)

    family: ClassVar[Family] = "normalisation"

    def __post_init__(self) -> None:
        if self.size < 1:
            raise GraphError(f"the window's size must be at least 1, not {self.size}")

    def infer(self, x: Fact) -> Fact:
        expect_fractions(x, 0)
        distinct_axes(self.axes, x.ndim)
        return same_size(x)

    def run(self, ctx: Context, x: Array) -> Array:
        total = np.square(x, out=ctx.empty(x.shape, x.dtype))
        for axis in distinct_axes(self.axes, x.ndim):
            terms, total = np.moveaxis(total, axis, 0), ctx.empty(x.shape, x.dtype)
            sums = np.moveaxis(total, axis, 0)
            sums[...] = terms
            for distance in range(1, min(self.size // 2 + 1, len(terms))):
                sums[:-distance] += terms[distance:]
                if distance <= (self.size - 1) // 2:
                    sums[distance:] += terms[:-distance]
        total *= self.alpha / self.size ** len(self.axes)
        total += self.bias
        return np.divide(x, np.power(total, self.beta, out=total), out=total)
