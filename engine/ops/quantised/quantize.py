"""Linear quantisation: real = (code - zero point) * scale."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import ml_dtypes
import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, ceil_div, differ, format_shape, product
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.quantize import dequantize_bytes, quantize_bytes
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import axis_index, expect_shape
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.traits import OUTPUT, Coding
from opscope.engine.ops.core.values import is_float

UINT8, FLOAT32 = np.dtype(np.uint8), np.dtype(np.float32)
LOWEST_BYTE = {UINT8: 0, np.dtype(np.int8): -128}


@dataclass(frozen=True)
class _Linear(Op):
    """A scale is one number, a vector along `axis`, or one for each `block_size` along `axis`."""

    axis: int = 1
    block_size: int = 0
    dtype: np.dtype[Any] | None = None

    family: ClassVar[Family] = "quantisation"
    widens: ClassVar[bool] = False

    def infer(self, x: Fact, scale: Fact, zero_point: Fact | None = None) -> Fact:
        (dtype,) = self.result_types(x, scale, zero_point)
        with suppress(Undecidable):
            self._check(x, scale, zero_point)
        return Fact.of(dtype, x.shape)

    def _check(self, x: Any, scale: Any, zero_point: Any) -> None:
        count = product(scale.shape)
        if self.block_size < 0:
            raise GraphError(f"the block size must not be negative, found {self.block_size}")
        if zero_point is not None and differ(product(zero_point.shape), count):
            raise GraphError(
                f"expected a zero point for each scale ({format_shape(scale.shape)}), "
                f"found {format_shape(zero_point.shape)}",
                [(1, None), (2, None)],
            )
        if not differ(count, 1):
            return
        axis = axis_index(self.axis, x.ndim)
        expected: list[Dim] = [x.shape[axis]]
        if self.block_size:
            expected = list(x.shape)
            expected[axis] = ceil_div(expected[axis], self.block_size)
        expect_shape(scale, 1, "the scale", expected, {axis if self.block_size else 0: (0, axis)})

    def _spread(self, parameter: Array, scale: Array, shape: tuple[int, ...]) -> Array:
        """A scale or zero point, in a shape that broadcasts to the tensor's."""
        if scale.size == 1:
            return parameter.reshape(())
        axis = self.axis % len(shape)
        if self.block_size:
            blocks = np.arange(shape[axis]) // self.block_size
            return parameter.reshape(scale.shape).take(blocks, axis)
        return parameter.reshape(-1, *[1] * (len(shape) - axis - 1))

    def replays(self, ctx: Context, x: Any, scale: Any, zero_point: Any = None) -> bool:
        ends = {x.dtype, self.result_types(x, scale, zero_point)[0]}
        is_byte = FLOAT32 in ends and not ends.isdisjoint(LOWEST_BYTE) and scale.dtype == FLOAT32
        is_usual = (
            0 not in x.shape and not self.block_size and getattr(self, "precision", None) is None
        )
        return is_byte and is_usual and ctx.all_constant(scale, zero_point)

    def _runs(self, x: Array, scale: Array, zero_point: Array | None) -> tuple[Array, Array, int]:
        """The scales, zero points and run length that the byte kernels take."""
        zeros = np.zeros(1, FLOAT32) if zero_point is None else zero_point.astype(FLOAT32)
        inner = x.size if scale.size == 1 else math.prod(x.shape[self.axis % x.ndim + 1 :])
        return readable(scale), readable(zeros), inner


@dataclass(frozen=True)
class Quantize(_Linear):
    """Operands: x, scale and an optional zero point, whose type the codes take by default.

    `precision` is the type of the division, by default the scale's. Without `saturate`, float
    codes overflow to Inf or NaN.
    """

    saturate: bool = True
    precision: np.dtype[Any] | None = None

    kind: ClassVar[str] = "quantise"

    @property
    def codings(self) -> tuple[Coding, ...]:
        return (Coding(OUTPUT, 1, 2, self.axis, self.block_size),)

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        if len(facts) < 3 or facts[2] is None:
            return (UINT8 if self.dtype is None else self.dtype,)
        return (facts[2].dtype if self.dtype is None else self.dtype,)

    def run(self, ctx: Context, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        self._check(x, scale, zero_point)
        (dtype,) = self.result_types(x, scale, zero_point)
        precision = scale.dtype if self.precision is None else self.precision
        precision = precision if is_float(precision) else np.dtype(np.float64)
        if precision == ml_dtypes.float8_e8m0fnu:  # it holds only powers of two
            precision = FLOAT32
        x, scale = x.astype(precision, copy=False), scale.astype(precision, copy=False)
        if dtype in LOWEST_BYTE and precision == FLOAT32 and x.size and not self.block_size:
            codes, ctx.kernel = ctx.empty(x.shape, dtype), "quantize"
            flat = codes.reshape(-1).view(UINT8)
            arguments = readable(x), *self._runs(x, scale, zero_point), LOWEST_BYTE[dtype], flat
            ctx.launch(Launch(quantize_bytes, 0, arguments))
            return codes
        steps = (x / self._spread(scale, scale, x.shape)).astype(np.float64)
        if not is_float(dtype):
            steps = np.rint(steps)
        if zero_point is not None:
            steps = steps + self._spread(zero_point.astype(np.float64), scale, x.shape)
        if not is_float(dtype):
            limits = ml_dtypes.iinfo(dtype)
            return np.fmin(np.fmax(steps, limits.min), limits.max).astype(np.int64).astype(dtype)
        largest = float(ml_dtypes.finfo(dtype).max) if self.saturate else math.inf
        return np.clip(steps, -largest, largest).astype(dtype)


@dataclass(frozen=True)
class Dequantize(_Linear):
    """Operands: codes, scale and an optional zero point. `dtype` is by default the scale's."""

    kind: ClassVar[str] = "dequantise"

    @property
    def codings(self) -> tuple[Coding, ...]:
        return (Coding(0, 1, 2, self.axis, self.block_size),)

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[1].dtype if self.dtype is None else self.dtype,)

    def run(self, ctx: Context, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        self._check(x, scale, zero_point)
        (dtype,) = self.result_types(x, scale)
        work = dtype if dtype == np.float64 else FLOAT32
        scale = scale.astype(work, copy=False)
        if x.dtype in LOWEST_BYTE and work == FLOAT32 and x.size and not self.block_size:
            real, ctx.kernel = ctx.empty(x.shape), "dequantize"
            codes, lowest = readable(x).view(UINT8), LOWEST_BYTE[x.dtype]
            arguments = codes, *self._runs(x, scale, zero_point), lowest, real.reshape(-1)
            ctx.launch(Launch(dequantize_bytes, 0, arguments))
        else:
            real = x.astype(work)
            if zero_point is not None:
                real -= self._spread(zero_point.astype(work), scale, x.shape)
            real *= self._spread(scale, scale, x.shape)
        return real.astype(dtype, copy=False)


@dataclass(frozen=True)
class DynamicQuantize(Op):
    """Gives uint8 codes, and the scale and zero point that fit the input's range and 0."""

    family: ClassVar[Family] = "quantisation"
    widens: ClassVar[bool] = False
    codings: ClassVar[tuple[Coding, ...]] = (Coding(OUTPUT, OUTPUT + 1, OUTPUT + 2),)
    kind: ClassVar[str] = "dynamicquantise"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return UINT8, FLOAT32, UINT8

    def infer(self, x: Fact) -> tuple[Fact, ...]:
        if x.dtype is not None and not is_float(x.dtype):
            raise GraphError(
                f"expected a floating-point input, found {type_name(x.dtype)}", [(0, None)]
            )
        codes = Fact.unknown(x.reason, UINT8) if x.layout.shape is None else Fact.of(UINT8, x.shape)
        return codes, Fact.of(FLOAT32, ()), Fact.of(UINT8, ())

    def run(self, ctx: Context, x: Array) -> tuple[Array, ...]:
        x = x.astype(FLOAT32, copy=False)
        low, high = x.min(initial=0), x.max(initial=0)
        scale = np.asarray((high - low) / 255 if high != low else 1, FLOAT32)
        zero_point = np.asarray(np.fmin(np.fmax(np.rint(-low / scale), 0), 255), UINT8)
        return Quantize().run(ctx, x, scale, zero_point), scale, zero_point
