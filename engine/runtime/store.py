"""Keeps results between runs, so that a run after an edit is mostly look-ups."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.context import Context
from opscope.engine.runtime.buffers import BufferPool
from opscope.engine.runtime.result import Result


class Store:
    """One thread owns a store and the debuggers that use it."""

    def __init__(self) -> None:
        self.pool = BufferPool()
        self.context = Context(self.pool.allocate)
        self.results: dict[Hashable, Result] = {}
        self._root_bits: dict[Hashable, int] = {}
        self._feeds: dict[str, Result] = {}

    def root_bit(self, root: Hashable) -> int:
        return self._root_bits.setdefault(root, 1 << len(self._root_bits))

    def constant(self, tensor: Tensor) -> Result:
        """Raises `FileError` if the contents cannot be read."""
        self.context.mark_constant(tensor.array)
        return Result((tensor.array,), token=tensor.token)

    def feed(self, feeds: Mapping[str, Any]) -> dict[str, Result]:
        """Take copies of the feeds, and retire what depended on those that have changed."""
        changed = {
            name: value
            for name, value in feeds.items()
            if name not in self._feeds or not _identical(self._feeds[name].values, (value,))
        }
        self.retire(sum(self.root_bit(("feed", name)) for name in changed))
        for name, value in changed.items():
            self._feeds[name] = Result((self._copy(value),), self.root_bit(("feed", name)))
        return {name: self._feeds[name] for name in feeds}

    def keep(self, result: Result) -> None:
        self.results[result.key] = result

    def retire(self, roots: int) -> None:
        """Forget what depends on these roots. Buffers that nobody holds return to the pool."""
        if roots:
            self.results = {key: r for key, r in self.results.items() if not r.roots & roots}

    def _copy(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._copy(item) for item in value]
        if not isinstance(value, np.ndarray):
            return value
        copy = self.pool.allocate(value.shape, value.dtype)
        copy[...] = value
        return copy


def _identical(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_identical, a, b))
    if not isinstance(a, np.ndarray) or not isinstance(b, np.ndarray):
        return a is None and b is None
    if a.dtype != b.dtype or a.shape != b.shape:
        return False
    if a.dtype.hasobject:
        return bool(np.array_equal(a, b))
    # By bytes, so that NaN equals itself and -0 differs from 0. New data shows in the first few.
    left, right = (np.ascontiguousarray(x).reshape(-1).view(np.uint8) for x in (a, b))
    return bool(np.array_equal(left[:256], right[:256]) and np.array_equal(left, right))
