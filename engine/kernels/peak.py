"""Nothing but multiply-adds in registers, to measure the most that one core can do."""

from __future__ import annotations

from typing import Any

from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import W, fma, load, splat, stack_floats, store

CHAINS, LANES = 12, W
_SIZE = CHAINS * LANES


@kernel
def multiply_adds(rounds: int, out: Any) -> None:
    """The chains are independent, and few enough for the compiler to keep in 16 registers."""
    sums, half = stack_floats(_SIZE), splat(0.5)
    for i in range(0, _SIZE, W):
        store(sums, i, load(out, i))
    for _ in range(rounds):
        for i in range(0, _SIZE, W):
            store(sums, i, fma(load(sums, i), half, half))
    for i in range(0, _SIZE, W):
        store(out, i, load(sums, i))
