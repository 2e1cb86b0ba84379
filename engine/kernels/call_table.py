"""Repeats kernel calls from a table, in one native loop.

A call from Python costs a microsecond or more, which is all that a small node's kernel takes. The
table holds each compiled kernel's address and its arguments, as numba passes them between kernels.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import groupby
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock

from opscope.engine.kernels.threads import Launch, thread_count

_SCALARS = {types.int64: "i64", types.boolean: "i8", types.float64: "double"}
# A row is its caller's address, its kernel's, its own length, and the arguments.
_HEADER = 3
_LOOP = """
define i64 @run_table(ptr %table, i64 %count) {
start:
  br label %next
next:
  %index = phi i64 [0, %start], [%following, %called]
  %row = phi ptr [%table, %start], [%later, %called]
  %caller = load ptr, ptr %row
  %status = call i32 %caller(ptr %row)
  switch i32 %status, label %stopped [i32 0, label %called  i32 -2, label %called]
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
Row = list[int]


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


def _row(call: Any) -> Row:
    """Empty if the call must be made from Python."""
    if type(call) is not Launch or call.is_threaded or not hasattr(call.serial, "overloads"):
        return []
    kernel: Any = call.serial
    arguments = (0, 1, *call.args)
    signature = tuple(map(kernel.typeof_pyval, arguments))
    kinds: list[str] = []
    words: Row = []
    if signature not in kernel.overloads or not _flatten(arguments, signature, kinds, words):
        return []
    return [_caller(tuple(kinds)), _address(kernel, signature), _HEADER + len(words), *words]


def _flatten(values: Iterable[Any], signature: Iterable[Any], kinds: list[str], words: Row) -> bool:
    for value, kind in zip(values, signature, strict=True):
        if isinstance(kind, types.Array):
            # With no owner and no parent, numba counts no references to the array.
            fields = [0, 0, value.size, value.itemsize, value.ctypes.data]
            fields += [*value.shape, *value.strides]
            kinds += ["i64"] * len(fields)
            words += fields
        elif isinstance(value, tuple):
            if not _flatten(value, kind, kinds, words):
                return False
        elif kind in _SCALARS:
            kinds.append(_SCALARS[kind])
            is_float = kind == types.float64
            words.append(struct.unpack("q", struct.pack("d", value))[0] if is_float else int(value))
        else:
            return False
    return True


@cache
def _address(kernel: Any, signature: tuple[Any, ...]) -> int:
    compiled = kernel.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@cache
def _caller(kinds: tuple[str, ...]) -> int:
    """A function that calls a row's kernel, whose first two arguments take its result and error."""
    name = "_".join(("call", *kinds))
    lines = [
        f"define i32 @{name}(ptr %row) {{",
        "%result = alloca [8 x i64]",
        "%error = alloca ptr",
    ]
    for index, kind in enumerate(("ptr", "i64", *kinds), 1):
        lines.append(f"%at{index} = getelementptr i64, ptr %row, i64 {index}")
        lines.append(f"%word{index} = load {kind}, ptr %at{index}")
    arguments = "".join(f", {kind} %word{index}" for index, kind in enumerate(kinds, _HEADER))
    lines += [f"%status = call i32 %word1(ptr %result, ptr %error{arguments})", "ret i32 %status}"]
    return _compiled("\n".join(lines), name)


@cache
def _loop() -> Callable[[int, int], int]:
    """ctypes lets go of the GIL while it runs."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
    return prototype(_compiled(_LOOP, "run_table"))


_ENGINES: list[Any] = []  # they own the code


def _compiled(source: str, name: str) -> int:
    with global_compiler_lock:
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            opt=0, jit=True
        )
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
        engine.finalize_object()
        _ENGINES.append(engine)
        return engine.get_function_address(name)
