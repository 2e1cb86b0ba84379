"""How many threads the kernels use, and the rules for launching them.

A threaded kernel is a serial one that takes `(part, parts, ...)`; call it through a `Launch`. One
parallel loop serves all kernels by their addresses, because such a loop is slow to compile.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba import prange

from opscope.engine.errors import OpscopeError
from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.native import call_row, row_of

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


@kernel(parallel=True)
def _run_parts(row: int, raised: Any) -> None:
    for part in prange(len(raised)):
        raised[part] = call_row(row, np.intp(part), len(raised))


@dataclass(slots=True)
class Launch:
    """A kernel with its arguments, already checked. Calling it again does the work again."""

    kernel: Callable[..., None]
    work: int
    args: tuple[Any, ...]
    owners: Any = None  # the arrays whose addresses are among the arguments
    _row: tuple[Any, int] | None = None

    @property
    def is_threaded(self) -> bool:
        return _count > 1 and self.work >= _LEAST_WORK

    def __call__(self) -> None:
        if _count == 1 or self.work < _LEAST_WORK or not self._run_threaded():
            self.kernel(0, 1, *self.args)

    def _run_threaded(self) -> bool:
        """If not, it is for Python to call the kernel, which then raises any error as usual."""
        if self._row is None:
            row = np.array(row_of(self.kernel, self.args), np.int64)
            self._row = row, row.ctypes.data if row.size else 0
        if not self._row[1]:
            return False
        raised = np.empty(min(_count, 2 * self.work // _LEAST_WORK), np.int64)
        with _pool_lock:
            _run_parts(self._row[1], raised)
        return 1 not in raised.tolist()


# Otherwise the layer depends on whether another library has loaded TBB first.
if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
if hasattr(os, "register_at_fork"):  # OpenMP's threads do not survive a fork
    os.register_at_fork(after_in_child=lambda: set_thread_count(1))
if os.environ.get("OPSCOPE_THREADS", "").isdecimal():
    set_thread_count(max(1, int(os.environ["OPSCOPE_THREADS"])))
