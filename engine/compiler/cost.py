"""How fast this machine can do arithmetic."""

from __future__ import annotations

import math
from functools import cache
from time import perf_counter

import numpy as np

from opscope.engine.kernels import peak
from opscope.engine.kernels.threads import thread_count


def peak_flops() -> float:
    """Per second, on as many threads as the kernels use. The first call takes a moment."""
    return _one_thread() * thread_count()


@cache
def _one_thread() -> float:
    rounds, out, best = 50_000, np.zeros(peak.CHAINS * peak.LANES, np.float32), math.inf
    for _ in range(100):
        start = perf_counter()
        peak.multiply_adds(rounds, out)
        best = min(best, perf_counter() - start)
    return 2 * rounds * out.size / best
