"""Recycles large buffers: touching fresh pages for every tensor would double a run's time."""

from __future__ import annotations

import math
from collections import deque
from typing import Any

import numpy as np

from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import aligned_empty

_SMALL_BYTES = 4096  # malloc recycles these well enough


class Lease:
    """The base of an array and of all its views. When the last one goes, the memory comes back."""

    __slots__ = ("__array_interface__", "_block", "_returned", "nbytes")

    def __init__(self, block: tuple[Array, int], returned: deque[tuple[Array, int]]) -> None:
        self._block, self._returned = block, returned
        self.nbytes = block[0].size
        self.__array_interface__ = {
            "shape": (self.nbytes,),
            "typestr": "|u1",
            "data": (block[1], False),
            "version": 3,
        }

    def __del__(self) -> None:
        # Any thread may drop the last view, so this only appends; the pool's owner does the rest.
        self._returned.append(self._block)


class BufferPool:
    def __init__(self) -> None:
        self._free: dict[int, list[tuple[Array, int]]] = {}
        self._returned: deque[tuple[Array, int]] = deque()
        self._free_bytes = 0

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Array:
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALL_BYTES or dtype.hasobject:
            return np.empty(shape, dtype)
        self._collect()
        if blocks := self._free.get(size):
            block = blocks.pop()
            self._free_bytes -= size
        else:
            raw = aligned_empty((size,), np.uint8)
            block = raw, raw.ctypes.data
        return np.asarray(Lease(block, self._returned)).view(dtype).reshape(shape)

    @property
    def free_bytes(self) -> int:
        self._collect()
        return self._free_bytes

    def trim(self, keep: int) -> None:
        """Give idle memory back to the system until at most `keep` bytes are left."""
        if self.free_bytes <= keep:
            return
        for size, blocks in list(self._free.items()):
            while blocks and self._free_bytes > keep:
                blocks.pop()
                self._free_bytes -= size
            if not blocks:
                del self._free[size]

    def _collect(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            self._free.setdefault(block[0].size, []).append(block)
            self._free_bytes += block[0].size
