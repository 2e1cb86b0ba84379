"""Arrays in the one form that kernels take. Any other form would compile another copy of each."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np
import numpy.typing as npt

CACHE_LINE = 64


def readable(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """A flat, contiguous, aligned, read-only view, or such a copy. For a kernel's inputs."""
    flags = array.flags
    flat = (array if flags.c_contiguous and flags.aligned else array.copy()).reshape(-1)
    flat.setflags(write=False)
    return flat


def aligned_empty(shape: tuple[int, ...], dtype: npt.DTypeLike = np.float32) -> npt.NDArray[Any]:
    """An array that starts on a cache line; numpy promises only 16 bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


class _Slabs:
    """Cuts arrays from allocations that are large enough for numpy to ask for huge pages.

    A model streams through more small pages than the processor can keep translated.
    """

    _PAGE, _SIZE = 2 << 20, 8 << 20

    def __init__(self) -> None:
        self._lock, self._rest = threading.Lock(), np.empty(0, np.uint8)

    def take(self, size: int) -> npt.NDArray[np.uint8]:
        if not self._SIZE // 64 <= size <= self._SIZE // 2:
            return aligned_empty((size,), np.uint8)
        with self._lock:
            if size > self._rest.size:
                raw = np.empty(self._SIZE + self._PAGE, np.uint8)
                self._rest = raw[-raw.ctypes.data % self._PAGE :][: self._SIZE]
            taken, self._rest = self._rest[:size], self._rest[size + -size % CACHE_LINE :]
        return taken


_SLABS = _Slabs()


def lasting_empty(shape: tuple[int, ...], dtype: npt.DTypeLike = np.float32) -> npt.NDArray[Any]:
    """As `aligned_empty`, for memory that many runs use. It may keep its neighbours allocated."""
    return _SLABS.take(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


def check_reach(flat: npt.NDArray[Any], reach: tuple[int, int]) -> None:
    """Kernels check no bounds, so the range of offsets in their tables is checked before each."""
    if reach[0] < 0 or reach[1] > flat.size or flat.dtype != np.float32:
        raise ValueError(f"a kernel needs float32 elements {reach} of {flat.size} {flat.dtype}")
