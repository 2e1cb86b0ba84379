"""Keeps the weights of a large model from piling up in memory while it is compared."""

from __future__ import annotations

import mmap
from collections.abc import Iterable
from typing import Any

from opscope.engine.graph.tensor import Tensor
from opscope.engine.runtime.store import Store

# Of the store's budget. A weight that was used lies in memory twice: as it was read, and packed.
_KEPT_WHOLE, _KEPT_IN_TURN = 1 / 4, 1 / 16


class WeightsBudget:
    def __init__(self, tensors: Iterable[Tensor], store: Store) -> None:
        self._store = store
        self.is_tight = sum(map(_nbytes, tensors)) > _KEPT_WHOLE * store.budget
        self._used: set[Tensor] = set()

    def note_used(self, tensors: Iterable[Tensor]) -> None:
        """They are read and packed again if they are needed again."""
        if not self.is_tight:
            return
        self._used.update(tensors)
        if sum(map(_nbytes, self._used)) > _KEPT_IN_TURN * self._store.budget:
            self._store.context.forget_derived()
            release(self._used)
            self._used.clear()


def release(tensors: Iterable[Tensor]) -> None:
    """Gives the system back the pages of those that are mapped from a file."""
    mappings: set[Any] = set()
    for tensor in tensors:
        owner: Any = tensor.loaded
        while owner is not None and not isinstance(owner, mmap.mmap):
            owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
        mappings.add(owner)
    for mapping in mappings - {None} if hasattr(mmap, "MADV_DONTNEED") else ():
        mapping.madvise(mmap.MADV_DONTNEED)


def _nbytes(tensor: Tensor) -> int:
    return tensor.size * tensor.dtype.itemsize
