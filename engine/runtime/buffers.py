"""Recycles large buffers: touching fresh pages for every tensor would double a run's time."""

from __future__ import annotations

import math
from collections import deque
from typing import Any, TypeAlias

import numpy as np

from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import lasting_empty
from opscope.engine.ops.core.checks import check_fits

_SMALL_BYTES = 4096  # malloc recycles these well enough

Block: TypeAlias = tuple[Array, int]  # bytes and their address


def _size_class(size: int) -> int:
    """Four to each doubling, so that inputs of changing length still find their buffers."""
    return size + -size % (1 << size.bit_length() - 3)


class Lease:
    """The base of an array and of all its views. When the last one goes, the memory comes back."""

    __slots__ = ("__array_interface__", "_block", "_returned", "nbytes")

    def __init__(self, block: Block, nbytes: int, returned: deque[Block]) -> None:
        self._block, self.nbytes, self._returned = block, nbytes, returned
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
        self._recent: dict[int, list[Block]] = {}
        self._older: dict[int, list[Block]] = {}
        self._returned: deque[Block] = deque()

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Array:
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALL_BYTES or dtype.hasobject:
            return np.empty(shape, dtype)
        if self._returned:
            self._collect()
        room = _size_class(size)
        while room <= 2 * size:
            if blocks := self._recent.get(room) or self._older.get(room):
                block = blocks.pop()
                break
            room = _size_class(room + 1)
        else:
            check_fits(shape, dtype, "its result")
            raw = lasting_empty((_size_class(size),), np.uint8)
            block = raw, raw.ctypes.data
        return np.asarray(Lease(block, size, self._returned)).view(dtype).reshape(shape)

    @property
    def free_bytes(self) -> int:
        self._collect()
        shelves = (*self._older.items(), *self._recent.items())
        return sum(size * len(blocks) for size, blocks in shelves)

    def age(self) -> None:
        """Release what has lain idle since the last call: buffers for an old input size, say."""
        self._collect()
        self._older, self._recent = self._recent, {}

    def trim(self, keep: int) -> None:
        """Give idle memory back to the system until at most `keep` bytes are left."""
        excess = self.free_bytes - keep
        for size, blocks in (*self._older.items(), *self._recent.items()):
            while blocks and excess > 0:
                blocks.pop()
                excess -= size

    def _collect(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            self._recent.setdefault(block[0].size, []).append(block)
