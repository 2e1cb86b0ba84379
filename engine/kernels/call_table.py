"""Repeats kernel calls from a table, in one native loop.

A call from Python costs a microsecond or more, which is all that a small node's kernel takes.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from opscope.engine.kernels.native import compiled_function, row_of
from opscope.engine.kernels.threads import Launch, thread_count

_LOOP = """
define i64 @run_table(ptr %table, i64 %count) {
start:
  br label %next
next:
  %index = phi i64 [0, %start], [%following, %called]
  %row = phi ptr [%table, %start], [%later, %called]
  %caller = load ptr, ptr %row
  %raised = call i64 %caller(ptr %row, i64 0, i64 1)
  switch i64 %raised, label %stopped [i64 0, label %called]
called:
  %at = getelementptr i64, ptr %row, i64 2
  %length = load i64, ptr %at
  %later = getelementptr i64, ptr %row, i64 %length
  %following = add i64 %index, 1
  %more = icmp slt i64 %following, %count
  br i1 %more, label %next, label %ended
stopped:
  ret i64 %index
ended:
  ret i64 %count
}
"""


class CallTable:
    """Calls that only Python can make, and kernels that use several threads, interrupt the loop."""

    def __init__(self, calls: Iterable[Callable[[], Any]]) -> None:
        self._calls = list(calls)  # they keep alive the memory that the rows point to
        self._threads, self._stretches = 0, self._calls

    def __call__(self) -> None:
        if self._threads != thread_count():
            self._threads, self._stretches = thread_count(), self._tabulated()
        for stretch in self._stretches:
            stretch()

    def _tabulated(self) -> list[Callable[[], Any]]:
        stretches: list[Callable[[], Any]] = []
        pairs = [(call, _row(call)) for call in self._calls]
        for is_native, group in groupby(pairs, lambda pair: bool(pair[1])):
            calls, rows = zip(*group, strict=True)
            if is_native:
                table = np.array([word for row in rows for word in row], np.int64)
                stretches.append(partial(_run, table, table.ctypes.data, calls))
            else:
                stretches += calls
        return stretches


def _run(table: Any, address: int, calls: tuple[Launch, ...]) -> None:
    if (done := _loop()(address, len(calls))) < len(calls):
        for call in calls[done:]:  # only Python can raise the kernel's exception
            call()


def _row(call: Any) -> list[int]:
    """Empty if the call must be made from Python."""
    return row_of(call.kernel, call.args) if type(call) is Launch and not call.is_threaded else []


@cache
def _loop() -> Callable[[int, int], int]:
    """ctypes lets go of the GIL while it runs."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
    return prototype(compiled_function("run_table", _LOOP))
