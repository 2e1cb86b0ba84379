"""A large graph is millions of objects, which Python's collector would go over many times."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

RARELY = 100_000, 50, 100


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """For a pass over a graph. The program's own setting comes back after."""
    before = gc.get_threshold()
    if not 0 < before[0] < RARELY[0]:
        yield
        return
    gc.set_threshold(*RARELY)
    try:
        yield
    finally:
        gc.set_threshold(*before)
