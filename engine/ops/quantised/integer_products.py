"""Exact products and convolutions of codes, less their zero points, summed in int32."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, differ, format_shape, product
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.integer_gemm import QUAD, multiply, pack_columns
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import expect_shape, filled
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_plain
from opscope.engine.ops.core.traits import Coding, Role
from opscope.engine.ops.linear.matmul import product_shape

_FLOAT32_EXACT = 2**24  # every integer up to here is a float32
_LARGEST_CODE = 255
_SIGN = 128  # flipping this bit moves codes between the signed and the unsigned range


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
        summed = {-2: -1, -1: -2}.get(channels)  # a matrix product's inner axis has one
        if zero_point.ndim == 1:
            sources = {0: (slot, channels % codes.ndim)}
            expect_shape(zero_point, slot + 2, "the zero points", [codes.shape[channels]], sources)
        elif zero_point.ndim > codes.ndim or any(
            differ(size, 1) and (axis == summed or differ(size, codes.shape[axis]))
            for axis, size in enumerate(zero_point.shape, -zero_point.ndim)
        ):
            raise GraphError(
                f"the zero points {format_shape(zero_point.shape)} do not fit the codes "
                f"{format_shape(codes.shape)}",
                [(slot + 2, None), (slot, None)],
            )


def _along(zero_point: Array, channels: int, rank: int) -> Array:
    """In a shape that broadcasts to the codes'."""
    if zero_point.size == 1:
        return zero_point.reshape(())
    if zero_point.ndim == 1:
        return zero_point.reshape(-1, *[1] * (rank - 1 - channels % rank))
    return zero_point


def _centre(codes: Array, zero_point: Array | None, channels: int, out: Array) -> Array:
    zero = 0 if zero_point is None else _along(zero_point, channels, codes.ndim)
    return np.subtract(codes, zero, out=out, dtype=out.dtype)


def _key(zero_point: Array | None) -> Any:
    return None if zero_point is None else (zero_point.shape, zero_point.tobytes())


@dataclass(frozen=True)
class IntegerMatMul(Op):
    """Operands: a, b, and optionally their zero points, which may differ by row and by column."""

    family: ClassVar[Family] = "quantisation"
    codings: ClassVar[tuple[Coding, ...]] = (Coding(0, None, 2, -2), Coding(1, None, 3, -1))
    kind: ClassVar[str] = "matmul"
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights")

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (np.int32,)

    def infer(self, a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Fact:
        _check_codes(a, a_zero, 0, -2)
        _check_codes(b, b_zero, 1, -1)
        return Fact.of(np.int32, product_shape(a.shape, b.shape))

    def multiply_adds(self, a: Fact, b: Fact, *zero_points: Any) -> Dim:
        return product(product_shape(a.shape, b.shape)) * a.shape[-1]

    def run(
        self, ctx: Context, a: Array, b: Array, a_zero: Any = None, b_zero: Any = None
    ) -> Array:
        shape: Any = self.infer(a, b, a_zero, b_zero).shape
        sums = ctx.empty(shape, np.int32)
        if np.int16 in (a.dtype, b.dtype) or not (sums.size and a.size):
            left = _centre(a, a_zero, -2, np.empty(a.shape))
            sums[...] = (left @ _centre(b, b_zero, -1, np.empty(b.shape))).astype(np.int64)
            return sums
        rows, zeros = _unsigned_rows(ctx, np.atleast_2d(a), a_zero)
        packed = ctx.derived(b, ("integer panels", _key(b_zero)), lambda: _signed_panels(b, b_zero))
        # If one matrix serves every row, the whole stack is one tall product.
        stack = a.shape[:-2] if b.ndim > 2 else ()
        partners = _partners(stack, b.shape[:-2])
        rows = readable(rows).reshape(math.prod(stack), -1, rows.shape[-1])
        zeros = zeros.reshape(rows.shape[:2])
        for (i, j), out in zip(
            partners, sums.reshape(len(partners), rows.shape[1], -1), strict=True
        ):
            work = out.size * rows.shape[2] // QUAD
            Launch(multiply, work, (rows[i], zeros[i], *packed[j], out))()
        ctx.kernel = "integer product"
        return sums


@lru_cache(maxsize=64)
def _partners(*stacks: tuple[int, ...]) -> list[tuple[Any, ...]]:
    """For each product, which matrix of each stack broadcasting gives it."""
    return list(np.broadcast(*(np.arange(math.prod(sizes)).reshape(sizes) for sizes in stacks)))


def _unsigned_rows(ctx: Context, a: Array, zero_point: Array | None) -> tuple[Array, Array]:
    """The codes as the kernel takes them, and each row's zero point."""
    zeros = np.zeros((*a.shape[:-1], 1), np.int32)
    if zero_point is not None:
        zeros[...] = _along(zero_point, -2, a.ndim)
    if a.dtype == np.int8:
        a = np.bitwise_xor(a.view(np.uint8), _SIGN, out=ctx.empty(a.shape, np.uint8))
        zeros += _SIGN
    if missing := -a.shape[-1] % QUAD:
        a = np.concatenate((a, np.zeros((*a.shape[:-1], missing), np.uint8)), axis=-1)
    return a, zeros


def _signed_panels(b: Array, zero_point: Array | None) -> list[tuple[Array, Array]]:
    """Each matrix packed, with its columns' zero points and sums."""
    b = b[:, None] if b.ndim == 1 else b
    columns = np.zeros((*b.shape[:-2], 2, b.shape[-1]), np.int32)
    zeros, sums = columns[..., :1, :], columns[..., 1:, :]
    if zero_point is not None:
        zeros[...] = _along(zero_point, -1, b.ndim)
    if b.dtype == np.uint8:
        b = (b ^ _SIGN).view(np.int8)
        zeros -= _SIGN
    sums[...] = b.sum(-2, np.int32, keepdims=True) - b.shape[-2] * zeros
    matrices = map(pack_columns, b.reshape(-1, *b.shape[-2:]))
    return list(zip(matrices, columns.reshape(-1, 2, b.shape[-1]), strict=True))


@dataclass(frozen=True)
class IntegerConv(Op):
    """Operands: x, weights, and optionally their zero points and an int32 bias.

    It runs `conv` on floats, in a form that keeps every partial sum a whole number that they hold.
    """

    conv: Op

    family: ClassVar[Family] = "quantisation"
    codings: ClassVar[tuple[Coding, ...]] = (Coding(0, None, 2, 1), Coding(1, None, 3, 0))
    kind: ClassVar[str] = "conv"
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights", "zero point", "zero point", "bias")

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

    def multiply_adds(self, x: Fact, w: Fact, *others: Any) -> Dim:
        return self.conv.multiply_adds(x, w)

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
