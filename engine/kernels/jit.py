"""The one way to compile a kernel: without the GIL, without fastmath, cached between starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from numba.core import event

from opscope.engine.kernels.cache import KernelCache


def kernel(
    function: Callable[..., Any] | None = None, /, bare: bool = False, **options: Any
) -> Any:
    """Use as `@kernel` or `@kernel(bare=True)`.

    A `bare` kernel allocates nothing and calls no other, and so loads sooner.

    Import what a kernel calls as `from opscope.engine.kernels.MODULE import NAME`: that is how
    the cache learns of it.
    """
    if function is None:
        return lambda later: kernel(later, bare, **options)
    options |= {"_nrt": False} if bare else {}
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    compiled._cache = KernelCache(function, bare)
    return compiled


class _CompileListener(event.Listener):
    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if function.__module__.startswith("opscope."):
            self._report(function.__module__.rpartition(".")[2])

    def on_end(self, ended: Any) -> None:
        """Only starts are reported."""


@contextmanager
def reporting_compiles(report: Callable[[str], None]) -> Iterator[None]:
    """Call `report` with a kernel's family whenever one has to be compiled."""
    with event.install_listener("numba:compile", _CompileListener(report)):
        yield
