"""How many threads the kernels use, and the rules for launching them.

A threaded kernel is a serial one taking `(part, parts, ...)`, plus a thin `prange` wrapper taking
`(parts, ...)`. Call the pair through `launch`.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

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


def launch(
    serial: Callable[..., None], parallel: Callable[..., None], work: int, *args: Any
) -> None:
    if _count == 1 or work < _LEAST_WORK:
        serial(0, 1, *args)
    else:
        with _pool_lock:
            parallel(_count, *args)


class Launch(NamedTuple):
    """A kernel with its arguments, already checked. Calling it again does the work again."""

    serial: Callable[..., None]
    parallel: Callable[..., None]
    work: int
    args: tuple[Any, ...]

    def __call__(self) -> None:
        launch(self.serial, self.parallel, self.work, *self.args)


if os.environ.get("OPSCOPE_THREADS", "").isdecimal():
    set_thread_count(max(1, int(os.environ["OPSCOPE_THREADS"])))
