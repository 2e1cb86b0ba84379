"""Weights of 2, 4 or 8 bits as float32, with a scale and a zero point for each block."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel


@kernel
def expand_blocks(packed: Any, scales: Any, zeros: Any, bits: int, out: Any) -> None:
    """All are flat. A byte holds its first code in its lowest bits."""
    size, count = len(packed) // len(scales), len(packed) // len(scales) * 8 // bits
    for block in range(len(scales)):
        source = packed[block * size : (block + 1) * size]
        target = out[block * count : (block + 1) * count]
        scale, zero = scales[block], zeros[block]
        if bits == 8:
            for i in range(size):
                target[i] = (np.float32(source[i]) - zero) * scale
        elif bits == 4:
            for i in range(size):
                target[2 * i] = (np.float32(source[i] & 15) - zero) * scale
                target[2 * i + 1] = (np.float32(source[i] >> 4) - zero) * scale
        else:
            for i in range(size):
                for field in range(4):
                    target[4 * i + field] = (np.float32(source[i] >> 2 * field & 3) - zero) * scale
