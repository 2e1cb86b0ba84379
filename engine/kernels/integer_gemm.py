"""Exact products of int16 matrices, summed in int32.

Codes less their zero points fit in int16, so one kernel serves every mix of signs and zero
points, and nothing saturates. It multiplies two steps of the sum at once, which is one
instruction on x86 and a widening multiply elsewhere.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from opscope.engine.kernels.arrays import aligned_empty
from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import NR_MAX, W

_ROWS, _COLUMNS = 6, NR_MAX * W
_I32 = ir.IntType(32)
_SUMS, _WIDE = ir.VectorType(_I32, W), ir.VectorType(_I32, 2 * W)
_PAIRS = ir.VectorType(ir.IntType(16), 2 * W)


def pack_columns(matrix: npt.NDArray[np.int16]) -> npt.NDArray[np.int32]:
    """(K, N) as zero-padded panels of columns, each int32 holding two consecutive rows."""
    depth, width = matrix.shape
    padded = np.pad(matrix, ((0, depth % 2), (0, -width % _COLUMNS)))
    pairs, panels = len(padded) // 2, padded.shape[1] // _COLUMNS
    packed = aligned_empty((panels, pairs, _COLUMNS, 2), np.int16)
    for half in range(2):
        packed[..., half] = padded[half::2].reshape(pairs, panels, _COLUMNS).swapaxes(0, 1)
    return packed.view(np.int32).reshape(panels, pairs, _COLUMNS)


def _dot_pairs(b: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    products = b.mul(*(b.sext(b.bitcast(v, _PAIRS), _WIDE) for v in (x, y)))
    halves = (ir.Constant(_SUMS, list(range(first, 2 * W, 2))) for first in (0, 1))
    return b.add(*(b.shuffle_vector(products, products, lanes) for lanes in halves))


@intrinsic
def _tile(_: Any, a: Any, first_row: Any, panel: Any, tile: Any) -> Any:
    """tile = a[first_row : first_row + _ROWS] @ panel. Rows past the end repeat the last."""

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> None:
        left, right, out = (ctx.make_array(sig.args[i])(ctx, b, v[i]) for i in (0, 2, 3))
        count, pairs = cgutils.unpack_tuple(b, left.shape)
        index = count.type
        last = b.sub(count, index(1))
        rows = [b.add(v[1], index(i)) for i in range(_ROWS)]
        rows = [b.select(b.icmp_signed("<", row, last), row, last) for row in rows]
        starts = [b.gep(left.data, [b.mul(row, pairs)]) for row in rows]
        sums = [cgutils.alloca_once_value(b, _SUMS(None)) for _ in range(_ROWS * NR_MAX)]
        columns, target = (b.bitcast(x.data, _SUMS.as_pointer()) for x in (right, out))
        with cgutils.for_range(b, pairs) as loop:
            step = b.gep(columns, [b.mul(loop.index, index(NR_MAX))])
            weights = [b.load(b.gep(step, [index(j)]), align=4) for j in range(NR_MAX)]
            for i, start in enumerate(starts):
                pair = b.insert_element(_SUMS(None), b.load(b.gep(start, [loop.index])), _I32(0))
                spread = b.shuffle_vector(pair, pair, _SUMS(None))
                for total, weight in zip(sums[i * NR_MAX :], weights, strict=False):
                    b.store(b.add(b.load(total), _dot_pairs(b, spread, weight)), total)
        for i, total in enumerate(sums):
            b.store(b.load(total), b.gep(target, [index(i)]), align=4)

    return types.void(a, types.intp, panel, tile), codegen


@kernel
def multiply(part: int, parts: int, a: Any, panels: Any, out: Any) -> None:
    """out = a @ panels. `a` is int16 of an even width, viewed as int32."""
    tile = np.empty((_ROWS, _COLUMNS), np.int32)
    rows, width = out.shape
    for p in range(part, len(panels), parts):
        first = p * _COLUMNS
        for row in range(0, rows, _ROWS):
            _tile(a, row, panels[p], tile)
            for i in range(min(_ROWS, rows - row)):
                target = out[row + i, first : min(first + _COLUMNS, width)]
                for j in range(len(target)):
                    target[j] = tile[i, j]


@kernel(parallel=True)
def multiply_parallel(parts: int, a: Any, panels: Any, out: Any) -> None:
    for part in prange(parts):
        multiply(np.intp(part), parts, a, panels, out)
