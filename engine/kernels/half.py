"""float16 to float32 and back, on their bits. numpy converts one element at a time.

Where the CPU has no instruction for it, LLVM's own conversion would need a library, so integer
arithmetic does the work.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import INT32, cpu_features

_U = np.uint32
_REBIAS = (127 - 15) << 23
_INF, _HALF_INF, _HALF_QUIET = 0xFF << 23, 0x1F << 10, 1 << 9
_LEAST_NORMAL, _OVERFLOWS = (127 - 14) << 23, (127 + 16) << 23
# Between 0.5 and 1, one float32 step is one step of a subnormal float16.
_POINT_FIVE = np.float32(0.5)
_POINT_FIVE_BITS = 126 << 23


@intrinsic
def _widened(_: Any, bits: Any) -> Any:
    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> ir.Value:
        return b.bitcast(b.fpext(b.bitcast(v[0], ir.HalfType()), ir.FloatType()), INT32)

    return types.uint32(types.uint16), codegen


@intrinsic
def _narrowed(_: Any, bits: Any) -> Any:
    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> ir.Value:
        return b.bitcast(b.fptrunc(b.bitcast(v[0], ir.FloatType()), ir.HalfType()), ir.IntType(16))

    return types.uint16(types.uint32), codegen


@kernel
def _widen_natively(part: int, parts: int, x: Any, out: Any) -> None:
    for i in range(out.size):
        out[i] = _widened(x[i])


@kernel
def _narrow_natively(part: int, parts: int, x: Any, out: Any) -> None:
    for i in range(out.size):
        out[i] = _narrowed(x[i])


@kernel
def _widen(part: int, parts: int, x: Any, out: Any) -> None:
    for i in range(out.size):
        size = _U(x[i] & 0x7FFF)
        tiny = np.float32(_U(_POINT_FIVE_BITS + size).view(np.float32) - _POINT_FIVE).view(_U)
        bits = _U((size << 13) + (2 * _REBIAS if size >= _HALF_INF else _REBIAS))
        out[i] = (tiny if size < 1 << 10 else bits) | _U((x[i] & 0x8000) << 16)


@kernel
def _narrow(part: int, parts: int, x: Any, out: Any) -> None:
    """Rounds to the nearest, and halves to the even neighbour."""
    for i in range(out.size):
        size = _U(x[i] & 0x7FFFFFFF)
        tiny = _U(np.float32(size.view(np.float32) + _POINT_FIVE).view(_U) - _POINT_FIVE_BITS)
        bits = _U(_U(size - _REBIAS + 0xFFF + (size >> 13 & 1)) >> 13)
        bits = tiny if size < _LEAST_NORMAL else bits
        special = _U(_HALF_INF | _HALF_QUIET) if size > _INF else _U(_HALF_INF)
        out[i] = (bits if size < _OVERFLOWS else special) | _U(x[i] >> 16 & 0x8000)


widen, narrow = (
    (_widen_natively, _narrow_natively) if "+f16c" in cpu_features() else (_widen, _narrow)
)
