"""Calls a compiled kernel through its address, with no Python in between.

A **row** of 64-bit words describes one call: the address of a caller that suits the kernel's types,
the kernel's own address, the row's length, and its arguments after `part` and `parts`, as numba
passes them between kernels. The arrays that it points to must outlive it.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

_HEADER = 3
_SCALARS = {types.int64: "i64", types.boolean: "i8", types.float64: "double"}
_LAYOUT_FLAGS = 0x0001 | 0x0002 | 0x0100 | 0x0400  # C order, Fortran order, aligned, writeable
_ENGINES: list[Any] = []  # they own the compiled code
_ENTRIES: dict[Hashable, tuple[int, int] | None] = {}


def row_of(kernel: Any, arguments: tuple[Any, ...]) -> list[int]:
    """Empty if only Python can pass one of the arguments."""
    words: list[int] = []
    key: list[Any] = [kernel]
    for value in arguments:
        if type(value) is np.ndarray:
            # With no owner and no parent, numba counts no references to the array.
            words += 0, 0, value.size, value.itemsize, value.ctypes.data
            words += value.shape + value.strides
            key += value.dtype, value.ndim, value.flags.num & _LAYOUT_FLAGS
        else:
            words.append(_word(value))
            key.append(type(value))
    if (entry := _ENTRIES.get(known := tuple(key), ())) == ():
        entry = _ENTRIES[known] = _entry(kernel, (0, 1, *arguments))
    return [*entry, _HEADER + len(words), *words] if entry else []


def _word(value: Any) -> int:
    if isinstance(value, float):
        return struct.unpack("q", struct.pack("d", value))[0]
    return int(value) if isinstance(value, int | np.integer | np.bool_) else 0


def _entry(kernel: Any, arguments: Iterable[Any]) -> tuple[int, int] | None:
    signature = tuple(map(kernel.typeof_pyval, arguments))
    kinds: list[str] = []
    for value, kind in zip(arguments, signature, strict=True):
        if type(value) is np.ndarray:
            kinds += ["i64"] * (5 + 2 * value.ndim)
        elif kind in _SCALARS:
            kinds.append(_SCALARS[kind])
        else:
            return None
    kernel.compile(signature)
    compiled = kernel.overloads[signature]
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return _caller(tuple(kinds[2:])), address


@cache
def _caller(kinds: tuple[str, ...]) -> int:
    """`call(row, part, parts)` gives 0, or else 1 if the kernel raised."""
    lines = ["%result = alloca [8 x i64]", "%error = alloca ptr"]
    for index, kind in enumerate(("ptr", "i64", *kinds), 1):
        lines.append(f"%at{index} = getelementptr i64, ptr %row, i64 {index}")
        lines.append(f"%word{index} = load {kind}, ptr %at{index}")
    given = "".join(f", {kind} %word{index}" for index, kind in enumerate(kinds, _HEADER))
    body = "\n".join(lines)
    return compiled_function(
        "call",
        f"""define i64 @call(ptr %row, i64 %part, i64 %parts) {{
          {body}
          %status = call i32 %word1(ptr %result, ptr %error, i64 %part, i64 %parts{given})
          switch i32 %status, label %raised [i32 0, label %done  i32 -2, label %done]
        done:
          ret i64 0
        raised:
          ret i64 1
        }}""",
    )


def compiled_function(name: str, source: str) -> int:
    """The address of a function that is written in LLVM's own language."""
    with global_compiler_lock:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(opt=0, jit=True)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
        engine.finalize_object()
        _ENGINES.append(engine)
        return engine.get_function_address(name)


@intrinsic
def call_row(_: Any, row: Any, part: Any, parts: Any) -> Any:
    """For a kernel, given the address of a row."""

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> ir.Value:
        word = ir.IntType(64)
        caller = ir.FunctionType(word, [word.as_pointer(), word, word]).as_pointer()
        start = b.inttoptr(v[0], word.as_pointer())
        return b.call(b.inttoptr(b.load(start), caller), [start, v[1], v[2]])

    return types.int64(types.int64, types.int64, types.int64), codegen
