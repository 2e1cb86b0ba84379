"""Between real numbers and 8-bit codes, with one scale for each run of elements.

The flat arrays are runs of `inner` elements, which take the scales and zero points in rotation.
Codes are passed as uint8 whatever their sign, so that each kernel is compiled once.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel


@kernel
def quantize_bytes(
    part: int, parts: int, x: Any, scales: Any, zeros: Any, inner: int, lowest: int, codes: Any
) -> None:
    """NaN takes the lowest code."""
    low, high = np.float32(lowest), np.float32(lowest + 255)
    for run in range(len(x) // inner):
        scale, zero = scales[run % len(scales)], zeros[run % len(zeros)]
        source, target = x[run * inner : (run + 1) * inner], codes[run * inner : (run + 1) * inner]
        for i in range(inner):
            value = np.rint(source[i] / scale) + zero
            value = value if value > low else low
            target[i] = np.int32(value if value < high else high)


@kernel
def dequantize_bytes(
    part: int, parts: int, codes: Any, scales: Any, zeros: Any, inner: int, lowest: int, y: Any
) -> None:
    sign_bit = np.uint8(-lowest)  # flipping it maps signed codes onto 0..255 in order
    for run in range(len(y) // inner):
        scale, zero = scales[run % len(scales)], zeros[run % len(zeros)] - np.float32(lowest)
        source, target = codes[run * inner : (run + 1) * inner], y[run * inner : (run + 1) * inner]
        for i in range(inner):
            target[i] = (np.float32(np.uint8(source[i] ^ sign_bit)) - zero) * scale
