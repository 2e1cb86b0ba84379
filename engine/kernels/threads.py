"""How many threads the kernels use, and the rules for launching them.

A threaded kernel is a serial one taking `(part, parts, ...)`, plus a thin `prange` wrapper taking
`(parts, ...)`. Call the pair through a `Launch`.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba

from opscope.engine.errors import OpscopeError

_LEAST_WORK = 200_000  # multiply-adds, or the like, below which waking a thread does not pay
_pool_lock = threading.Lock()  # numba's fallback pool aborts the process if entered twice
MOST_THREADS: int = numba.config.NUMBA_NUM_THREADS
_count = MOST_THREADS


def thread_count() -> int:
    return _count


def set_thread_count(count: int) -> None:
    global _count
    if count < 1:
        raise OpscopeError(f"the number of threads must be at least 1, not {count}")
    _count = min(count, MOST_THREADS)


@dataclass(slots=True)
class Launch:
    """A kernel with its arguments, already checked. Calling it again does the work again."""

    serial: Callable[..., None]
    parallel: Callable[..., None]
    work: int
    args: tuple[Any, ...]
    owners: Any = None  # the arrays whose addresses are among the arguments

    @property
    def is_threaded(self) -> bool:
        return _count > 1 and self.work >= _LEAST_WORK

    def __call__(self) -> None:
        if _count == 1 or self.work < _LEAST_WORK:
            self.serial(0, 1, *self.args)
        else:
            with _pool_lock:
                self.parallel(min(_count, 2 * self.work // _LEAST_WORK), *self.args)


# Otherwise the layer depends on whether another library has loaded TBB first.
if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
if hasattr(os, "register_at_fork"):  # OpenMP's threads do not survive a fork
    os.register_at_fork(after_in_child=lambda: set_thread_count(1))
if os.environ.get("OPSCOPE_THREADS", "").isdecimal():
    set_thread_count(max(1, int(os.environ["OPSCOPE_THREADS"])))
