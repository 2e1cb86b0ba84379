"""Exact products and convolutions of codes, less their zero points, summed in int32."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import differ, format_shape, product
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.integer_gemm import multiply, multiply_parallel, pack_columns
from opscope.engine.kernels.threads import launch
from opscope.engine.ops.base import Op
from opscope.engine.ops.context import Context
from opscope.engine.ops.evaluate import run_plain
from opscope.engine.ops.matmul import MatMul
from opscope.engine.ops.operand_checks import expect_shape, filled
from opscope.engine.ops.quantize import Coding

FAMILY = "quantisation"

_FLOAT32_EXACT = 2**24  # every integer up to here is a float32
_LARGEST_CODE = 255


def _as_real(operand: Any) -> Fact:
    """The operand as the rule of the floating-point operation wants it."""
    return Fact.of(np.float32, operand.shape)


def _check_codes(codes: Any, zero_point: Any, slot: int, channels: int) -> None:
    """The zero point is two slots on. It may be a vector along the axis `channels`."""
    allowed = (np.uint8, np.int8, np.int16) if zero_point is None else (np.uint8, np.int8)
    if codes.dtype is not None and codes.dtype not in allowed:
        raise GraphError(f"expected 8-bit codes, found {type_name(codes.dtype)}", [(slot, None)])
    with suppress(Undecidable):
        if zero_point is None or not differ(product(zero_point.shape), 1):
            return
        if codes.ndim < 2:
            raise GraphError(
                f"expected one zero point, found {format_shape(zero_point.shape)}",
                [(slot + 2, None)],
            )
        if zero_point.ndim == 1:
            sources = {0: (slot, channels % codes.ndim)}
            expect_shape(zero_point, slot + 2, "the zero points", [codes.shape[channels]], sources)


def _centre(codes: Array, zero_point: Array | None, channels: int, out: Array) -> Array:
    if zero_point is None or zero_point.size == 1:
        zero_point = np.int16(0 if zero_point is None else zero_point.item())
    elif zero_point.ndim == 1:
        zero_point = zero_point.reshape(-1, *[1] * (codes.ndim - 1 - channels % codes.ndim))
    return np.subtract(codes, zero_point, out=out, dtype=out.dtype)


def _key(zero_point: Array | None) -> Any:
    return None if zero_point is None else (zero_point.shape, zero_point.tobytes())


@dataclass(frozen=True)
class IntegerMatMul(Op):
    """Operands: a, b, and optionally their zero points, which may differ by row and by column."""

    codings: ClassVar[tuple[Coding, ...]] = (Coding(0, None, 2, -2), Coding(1, None, 3, -1))

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (np.int32,)

    def infer(self, a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Fact:
        _check_codes(a, a_zero, 0, -2)
        _check_codes(b, b_zero, 1, -1)
        return Fact.of(np.int32, MatMul().infer(_as_real(a), _as_real(b)).shape)

    def run(
        self, ctx: Context, a: Array, b: Array, a_zero: Any = None, b_zero: Any = None
    ) -> Array:
        shape: Any = self.infer(a, b, a_zero, b_zero).shape
        sums, depth = ctx.empty(shape, np.int32), a.shape[-1]
        if not (sums.size and depth):
            sums.fill(0)
            return sums
        left = ctx.empty((*a.shape[:-1], depth + depth % 2), np.int16)
        left[..., depth:] = 0
        _centre(a, a_zero, -2, left[..., :depth])
        pairs = np.atleast_2d(left.view(np.int32))
        panels = ctx.derived(b, ("integer panels", _key(b_zero)), lambda: _panels(b, b_zero))
        width = b.shape[-1] if b.ndim > 1 else 1
        if b.ndim <= 2:
            pairs = pairs.reshape(-1, pairs.shape[-1])
        stack = np.broadcast_shapes(pairs.shape[:-2], b.shape[:-2])
        lefts, rights = (
            np.broadcast_to(np.arange(product(sizes)).reshape(sizes), stack).flat
            for sizes in (pairs.shape[:-2], b.shape[:-2])
        )
        pairs = pairs.reshape(-1, *pairs.shape[-2:])
        for i, j, out in zip(lefts, rights, sums.reshape(-1, pairs.shape[1], width), strict=True):
            launch(multiply, multiply_parallel, out.size * depth, pairs[i], panels[j], out)
        ctx.kernel = "integer GEMM"
        return sums


def _panels(b: Array, zero_point: Array | None) -> list[Array]:
    centred = _centre(b, zero_point, -1, np.empty(b.shape, np.int16))
    rows, columns = b.shape[-2:] if b.ndim > 1 else (len(b), 1)
    return [pack_columns(matrix) for matrix in centred.reshape(-1, rows, columns)]


@dataclass(frozen=True)
class IntegerConv(Op):
    """Operands: x, weights, and optionally their zero points and an int32 bias.

    It runs `conv` on floats, in a form that keeps every partial sum a whole number that they hold.
    """

    conv: Op

    codings: ClassVar[tuple[Coding, ...]] = (Coding(0, None, 2, 1), Coding(1, None, 3, 0))

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (np.int32,)

    def infer(
        self, x: Any, w: Any, x_zero: Any = None, w_zero: Any = None, bias: Any = None
    ) -> Fact:
        _check_codes(x, x_zero, 0, 1)
        _check_codes(w, w_zero, 1, 0)
        sums: Any = self.conv.infer(_as_real(x), _as_real(w))
        expect_shape(bias, 4, "the bias", w.shape[:1], {0: (1, 0)})
        return Fact.of(np.int32, sums.shape)

    def run(self, ctx: Context, x: Array, w: Array, *others: Any) -> Array:
        x_zero, w_zero, bias = filled(others, 3)
        shape: Any = self.infer(x, w, *others).shape
        digits = ctx.derived(w, ("digits", _key(w_zero)), lambda: _exact_digits(ctx, w, w_zero))
        centred = _centre(x, x_zero, 1, ctx.empty(x.shape, digits[0].dtype))
        sums = ctx.empty(shape, np.int32)
        sums[...] = run_plain(self.conv, ctx, centred, digits[0])
        for digit in digits[1:]:
            sums *= 16
            sums += run_plain(self.conv, ctx, centred, digit).astype(np.int32)
        if bias is not None:
            sums += bias.reshape(-1, *[1] * (sums.ndim - 2))
        return sums


def _exact_digits(ctx: Context, w: Array, zero_point: Array | None) -> list[Array]:
    """The weights whole or, if a sum could then round, as two digits in base 16 or in float64."""
    whole = _centre(w, zero_point, 0, np.empty(w.shape, np.float32))
    high, filter_axes = np.rint(whole / 16), tuple(range(1, w.ndim))
    for digits in ([whole], [high, whole - 16 * high], [whole.astype(np.float64)]):
        largest = max(np.abs(d).sum(filter_axes, np.float64).max(initial=0) for d in digits)
        if largest * _LARGEST_CODE <= _FLOAT32_EXACT:
            break
    if ctx.is_constant(w):
        for digit in digits:
            ctx.mark_constant(digit)
    return digits
