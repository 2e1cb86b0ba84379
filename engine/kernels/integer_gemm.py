"""Exact products of uint8 and int8 matrices, summed in int32.

Four steps of the sum are taken at once, which is one instruction on a CPU with VNNI. Zero points
are taken off afterwards, from the sums of each row and column.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from opscope.engine.kernels.arrays import aligned_empty
from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import INT32, NR_MAX, W, broadcast, call_llvm, cpu_features

QUAD = 4
_ROWS, _COLUMNS = 6, NR_MAX * W
_SUMS, _WORDS = ir.VectorType(INT32, W), ir.VectorType(ir.IntType(16), 2 * W)
_HAS_VNNI = ("+avx512vnni" if W == 16 else "+avxvnni") in cpu_features()


def pack_columns(matrix: npt.NDArray[np.int8]) -> npt.NDArray[np.int32]:
    """(K, N) as zero-padded panels of columns, each int32 holding four consecutive rows."""
    depth, width = matrix.shape
    padded = np.pad(matrix, ((0, -depth % QUAD), (0, -width % _COLUMNS)))
    quads, panels = len(padded) // QUAD, padded.shape[1] // _COLUMNS
    packed = aligned_empty((panels, quads, _COLUMNS, QUAD), np.int8)
    for step in range(QUAD):
        packed[..., step] = padded[step::QUAD].reshape(quads, panels, _COLUMNS).swapaxes(0, 1)
    return packed.view(np.int32).reshape(panels, quads, _COLUMNS)


def add_quads(b: ir.IRBuilder, total: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
    if _HAS_VNNI:
        return call_llvm(b, f"llvm.x86.avx512.vpdpbusd.{32 * W}", _SUMS, total, unsigned, signed)
    # The even bytes and then the odd ones, as pairs of int16, which cannot saturate.
    x, y, eight = b.bitcast(unsigned, _WORDS), b.bitcast(signed, _WORDS), _WORDS([8] * 2 * W)
    for left, right in ((b.shl(x, eight), b.shl(y, eight)), (x, y)):
        factors = b.lshr(left, eight), b.ashr(right, eight)
        products = b.mul(*(b.sext(v, ir.VectorType(INT32, 2 * W)) for v in factors))
        halves = (_SUMS(list(range(first, 2 * W, 2))) for first in (0, 1))
        total = b.add(total, b.add(*(b.shuffle_vector(products, products, h) for h in halves)))
    return total


@intrinsic
def _tile(_: Any, a: Any, first_row: Any, panel: Any, tile: Any) -> Any:
    """tile = a[first_row : first_row + _ROWS] @ panel. Rows past the end repeat the last."""

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> None:
        left, right, out = (ctx.make_array(sig.args[i])(ctx, b, v[i]) for i in (0, 2, 3))
        count, quads = cgutils.unpack_tuple(b, left.shape)
        index = count.type
        last = b.sub(count, index(1))
        rows = [b.add(v[1], index(i)) for i in range(_ROWS)]
        rows = [b.select(b.icmp_signed("<", row, last), row, last) for row in rows]
        starts = [b.gep(left.data, [b.mul(row, quads)]) for row in rows]
        sums = [cgutils.alloca_once_value(b, _SUMS(None)) for _ in range(_ROWS * NR_MAX)]
        columns, target = (b.bitcast(x.data, _SUMS.as_pointer()) for x in (right, out))
        with cgutils.for_range(b, quads) as loop:
            step = b.gep(columns, [b.mul(loop.index, index(NR_MAX))])
            weights = [b.load(b.gep(step, [index(j)]), align=4) for j in range(NR_MAX)]
            for i, start in enumerate(starts):
                spread = broadcast(b, b.load(b.gep(start, [loop.index]), align=1))
                for total, weight in zip(sums[i * NR_MAX :], weights, strict=False):
                    b.store(add_quads(b, b.load(total), spread, weight), total)
        for i, total in enumerate(sums):
            b.store(b.load(total), b.gep(target, [index(i)]), align=4)

    return types.void(a, types.intp, panel, tile), codegen


@kernel
def multiply(
    part: int, parts: int, a: Any, a_zeros: Any, panels: Any, columns: Any, out: Any
) -> None:
    """out = (a - a_zeros) @ (b - b_zeros), with a zero point for each row of a and column of b.

    `a` is uint8, padded with 0 to whole quads. `columns` has two rows: b's zero points, and the
    sums of b - b_zeros.
    """
    rows, width = out.shape
    tile, row_sums = np.empty((_ROWS, _COLUMNS), np.int32), np.empty(rows, np.int32)
    for row in range(rows):
        codes, total = a[row], np.int32(0)
        for k in range(len(codes)):
            total = np.int32(total + codes[k])
        row_sums[row] = total
    quads = a.view(np.int32)
    for p in range(part, len(panels), parts):
        first, count = p * _COLUMNS, min(_COLUMNS, width - p * _COLUMNS)
        b_zeros, b_sums = columns[0, first:], columns[1, first:]
        for row in range(0, rows, _ROWS):
            _tile(quads, row, panels[p], tile)
            for i in range(min(_ROWS, rows - row)):
                target, a_sum, a_zero = out[row + i, first:], row_sums[row + i], a_zeros[row + i]
                for j in range(count):
                    target[j] = tile[i, j] - a_sum * b_zeros[j] - a_zero * b_sums[j]
