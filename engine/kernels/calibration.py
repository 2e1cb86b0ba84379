"""The loops that choosing a narrower type runs over every tensor. All take flat float32 arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel


@kernel
def count_nonzero_values(x: Any, low: float, per_unit: float, counts: Any) -> None:
    """Adds to equal bins that start at `low`. It passes over NaN and what lies outside them."""
    bins, start, factor = len(counts), np.float32(low), np.float32(per_unit)
    for i in range(len(x)):
        place = (x[i] - start) * factor
        if place >= 0 and place <= bins:
            counts[min(np.int32(place), bins - 1)] += x[i] != 0


@kernel
def round_to_steps(x: Any, step: float, lowest: float, highest: float, y: Any) -> None:
    """What quantising and dequantising leave. The bounds are in steps."""
    size, low, high = np.float32(step), np.float32(lowest), np.float32(highest)
    for i in range(len(x)):
        value = np.rint(x[i] / size)
        value = value if value > low else low
        y[i] = (value if value < high else high) * size
