"""Convolutions and products with integer weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.scaling import Scaling, round_away
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.integer_windows import Rounding
from opscope.engine.ops.convolution.channels_last import ImageConv, ImageConvTranspose
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_plain
from opscope.engine.ops.elementwise.activated import Activated
from opscope.engine.ops.integer.coded import BYTES, Coded, centred
from opscope.engine.ops.integer.filters import Ending, Filters, Sweep, unsigned
from opscope.engine.ops.integer.fixed_point import Multiplier, wrapped
from opscope.engine.ops.linear.dense import Dense


def expect_codes(scaling: Scaling, slot: int) -> None:
    if scaling.dtype not in (*BYTES, np.int16):
        raise GraphError(f"expected codes of 8 or 16 bits, found {scaling.dtype}", [(slot, None)])
    if not scaling.limits[0] <= scaling.zero_point <= scaling.limits[1]:
        kind = type_name(scaling.dtype)
        raise GraphError(f"the zero point {scaling.zero_point} is no {kind}", [(slot, None)])


@dataclass(frozen=True, eq=False)
class _Weighted(Coded):
    """`real` is a convolution, a transposed one or a `Dense`. All run as the first."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.inputs) < 2 or (weights := self.inputs[1]) is None:
            raise GraphError("its input is codes, but its weights have no scale", [(1, None)])
        if weights.dtype.itemsize > 1:
            raise UnsupportedError(f"{weights.dtype} weights are not implemented")
        if not weights.limits[0] <= weights.zero_point <= weights.limits[1]:
            raise GraphError(f"its weights have the zero point {weights.zero_point}", [(1, None)])
        if not weights.is_per_tensor and (weights.axis, weights.block_size) != (self._axis, 0):
            raise UnsupportedError("its weights have scales, but not one for each output channel")

    @property
    def _is_depthwise(self) -> bool:
        return isinstance(self.core, ImageConv) and self.core.depthwise

    @property
    def _axis(self) -> int:
        return 3 * self._is_depthwise

    def arranged(self, shape: tuple[int, ...], x: Array, weights: Array) -> tuple[Array, Sweep]:
        """The input as images, with a channel for each output if it is depthwise."""
        layer = self.core
        if isinstance(layer, Dense):
            x = x.reshape(1, -1, 1, weights.shape[1])
            return x, Sweep.over_rows(x.shape[1])
        if isinstance(layer, ImageConvTranspose):
            # Spaced out by the strides, the input meets the mirrored weights at every pixel.
            axes = layer.sized(list(shape[1:3])).axes(x.shape[1:3], weights.shape[1:3])
            rows, columns = (
                a._replace(stride=1, lower=max(a.kernel - 1 - a.lower, 0)) for a in axes
            )
            if any(a.lower >= a.kernel for a in axes):
                raise GraphError("its output is too small for its input", [(3, None)])
            return x, Sweep(rows, columns, layer.op.strides)
        if self._is_depthwise and x.shape[3] != shape[3]:
            x = x.repeat(shape[3] // x.shape[3], 3)
        rows, columns = layer.op.axes(x.shape[1:3], weights.shape[1:3])
        return x, Sweep(rows, columns)

    def filters(self, ctx: Context, x: Array, weights: Array) -> list[Filters]:
        """One for each group."""
        groups = 1 if self._is_depthwise else x.shape[3] // weights.shape[-1]

        def pack() -> list[Filters]:
            # Only old uint8 layers and fully connected ones take their weights' zero point off.
            counts = weights.dtype == np.uint8 or self.given[1].is_per_tensor and weights.ndim == 2
            steps = weights.astype(np.int16) - counts * self.given[1].zero_point
            if isinstance(self.core, Dense):
                return [Filters(steps[:, None, None])]
            if isinstance(self.core, ImageConvTranspose):
                return [Filters(steps[:, ::-1, ::-1])]
            dilated = self.core.op.dilations[1] > 1
            return [Filters(part, self._is_depthwise, dilated) for part in np.split(steps, groups)]

        return ctx.derived(weights, (self, groups), pack)

    def sums(self, ctx: Context, x: Array, zero_point: int, sweep: Sweep, weights: Array) -> Array:
        filters, ctx.kernel = self.filters(ctx, x, weights), "integer convolution"
        parts = zip(filters, np.split(x, len(filters), 3), strict=True)
        return np.hstack([group.sums(ctx, part, zero_point, sweep) for group, part in parts])


@dataclass(frozen=True, eq=False)
class IntegerLayer(_Weighted):
    """Codes in and out. Sums of 16-bit codes are `wide` unless the file asks for 32 bits."""

    wide: bool = True

    uniform_operands: ClassVar[int] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        expect_codes(self.given[0], 0)

    def with_border(self, pads: Sequence[int]) -> IntegerLayer:
        """This unpadded convolution, with so many zero points around its input."""
        real: Any = replace(self.core, op=replace(self.core.op, pads=tuple(pads), auto_pad=""))
        return replace(self, real=real if self.real is self.core else replace(self.real, op=real))  # type: ignore[call-arg]

    def _factors(self) -> Array:
        """From a sum to steps of the output, for each output channel or for all."""
        x, weights = self.given[:2]
        return weights.scales * np.float64(x.scale) / np.float64(self.wanted.scale)

    def _is_fused(self, x: Array, weights: Array) -> bool:
        is_grouped = isinstance(self.core, ImageConv) and x.shape[3] != weights.shape[3]
        return x.dtype in BYTES and self.wanted.dtype in BYTES and not is_grouped

    def replays(self, ctx: Context, x: Array, weights: Array, *others: Any) -> bool:
        is_sound = x.ndim == weights.ndim == 4 or isinstance(self.core, Dense)
        return is_sound and ctx.all_constant(weights, *others) and self._is_fused(x, weights)

    def compute(
        self, ctx: Context, shape: Any, x: Array, weights: Array, bias: Any = None, *sizes: Any
    ) -> Array:
        out = ctx.empty(shape, self.wanted.dtype)
        if not (x.size and weights.size and out.size):
            out[...] = self.wanted.zero_point
            return out
        is_fused, zero_point = self._is_fused(x, weights), self.given[0].zero_point
        x, sweep = self.arranged(shape, x, weights)
        if is_fused:
            (filters,), ctx.kernel = self.filters(ctx, x, weights), "integer convolution"
            source = weights if bias is None else bias
            ending = ctx.derived(source, (self, filters), lambda: self._ending(filters, bias))
            filters.apply(ctx, x, zero_point, sweep, ending, out)
            return out
        sums = self.sums(ctx, x, zero_point, sweep, weights)
        sums += 0 if bias is None else bias.reshape(-1).astype(np.int64)
        is_wide = x.itemsize > 1 and self.wide
        if isinstance(self.core, Dense):
            real = (sums if is_wide else wrapped(sums)) * self._factors()
            steps = round_away(np.clip(real, -(2.0**31), 2.0**31)).astype(np.int64)
        else:
            unit = Multiplier.of(self._factors())
            steps = unit.wide(sums) if is_wide else unit(sums)
        out[...] = self.finished(steps).reshape(shape)
        return out

    def _ending(self, filters: Filters, bias: Array | None) -> Ending:
        x, factors = self.given[0], self._factors()
        if isinstance(self.core, Dense):
            rounding, settings = Rounding.ONCE, tuple(factors.view(np.int32).reshape(-1, 2).T)
        else:
            unit, rounding = Multiplier.of(factors), Rounding.TWICE
            settings = unit.fraction, unit.left_shift(), (-unit.exponent).clip(0)
        added = 0 if bias is None else bias.reshape(-1).astype(np.int64)
        table = filters.ending(unsigned(x.zero_point, x.dtype), added, *settings)
        return Ending(table, (self.wanted.zero_point, *self.bounds), rounding)


def quantised_rows(x: Array, asymmetric: bool) -> tuple[Array, Array, Array]:
    """Each row of a float32 matrix as int8 codes, with columns of scales and zero points."""
    scales: Any
    low, high = x.min(1, keepdims=True, initial=0), x.max(1, keepdims=True, initial=0)
    if asymmetric:
        exact = np.where(low == high, 1, (high.astype(np.float64) - low) / 255)
        zeros = np.where(low == high, 0, round_away(np.clip(-128 - low / exact, -128, 127)))
        scales = exact.astype(np.float32)
        real: Array = zeros.astype(np.float32) + x * (1 / scales)
    else:
        reach = np.where(low == high, 127, np.maximum(-low, high))
        scales, zeros, real = reach / 127, np.zeros_like(low), x * (127 / reach)
    codes = np.clip(round_away(real), -127 - asymmetric, 127).astype(np.int8)
    return codes, scales, np.nan_to_num(zeros).astype(np.int64)


def _activated(op: Coded, ctx: Context, y: Array) -> Array:
    return run_plain(op.real.activation, ctx, y) if isinstance(op.real, Activated) else y


@dataclass(frozen=True, eq=False)
class DynamicLayer(_Weighted):
    """Floats in and out. Each image or row is quantised to its own range, for integer weights."""

    asymmetric: bool = False

    def compute(
        self, ctx: Context, shape: Any, x: Array, weights: Array, bias: Any = None, *sizes: Any
    ) -> Array:
        if not (x.size and weights.size):
            return super().compute(ctx, shape, x, weights, bias, *sizes)
        images, sweep = self.arranged(shape, x, weights)
        if isinstance(self.core, Dense):
            codes, scales, zeros = quantised_rows(images[0, :, 0], self.asymmetric)
            sums = self.sums(ctx, codes.reshape(images.shape), 0, sweep, weights)
            sums = (sums - zeros * self.filters(ctx, images, weights)[0].totals)[:, None]
        else:
            is_grouped = not self._is_depthwise and images.shape[3] != weights.shape[3]
            rows = images.reshape(len(x), -1)
            codes, scales, zeros = quantised_rows(rows, self.asymmetric or is_grouped)
            items = zip(
                codes.reshape(len(x), 1, *images.shape[1:]), zeros.ravel().tolist(), strict=True
            )
            sums = np.stack([self.sums(ctx, item, zero, sweep, weights) for item, zero in items])
        y = sums.astype(np.float32) * (scales * self.given[1].scales)[:, None]
        return _activated(self, ctx, (y if bias is None else y + bias.ravel()).reshape(shape))


@dataclass(frozen=True, eq=False)
class BlockLayer(Coded):
    """A `Dense` on floats whose weights have a scale for each block. Rows are quantised first."""

    def compute(self, ctx: Context, shape: Any, x: Array, weights: Array, *bias: Any) -> Array:
        codes, scales, zeros = quantised_rows(x.reshape(-1, max(weights.shape[1], 1)), True)
        rounded = ((codes - zeros) * scales).astype(np.float32).reshape(x.shape)
        return super().compute(ctx, shape, rounded, weights, *bias)[0]


def _exact_product(op: Any, a: Array, b: Array) -> Array:
    """float64 holds every sum that codes of 16 bits can reach."""
    pairs = ((a, op.transpose_a), (b, op.transpose_b))
    left, right = (x.swapaxes(-1, -2) if turned and x.ndim > 1 else x for x, turned in pairs)
    return np.asarray(left.astype(np.float64) @ right.astype(np.float64)).astype(np.int64)


@dataclass(frozen=True, eq=False)
class IntegerMatMul(Coded):
    uniform_operands: ClassVar[int] = 2

    def compute(self, ctx: Context, shape: tuple[int, ...], a: Array, b: Array) -> Array:
        sums = _exact_product(self.core, *map(centred, (a, b), self.given))
        if self.wanted.dtype == np.int32:
            return sums.astype(np.int32)
        product = float(self.given[0].scale) * float(self.given[1].scale)
        unit = Multiplier.of(product / float(self.wanted.scale))
        return self.finished(unit(sums) if a.dtype in BYTES else unit.wide(sums))


@dataclass(frozen=True, eq=False)
class DynamicMatMul(Coded):
    """Floats times codes. Each row of the floats is quantised to its own range."""

    asymmetric: bool = False

    def compute(self, ctx: Context, shape: tuple[int, ...], a: Array, b: Array) -> Any:
        turned = self.core.transpose_a and a.ndim > 1
        rows = a.swapaxes(-1, -2) if turned else a
        flat = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
        codes, scales, zeros = quantised_rows(flat, self.asymmetric)
        rounded = ((codes - zeros) * scales).astype(np.float32).reshape(rows.shape)
        rounded = np.ascontiguousarray(rounded.swapaxes(-1, -2)) if turned else rounded
        return super().compute(ctx, shape, rounded, b)


@dataclass(frozen=True, eq=False)
class LookedUp(Coded):
    """The real values of some rows of a table of codes, which may be too large to convert whole."""

    moves_data: ClassVar[bool] = False
    keeps_scale: ClassVar[bool] = False

    def compute(self, ctx: Context, shape: tuple[int, ...], table: Array, rows: Array) -> Array:
        codes, own = run_plain(self.real, ctx, table, rows.reshape(-1)), self.given[0]
        if not own.is_per_tensor and (own.block_size or own.axis == 0):
            scales, zeros = (
                x.reshape(len(table), -1)[rows.ravel()] for x in (own.scales, own.zero_points)
            )
            own = Scaling.of(own.dtype, scales, zeros, own.axis, own.block_size)
        return own.real_values(codes).reshape(shape)
