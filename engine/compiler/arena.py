"""The context of an optimised run: it hands out planned memory, and records kernel calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import CACHE_LINE, aligned_empty
from opscope.engine.ops.context import Context

T = TypeVar("T")


class ArenaContext(Context):
    """The first request that fits the node's planned `target` gets it.

    While `calls` is a list, kernel calls join it. They will be repeated, so their temporary memory
    must stay where it is: it comes from one scratch area that all nodes use in turn.
    """

    def __init__(self, allocate: Callable[[tuple[int, ...], Any], Array]) -> None:
        super().__init__(allocate)
        self.target: Array | None = None
        self.calls: list[Callable[[], None]] | None = None
        self._scratch, self._used = aligned_empty((0,), np.uint8), 0

    def begin(self, target: Array | None, record: bool) -> None:
        self.target, self.calls, self._used = target, [] if record else None, 0

    def empty(self, shape: Sequence[int], dtype: npt.DTypeLike = np.float32) -> Array:
        target, count = self.target, math.prod(shape)
        if target is not None and target.size == count and target.dtype == dtype:
            self.target = None
            return target.reshape(shape)
        if self.calls is None:
            return super().empty(shape, dtype)
        size, start = count * np.dtype(dtype).itemsize, self._used
        self._used += size + -size % CACHE_LINE
        if self._used > self._scratch.size:
            self._scratch = aligned_empty((2 * self._used,), np.uint8)
        return self._scratch[start : start + size].view(dtype).reshape(shape)

    def launch(self, call: Callable[[], None]) -> None:
        if self.calls is not None:
            self.calls.append(call)
        call()

    def derived(self, source: object, key: Hashable, build: Callable[[], T]) -> T:
        """What is remembered must not lie in memory that other nodes overwrite."""
        if not self.is_constant(source):
            return build()
        held, self.target, self.calls = (self.target, self.calls), None, None
        try:
            return super().derived(source, key, build)
        finally:
            self.target, self.calls = held
