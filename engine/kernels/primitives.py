"""Kernels of the engine primitives. They take flat arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel

_MULTIPLIER, _MODULUS = 16807, 2**31 - 1  # minstd_rand0
_BELOW_ONE = np.float32(1 - 2.0**-24)


@kernel
def xavier(out: Any, limit: Any) -> None:
    """libstdc++'s uniform_real_distribution(-limit, limit), bit for bit. Every step is float32."""
    state, span = 1, np.float32(2) * limit
    for i in range(out.size):
        state = state * _MULTIPLIER % _MODULUS
        unit = min(np.float32(state - 1) / np.float32(2**31), _BELOW_ONE)
        out[i] = unit * span - limit


@kernel
def power(x: Any, out: Any, exponent: Any, scale: Any, shift: Any) -> None:
    if exponent == 1:
        for i in range(out.size):
            out[i] = x[i] * scale + shift
    elif exponent == 2:
        for i in range(out.size):
            base = x[i] * scale + shift
            out[i] = base * base
    else:
        for i in range(out.size):
            out[i] = (x[i] * scale + shift) ** exponent


@kernel
def fill(out: Any, bits: Any) -> None:
    for i in range(out.size):
        out[i] = bits


@kernel
def pad_channels(x: Any, out: Any, rows: int, row: int, padded_row: int) -> None:
    """Copy `rows` runs of `row` values to the starts of runs of `padded_row`, and zero the rest."""
    for i in range(out.size):
        out[i] = 0
    for r in range(rows):
        for i in range(row):
            out[r * padded_row + i] = x[r * row + i]
