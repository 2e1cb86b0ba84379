"""Resamples one axis of a flat float32 array, seen as (outer, size, inner)."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import W, fma, load, load_n, splat, store_n


@kernel
def blend(
    part: int, parts: int, x: Any, out: Any, sources: Any, weights: Any, size: int, inner: int
) -> None:
    """Each new position is a weighted sum of its row of `sources`, which are all below `size`.

    A weight of 0 is skipped, so that an Inf reaches only the results that it is part of.
    """
    positions, taps = sources.shape
    if inner == 1:
        rows = out.size // positions
        for row in range(rows * part // parts, rows * (part + 1) // parts):
            for position in range(positions):
                value = np.float32(0)
                for tap in range(taps):
                    weight = weights[position, tap]
                    term = x[np.uintp(row * size + sources[position, tap])]
                    value += weight * (term if weight != 0 else weight)
                out[np.uintp(row * positions + position)] = value
        return
    lines = out.size // inner
    first = lines * part // parts
    outer, position = divmod(first, positions)
    for line in range(first, lines * (part + 1) // parts):
        for k in range(0, inner, W):
            total = splat(0.0)
            for tap in range(taps):
                if weights[position, tap] != 0:
                    at = (outer * size + sources[position, tap]) * inner + k
                    v = load(x, at) if k + W <= inner else load_n(x, at, inner - k, 0.0)
                    total = fma(v, weights[position, tap], total)
            store_n(out, line * inner + k, inner - k, total)
        position += 1
        if position == positions:
            outer, position = outer + 1, 0
