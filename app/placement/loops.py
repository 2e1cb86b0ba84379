"""Runs placement's loops compiled, or as plain Python where that is sooner than loading them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

# Small graphs are placed sooner without loading the compiled loops.
_MOST_INTERPRETED = 3000


def loop(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function takes numbers and flat arrays, allocates nothing and calls no other loop."""
    compiled = None

    def run(*arguments: Any) -> Any:
        nonlocal compiled
        arrays = [a for a in arguments if isinstance(a, np.ndarray)]
        if compiled is None and max(map(len, arrays)) <= _MOST_INTERPRETED:
            # Views hand out Python numbers, which are several times faster than numpy's.
            return function(*(a.data if isinstance(a, np.ndarray) else a for a in arguments))
        if compiled is None:
            from opscope.engine.kernels.jit import kernel

            compiled = kernel(function, bare=True)
        return compiled(*arguments)

    return run
