"""Arrays in the one form that kernels take. Any other form would compile another copy of each."""

from __future__ import annotations

import math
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


def check_reach(flat: npt.NDArray[Any], reach: tuple[int, int]) -> None:
    """Kernels check no bounds, so the range of offsets in their tables is checked before each."""
    if reach[0] < 0 or reach[1] > flat.size or flat.dtype != np.float32:
        raise ValueError(f"a kernel needs float32 elements {reach} of {flat.size} {flat.dtype}")
