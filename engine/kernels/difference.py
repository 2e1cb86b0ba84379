"""One pass over two tensors for all their error figures."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel

# Masks are written with the largest floats. Where both sides agree on one, it says nothing of the
# tensor's scale, and would hide every other error.
_MASK = 1e30


@kernel
def same_words(a: Any, b: Any) -> bool:
    for start in range(0, a.size, 4096):
        left, right, different = a[start : start + 4096], b[start : start + 4096], False
        for i in range(left.size):
            different |= left[i] != right[i]
        if different:
            return False
    return True


@kernel
def error_sums(got: Any, want: Any) -> tuple[float, float, float, float, float, float, int, int]:
    """The largest error and reference value; the sums of error², got², want² and got * want; the
    count of places whose NaN or Inf differ, and the first of them.
    """
    worst = scale = noise = got_power = want_power = product = 0.0
    mismatches, first = 0, -1
    for i in range(got.size):
        x, y = np.float64(got[i]), np.float64(want[i])
        if not abs(x) + abs(y) < _MASK:
            if x == y or (x != x and y != y):
                continue
            if not (math.isfinite(x) and math.isfinite(y)):
                first = i if first < 0 else first
                mismatches += 1
                continue
            if abs(x - y) < 1e-5 * abs(y):
                continue
        error = abs(x - y)
        worst = error if error > worst else worst
        scale = abs(y) if abs(y) > scale else scale
        noise += error * error
        got_power += x * x
        want_power += y * y
        product += x * y
    return worst, scale, noise, got_power, want_power, product, mismatches, first
