"""Operations that combine many codes into one: means, pools, softmax, resizing and joining."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.scaling import round_away
from opscope.engine.graph.stored import Array
from opscope.engine.ops.convolution.pooling import MaxPool
from opscope.engine.ops.convolution.unpooling import window_views
from opscope.engine.ops.core.checks import integers
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.integer.coded import BYTES, Coded, centred
from opscope.engine.ops.integer.elementwise import interpolated, sample_table
from opscope.engine.ops.integer.fixed_point import (
    Multiplier,
    bit_length,
    exp_of_negative,
    halved,
    inverse_root,
    reciprocal,
    saturated,
    times,
    wrapped,
)


@dataclass(frozen=True, eq=False)
class _OfOne(Coded):
    uniform_operands: ClassVar[int] = 1


@dataclass(frozen=True, eq=False)
class Totalled(_OfOne):
    """A sum or a mean. The division is folded into the multiplier."""

    @cached_property
    def _ratio(self) -> Multiplier:
        return Multiplier.of(float(self.given[0].scale) / float(self.wanted.scale))

    def compute(self, ctx: Context, shape: tuple[int, ...], x: Array, axes: Array) -> Array:
        listed = tuple({axis % x.ndim for axis in integers(axes)}) if x.ndim else ()
        count, unit = math.prod(x.shape[axis] for axis in listed), self._ratio
        if not count:
            return np.zeros(shape, self.wanted.dtype)
        if self.core.function == "mean":
            shift = min(count.bit_length() - 1, 32, 31 + unit.exponent)
            unit = Multiplier((unit.fraction << shift) // count, unit.exponent - shift)
        sums = x.sum(listed, np.int32).astype(np.int64) - self.given[0].zero_point * count
        return self.finished(unit(sums)).reshape(shape)


@dataclass(frozen=True, eq=False)
class Pooled(_OfOne):
    """The largest code, or the rounded mean of the codes themselves: it never rescales."""

    def compute(self, ctx: Context, shape: tuple[int, ...], x: Array) -> Array:
        pool = self.core.op
        axes = pool.axes(x.shape[1:3], pool.kernel)
        if isinstance(pool, MaxPool):
            codes = functools.reduce(np.maximum, window_views(x, axes, self.given[0].limits[0]))
        else:
            sums = sum(window_views(x.astype(np.int32), axes, 0))
            counts = sum(window_views(np.ones((1, *x.shape[1:3], 1), np.int32), axes, 0))
            codes = np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)
        return np.clip(codes, *self.bounds).astype(self.wanted.dtype)


@dataclass(frozen=True, eq=False)
class Normalised(_OfOne):
    """To a length of 128 steps along the last axis."""

    def compute(self, ctx: Context, shape: tuple[int, ...], x: Array, axes: Array) -> Array:
        steps = centred(x, self.given[0])
        unit = inverse_root((steps * steps).sum(-1, keepdims=True))
        if x.dtype == np.uint8:
            return self.finished(unit(steps << 7))
        return self.finished(Multiplier(unit.fraction, unit.exponent + 7)(steps))


@dataclass(frozen=True, eq=False)
class Softened(_OfOne):
    """Softmax along the last axis. The output's type alone decides its scale."""

    @property
    def _gain(self) -> float:
        return float(self.given[0].scale) * float(np.float32(self.core.factor))

    @cached_property
    def _exponentials(self) -> Array:
        """For each distance of a byte below the largest."""
        gain = Multiplier.of(min(self._gain * 2**26, 2**31 - 1))
        distances = np.arange(256)
        near = distances <= (31 << 26) >> max(gain.exponent, 0)
        return exp_of_negative(gain(-distances * near), 5) * near

    def compute(self, ctx: Context, shape: tuple[int, ...], x: Array) -> Array:
        if self.core.factor < 0:
            raise GraphError(f"expected a beta of at least 0, found {self.core.factor}")
        distances = x.max(-1, keepdims=True, initial=self.given[0].limits[0]) - x.astype(np.int64)
        if x.dtype not in BYTES:
            return self._wide(distances).astype(self.wanted.dtype)
        powers, (low, high) = self._exponentials[distances], self.wanted.limits
        inverse, shift = reciprocal(halved(powers, 12).sum(-1, keepdims=True) & 0xFFFFFFFF, 12)
        steps = halved(times(inverse, powers), shift + 31 - 8 * self.wanted.dtype.itemsize)
        return np.minimum(steps + low, high).astype(self.wanted.dtype)

    def _wide(self, distances: Array) -> Array:
        """One table has exp from -10 to 0, and another 1 / (1 + x) from 0 to 1."""
        exponentials, inverses = _softmax_tables()
        real = self._gain / (10 / 65535)
        powers = interpolated(exponentials, saturated(Multiplier.of(real)(-distances) + 32767, 16))
        total = powers.sum(-1, keepdims=True)
        length = bit_length(total)
        excess = saturated(((total << 31 - length) + (1 << 13) >> 14) - (3 << 15), 16)
        product = powers * interpolated(inverses, excess)
        return np.clip(product + (1 << length - 2) >> length - 1, 0, 32767)


@functools.cache
def _softmax_tables() -> tuple[Array, Array]:
    def span(width: float, zero_point: int) -> Array:
        return float(np.float32(width / 65535)) * (np.array([-32768.0, 32767.0]) - zero_point)

    return (
        sample_table(np.exp, span(10, 32767), span(2, 0)),
        sample_table(lambda x: 1 / (1 + x), span(1, -32768), span(2, 0)),
    )


@dataclass(frozen=True, eq=False)
class Interpolated(_OfOne):
    """A bilinear resize: in float32 for uint8, and otherwise with weights of ten bits."""

    def _neighbours(self, old: int, new: int, in_floats: bool) -> list[tuple[Array, Array]]:
        """The pixel on each side, with its weight."""
        resize, one = self.core, 1 if in_floats else 1024
        places: Any
        if in_floats:
            centre = resize.half_pixel / 2
            places = (np.arange(new, dtype=np.float32) + centre) * resize.step(old, new) - centre
        else:
            ends = resize.align_corners and new > 1
            step = (one * (old - ends) + (new - ends) // 2) // (new - ends)
            places = np.arange(new) * step + resize.half_pixel * (step // 2 - one // 2)
        below, above = (np.clip(x, 0, old - 1) for x in (places // one, -(-places // one)))
        part = places - one * below
        return [(below.astype(np.intp), one - part), (above.astype(np.intp), part)]

    def compute(self, ctx: Context, shape: tuple[int, ...], x: Array, sizes: Array) -> Array:
        in_floats = x.dtype == np.uint8
        rows, columns = (self._neighbours(x.shape[i], shape[i], in_floats) for i in (1, 2))
        total: Any = sum(
            x.take(row, 1).take(column, 2) * down[:, None, None] * across[:, None]
            for column, across in columns
            for row, down in rows
        )
        return (total + 0.5 if in_floats else halved(total, 20)).astype(self.wanted.dtype)


@dataclass(frozen=True, eq=False)
class Joined(Coded):
    """A concatenation whose parts are on other scales than its result."""

    moves_data: ClassVar[bool] = False
    keeps_scale: ClassVar[bool] = False

    def compute(self, ctx: Context, shape: tuple[int, ...], *parts: Array) -> Array:
        wanted, rescaled = self.wanted, []
        for x, own in zip(parts, self.inputs, strict=True):
            if own and (own.scale, own.zero_point) != (wanted.scale, wanted.zero_point):
                ratio = own.scale * (1 / wanted.scale)
                real = x.astype(np.float32) * ratio - np.float32(own.zero_point) * ratio
                x = self.finished(wrapped(round_away(real).astype(np.int64)))
            rescaled.append(x.astype(wanted.dtype))
        return np.concatenate(rescaled, self.core.axis)
