"""Runs an operation into memory that is fixed beforehand, and keeps its kernel calls for reuse.

Checking sizes and building a call costs more than many a kernel does. Where every operand and
result stays at one address from run to run, that is done once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from opscope.engine.errors import GraphError
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array, Stored, memory_of
from opscope.engine.kernels.arrays import CACHE_LINE, lasting_empty
from opscope.engine.kernels.moving import copying
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_op
from opscope.engine.ops.core.image_grids import FLOAT32, grid_of
from opscope.engine.ops.core.values import NARROW_FLOATS, convert_float, in_layout
from opscope.engine.runtime.rearranging import as_copies

T = TypeVar("T")
Calls: TypeAlias = list[Callable[[], Any]]


class Recorder(Context):
    """It shares the constants of `context`, and so its packed weights."""

    def __init__(self, context: Context, small: int = Context.small) -> None:
        super().__init__(context.empty)
        self._context, self.small = context, small
        self._target: Array | None = None
        self._calls: Calls | None = None
        self._scratch, self._used = lasting_empty((0,), np.uint8), 0

    def run_into(
        self, op: Op, operands: Sequence[Any], targets: Sequence[Any], fixed: bool
    ) -> tuple[tuple[Any, ...], Calls | None]:
        """Its results, and the calls that give them again if there are such.

        Each result that has a target ends up there. `fixed` promises that the operands stay put,
        and that every result that is wanted has a target.
        """
        used = [port for port, target in enumerate(targets) if target is not None]
        records = fixed and bool(used) and used[-1] < op.replayed_results
        if records:
            seen = [self._as_run(x, op) for x in operands]
            records = all(self._is_readable(x, op) for x in seen) and op.replays(self, *seen)
        calls: Calls | None = [] if records else None
        # With several results, there is no telling which of them asks for memory first.
        offered = memory_of(targets[0]) if len(targets) == op.replayed_results == 1 else None
        self._target, self._calls, self._used = offered, calls, 0
        try:
            results = run_op(op, self, operands)
            self._target = None
            for value, target in zip(results, targets, strict=False):
                if target is not None:
                    self.deliver(value, target)
        finally:
            self._target = self._calls = None
        is_native = calls is not None and all(type(call) is Launch for call in calls)
        if fixed and op.only_copies and not is_native:
            copies = as_copies(self, op, operands, targets)
            calls = calls if copies is None else [copies]
        return results, calls

    def deliver(self, value: Any, target: Array | Stored) -> None:
        """Put a value in a target, unless it has been written there."""
        if value is target:
            return
        is_plain = type(value) is type(target) is np.ndarray and self._calls is None
        if is_plain and value.shape == target.shape and value.dtype == target.dtype:  # the usual
            target[...] = value  # type: ignore[index]
            return
        layout = target.layout if isinstance(target, Stored) else Layout(target.dtype, target.shape)
        if value.shape != target.shape or value.dtype != target.dtype:
            raise GraphError(f"expected {layout}, found {Layout(value.dtype, value.shape)}")
        source, memory = memory_of(in_layout(self, value, layout)), memory_of(target)
        if not (source.flags.c_contiguous and np.may_share_memory(source, memory)):
            self.launch(partial(np.copyto, memory.reshape(source.shape), source))

    def empty(self, shape: Sequence[int], dtype: npt.DTypeLike = np.float32) -> Array:
        """The first request that fits the target gets it. Recorded calls share one scratch area."""
        target, count = self._target, math.prod(shape)
        if target is not None and target.size == count and target.dtype == dtype:
            self._target = None
            return target if target.shape == shape else target.reshape(shape)
        if self._calls is None:
            return self._context.empty(shape, dtype)
        size, start = count * np.dtype(dtype).itemsize, self._used
        self._used += size + -size % CACHE_LINE
        if self._used > self._scratch.size:
            self._scratch = lasting_empty((2 * self._used,), np.uint8)
        return self._scratch[start : start + size].view(dtype).reshape(shape)

    def launch(self, call: Callable[[], Any]) -> None:
        if self._calls is not None:
            self._calls.append(_natively(call))
        call()

    def mark_constant(self, value: object) -> None:
        self._context.mark_constant(value)

    def is_constant(self, value: object) -> bool:
        return self._context.is_constant(value)

    def derived(self, source: object, key: Hashable, build: Callable[[], T]) -> T:
        """What is remembered must not lie in memory that other nodes overwrite."""
        if not self.is_constant(source):
            return build()
        held, self._target, self._calls = (self._target, self._calls), None, None
        try:
            return self._context.derived(source, key, build)
        finally:
            self._target, self._calls = held

    def _as_run(self, value: Any, op: Op) -> Any:
        """Widening float16 is recorded along with the operation's own calls."""
        is_half = op.widens and getattr(value, "dtype", None) == np.float16
        if not is_half or not memory_of(value).flags.c_contiguous:
            return value
        if isinstance(value, Stored) and self.is_constant(value):
            return value
        return convert_float(self, value, FLOAT32)

    def _is_readable(self, value: Any, op: Op) -> bool:
        """Whether kernels see the operand itself, and not a copy that a later run leaves stale."""
        if value is None or self.is_constant(value):
            return value is None or getattr(value, "dtype", None) not in NARROW_FLOATS
        if not isinstance(value, np.ndarray | Stored):
            return False
        takes_others = (op.codings or op.replays_any_type) and isinstance(value, np.ndarray)
        if value.dtype != FLOAT32 and not takes_others:
            return False
        flags = memory_of(value).flags
        known = not isinstance(value, Stored) or grid_of(value) is not None
        return known and flags.c_contiguous and flags.aligned


def _natively(call: Any) -> Any:
    """numpy's copies and fills become kernels, which a table of calls can hold."""
    if type(call) is not partial or call.keywords:
        return call
    target, source = getattr(call.func, "__self__", None), None
    if call.func is np.copyto:
        target, source = call.args
    elif isinstance(target, np.ndarray) and call.func.__name__ == "fill" and target.ndim:
        source = np.broadcast_to(
            np.full(target.shape[-1], call.args[0], target.dtype), target.shape
        )
    if not isinstance(source, np.ndarray) or source.dtype.hasobject:
        return call
    is_alike = (target.shape, target.dtype) == (source.shape, source.dtype)  # type: ignore[union-attr]
    return (
        is_alike and not np.may_share_memory(target, source) and copying(target, source)
    ) or call
