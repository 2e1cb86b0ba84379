"""float16 to float32 and back, on their bits. numpy converts one element at a time.

Integer arithmetic vectorises on every CPU, whereas LLVM's own conversion may need a library.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel

_U = np.uint32
_REBIAS = (127 - 15) << 23
_INF, _HALF_INF, _HALF_QUIET = 0xFF << 23, 0x1F << 10, 1 << 9
_LEAST_NORMAL, _OVERFLOWS = (127 - 14) << 23, (127 + 16) << 23
# Between 0.5 and 1, one float32 step is one step of a subnormal float16.
_POINT_FIVE = np.float32(0.5)
_POINT_FIVE_BITS = 126 << 23


@kernel
def widen(x: Any, out: Any) -> None:
    for i in range(out.size):
        size = _U(x[i] & 0x7FFF)
        tiny = np.float32(_U(_POINT_FIVE_BITS + size).view(np.float32) - _POINT_FIVE).view(_U)
        bits = _U((size << 13) + (2 * _REBIAS if size >= _HALF_INF else _REBIAS))
        out[i] = (tiny if size < 1 << 10 else bits) | _U((x[i] & 0x8000) << 16)


@kernel
def narrow(x: Any, out: Any) -> None:
    """Rounds to the nearest, and halves to the even neighbour."""
    for i in range(out.size):
        size = _U(x[i] & 0x7FFFFFFF)
        tiny = _U(np.float32(size.view(np.float32) + _POINT_FIVE).view(_U) - _POINT_FIVE_BITS)
        bits = _U(_U(size - _REBIAS + 0xFFF + (size >> 13 & 1)) >> 13)
        bits = tiny if size < _LEAST_NORMAL else bits
        special = _U(_HALF_INF | _HALF_QUIET) if size > _INF else _U(_HALF_INF)
        out[i] = (bits if size < _OVERFLOWS else special) | _U(x[i] >> 16 & 0x8000)
