"""Layers whose weights alone are quantised, in blocks of a few bits."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, differ, format_shape, product
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.block_product import (
    even_then_odd,
    multiply_blocks,
)
from opscope.engine.kernels.block_weights import expand_blocks
from opscope.engine.kernels.finish import NOTHING
from opscope.engine.kernels.simd import W
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import axis_index, expect_shape, filled
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.quantised.bit_packing import unpack_rows
from opscope.engine.ops.quantised.quantize import FLOAT32, UINT8, Dequantize

_SLICE_ELEMENTS = 1 << 17  # this many weights at a time, as float32, stay in the cache
_FEW_ROWS = 16
_FLOAT4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3], FLOAT32) / 12
# What the sixteen codes of the two bitsandbytes formats stand for, as fractions of the largest.
LEVELS: dict[str, Array] = {
    "fp4": np.concatenate((_FLOAT4, -_FLOAT4)),
    "nf4": np.array(
        [
            *(-1.0, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343),
            *(-0.09105004, 0.0, 0.07958030, 0.16093020, 0.24611230, 0.33791524),
            *(0.44070983, 0.56261700, 0.72295684, 1.0),
        ],
        FLOAT32,
    ),
}


def _expect_count(operand: Any, slot: int, name: str, count: Dim) -> None:
    """Exporters differ in how they shape these operands, but not in the order of their elements."""
    with suppress(Undecidable):
        if operand is not None and differ(product(operand.shape), count):
            raise GraphError(
                f"expected {count} {name}, found {format_shape(operand.shape)}", [(slot, None)]
            )


def _check_blocks(bits: int, block_size: int) -> None:
    if bits not in (2, 4, 8) or block_size < 1 or block_size * bits % 8:
        raise GraphError(f"cannot pack blocks of {block_size} codes of {bits} bits into bytes")


@dataclass(frozen=True)
class _PackedProduct(Op):
    """x @ weights.T, for `width` rows of `depth` weights."""

    depth: int
    width: int
    block_size: int

    family: ClassVar[Family] = "quantisation"
    kind: ClassVar[str] = "matmul"
    roles: ClassVar[tuple[Role, ...]] = (
        "data",
        "weights",
        "scale",
        "zero point",
        "indices",
        "bias",
    )

    def _result(self, x: Any, packed: Any, size: int) -> Fact:
        if min(self.depth, self.width) < 1:
            raise GraphError(f"expected positive sizes, found {self.depth} and {self.width}")
        if packed.dtype is not None and packed.dtype != UINT8:
            raise GraphError(f"expected weights packed in uint8, found {packed.dtype}", [(1, None)])
        _expect_count(packed, 1, "bytes of weights", size)
        expect_shape(x, 0, "the input", (*x.shape[:-1], self.depth))
        return Fact.of(x.dtype, (*x.shape[:-1], self.width))

    def multiply_adds(self, x: Fact, *others: Any) -> Dim:
        return product(x.shape) * self.width


@dataclass(frozen=True)
class BlockMatMul(_PackedProduct):
    """Operands: x, codes, scales, and optionally zero points, each column's block, and a bias.

    Zero points are real or packed as the codes are, and by default the middle code. The weights
    are expanded a slice at a time, because a language model's would not fit in memory.
    """

    bits: int = 4

    def __post_init__(self) -> None:
        _check_blocks(self.bits, self.block_size)

    @property
    def _blocks(self) -> int:
        return -(-self.depth // self.block_size)

    def infer(self, x: Any, packed: Any, scales: Any, *others: Any) -> Fact:
        zeros, groups, bias = filled(others, 3)
        count = self.width * self._blocks
        _expect_count(scales, 2, "scales", count)
        if zeros is not None and zeros.dtype == UINT8:
            size = self.width * -(-self._blocks * self.bits // 8)
            _expect_count(zeros, 3, "bytes of zero points", size)
        else:
            _expect_count(zeros, 3, "zero points", count)
        expect_shape(groups, 4, "the block indices", (None,))
        expect_shape(bias, 5, "the bias", (self.width,))
        return self._result(x, packed, count * self.block_size * self.bits // 8)

    def run(self, ctx: Context, x: Array, packed: Array, scales: Array, *others: Any) -> Array:
        shape: Any = self.infer(x, packed, scales, *others).shape
        zeros, groups, bias = filled(others, 3)
        if self._reads_codes(x, groups):
            return self._multiply_codes(ctx, x, packed, scales, zeros, bias).reshape(shape)
        packed = packed.reshape(self.width, -1)
        scales = scales.reshape(self.width, -1).astype(FLOAT32, copy=False)
        middle = np.float32(1 << self.bits - 1)
        zeros = np.full(scales.shape, middle) if zeros is None else self._real_zeros(zeros)
        rows = x.reshape(-1, self.depth)
        y = ctx.empty((len(rows), self.width), x.dtype)
        step = max(_SLICE_ELEMENTS // self.depth, 64)
        for first in range(0, self.width, step):
            part = slice(first, first + step)
            weights = self._weights(ctx, packed[part], scales[part], zeros[part], groups)
            np.matmul(rows, weights.T, out=y[:, part])
        if bias is not None:
            y += bias
        ctx.kernel = f"{self.bits}-bit blocks"
        return y.reshape(shape)

    def replays(self, ctx: Context, x: Any, packed: Any, scales: Any, *others: Any) -> bool:
        return ctx.all_constant(packed, scales, *others) and self._reads_codes(
            x, filled(others, 2)[1]
        )

    def _reads_codes(self, x: Any, groups: Any) -> bool:
        """With more rows, expanding the weights once for all of them is faster."""
        is_whole = self.depth % self.block_size == self.block_size * self.bits // 8 % W == 0
        has_few_rows = 0 < product(x.shape) <= _FEW_ROWS * self.depth  # type: ignore[operator]
        return is_whole and has_few_rows and self.bits > 2 and x.dtype == FLOAT32 and groups is None

    def _real_zeros(self, zeros: Array) -> Array:
        if zeros.dtype == UINT8:
            zeros = unpack_rows(zeros.reshape(self.width, -1), self.bits)[:, : self._blocks]
        return zeros.reshape(self.width, -1).astype(FLOAT32, order="C")

    def _multiply_codes(
        self, ctx: Context, x: Array, packed: Array, scales: Array, zeros: Any, bias: Any
    ) -> Array:
        rows, flat = x.size // self.depth, readable(x)
        out = ctx.empty((rows * self.width,))
        if self.bits == 4:
            sorted_rows = ctx.empty((x.size,))
            ctx.launch(Launch(even_then_odd, 0, (flat, sorted_rows, self.depth)))
            flat = readable(sorted_rows)
        if zeros is not None:
            zeros = ctx.derived(zeros, ("zeros", self), partial(self._real_zeros, zeros))
        given = (
            NOTHING if v is None else v.astype(FLOAT32, copy=False) for v in (scales, zeros, bias)
        )
        sizes = np.array(
            [rows, self.width, self._blocks, self.block_size * self.bits // 8, self.bits], np.int64
        )
        arguments = flat, readable(packed), *map(readable, given), out, sizes
        ctx.launch(Launch(multiply_blocks, x.size * self.width, arguments))
        ctx.kernel = f"{self.bits}-bit blocks"
        return out

    def _weights(
        self, ctx: Context, packed: Array, scales: Array, zeros: Array, groups: Any
    ) -> Any:
        if groups is not None:
            codes, blocks = unpack_rows(packed, self.bits)[:, : self.depth], groups[: self.depth]
            return (codes - zeros[:, blocks]) * scales[:, blocks]
        weights = ctx.empty((len(packed), self._blocks * self.block_size))
        expand_blocks(*map(readable, (packed, scales, zeros)), self.bits, weights.reshape(-1))
        return weights[:, : self.depth]


@dataclass(frozen=True)
class LevelsMatMul(_PackedProduct):
    """Operands: x, 4-bit indices into `LEVELS[levels]` (high half first), each block's largest."""

    levels: str

    def infer(self, x: Any, packed: Any, scales: Any) -> Fact:
        _check_blocks(4, self.block_size)
        count = self.depth * self.width
        _expect_count(scales, 2, "scales", -(-count // self.block_size))
        return self._result(x, packed, -(-count // 2))

    def run(self, ctx: Context, x: Array, packed: Array, scales: Array) -> Array:
        self.infer(x, packed, scales)
        count = self.depth * self.width
        pairs = LEVELS[self.levels][np.stack(divmod(np.arange(256), 16), axis=1)]
        weights = pairs.take(packed, axis=0).reshape(-1)[:count]
        weights *= scales.repeat(min(self.block_size, count))[:count]
        return x @ weights.reshape(self.width, self.depth).T


@dataclass(frozen=True)
class BlockGather(Op):
    """Gathers real values. Operands: codes, indices, scales and optionally zero points.

    uint8 codes are packed along the last axis, and centred by default. An index out of range
    gives zeros.
    """

    gather_axis: int
    quantize_axis: int
    block_size: int
    bits: int

    family: ClassVar[Family] = "quantisation"
    widens: ClassVar[bool] = False
    kind: ClassVar[str] = "gather"

    def __post_init__(self) -> None:
        _check_blocks(self.bits, self.block_size or 8)

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[2].dtype,)

    def infer(self, codes: Any, indices: Any, scales: Any, zeros: Any = None) -> Fact:
        axis, shape = axis_index(self.gather_axis, codes.ndim), list(codes.shape)
        axis_index(self.quantize_axis, codes.ndim)
        expect_shape(scales, 2, "the scales", [None] * codes.ndim)
        if codes.dtype == UINT8:
            shape[-1] *= 8 // self.bits
        return Fact.of(scales.dtype, (*shape[:axis], *indices.shape, *shape[axis + 1 :]))

    def run(
        self, ctx: Context, codes: Array, indices: Array, scales: Array, zeros: Any = None
    ) -> Array:
        shape: Any = self.infer(codes, indices, scales, zeros).shape
        axis, blocked = self.gather_axis % codes.ndim, self.quantize_axis % codes.ndim
        size, flat = codes.shape[axis], indices.reshape(-1)
        valid = (flat >= -size) & (flat < size)
        rows = np.where(valid, flat, 0) % max(size, 1)
        # Each row that is gathered along the blocked axis brings its own scale.
        block = self.block_size or codes.shape[blocked]
        scale_rows, block = (rows // block, 1) if axis == blocked else (rows, block)
        codes = codes.take(rows, axis)
        scales = scales.take(scale_rows if scales.shape[axis] > 1 else 0 * rows, axis)
        zeros = None if zeros is None else zeros.take(scale_rows, axis)
        if codes.dtype == UINT8:
            codes = unpack_rows(codes, self.bits)
            if zeros is None:
                zeros = np.full(scales.shape, 1 << self.bits - 1, UINT8)
            else:
                zeros = unpack_rows(zeros, self.bits)[..., : scales.shape[-1]]
        sizes = [*codes.shape[:blocked], scales.shape[blocked], *codes.shape[blocked + 1 :]]
        real = Dequantize(blocked, block).run(ctx, codes, np.broadcast_to(scales, sizes), zeros)
        np.moveaxis(real, axis, 0)[~valid] = 0
        return real.reshape(shape)
