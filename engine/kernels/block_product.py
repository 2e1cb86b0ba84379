"""A product of a few rows with weights of 4 or 8 bits, which it reads as they are stored.

Such a product is bound by memory, so expanding the weights first would cost more than the rest.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import (
    FLOATS,
    INT32,
    W,
    emit_prefetch,
    fma,
    load,
    splat,
    store_n,
    sum_lanes,
    vec,
)

_AHEAD = 2048  # bytes; the processor's own prefetching stops at each page
_BYTES, _WORDS = ir.VectorType(ir.IntType(8), W), ir.VectorType(INT32, W)


@intrinsic
def _codes(_: Any, packed: Any, i: Any) -> Any:
    """Of W bytes, as floats: their low halves, their high halves, and the whole bytes."""

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> ir.Value:
        at = b.gep(ctx.make_array(packed)(ctx, b, v[0]).data, [v[1]])
        emit_prefetch(b, b.bitcast(b.gep(at, [INT32(_AHEAD)]), FLOATS.element.as_pointer()))
        whole = b.zext(b.load(b.bitcast(at, _BYTES.as_pointer()), align=1), _WORDS)
        parts = b.and_(whole, _WORDS([15] * W)), b.lshr(whole, _WORDS([4] * W)), whole
        return ctx.make_tuple(b, sig.return_type, [b.sitofp(part, FLOATS) for part in parts])

    return types.UniTuple(vec, 3)(packed, types.intp), codegen


@kernel(_nrt=False)
def multiply_blocks(
    part: int, parts: int, x: Any, packed: Any, scales: Any, zeros: Any, bias: Any, out: Any,
    sizes: Any,
) -> None:  # fmt: skip
    """`sizes` is (rows, columns, blocks in a column, bytes in a block, bits). W divides the bytes.

    For 4 bits, each row of `x` holds its even elements and then its odd ones. With no `zeros`,
    the middle code stands for 0.
    """
    rows, columns, blocks, size, bits = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]
    length, middle = blocks * size, np.float32(1 << bits - 1)
    for column in range(columns * part // parts, columns * (part + 1) // parts):
        for row in range(rows):
            total, at, i = splat(0.0), column * length, row * length * 8 // bits
            for block in range(np.uintp(column * blocks), np.uintp((column + 1) * blocks)):
                zero = splat(zeros[block] if zeros.size else middle)
                low, high, whole = _codes(packed, at)
                if bits == 4:
                    own = fma(low - zero, load(x, i), (high - zero) * load(x, i + length))
                else:
                    own = (whole - zero) * load(x, i)
                for k in range(W, size, W):
                    low, high, whole = _codes(packed, at + k)
                    if bits == 4:
                        own = fma(high - zero, load(x, i + k + length), own)
                    own = fma((low if bits == 4 else whole) - zero, load(x, i + k), own)
                total = fma(own, scales[block], total)
                at += size
                i += size
            result = sum_lanes(total) + splat(bias[column] if bias.size else np.float32(0))
            store_n(out, row * columns + column, 1, result)


@kernel(_nrt=False)
def even_then_odd(part: int, parts: int, x: Any, out: Any, depth: int) -> None:
    half = np.uintp(depth // 2)
    for start in range(np.uintp(0), np.uintp(x.size), np.uintp(depth)):
        for k in range(half):
            out[start + k] = x[start + k + k]
            out[start + half + k] = x[start + k + k + np.uintp(1)]
