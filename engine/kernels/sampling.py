"""Reads images between their pixels. Arrays are flat, and no coordinate can lead outside one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel

ZEROS, BORDER, REFLECT_AT_EDGES, REFLECT_AT_CENTRES = range(4)
_BLOCK = 128  # points whose taps are worked out together, then used for every channel
_CUBIC = -0.75


@kernel
def _weight(taps: int, distance: float) -> float:
    if taps == 1:
        return 1.0
    if taps == 2:
        return 1.0 - distance
    if distance <= 1:
        return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1
    return _CUBIC * (((distance - 5) * distance + 8) * distance - 4)


@kernel
def _axis_taps(at: float, size: int, padding: int, pixels: Any, weights: Any) -> None:
    """The pixels of one axis around a coordinate, -1 for those that count as zero."""
    taps = pixels.size
    period = 2 * size if padding == REFLECT_AT_EDGES else max(2 * size - 2, 1)
    if padding >= REFLECT_AT_EDGES:
        at = np.fmod(at, period)
    if math.isnan(at):
        pixels[:], weights[:] = 0, np.nan
        return
    at = min(max(at, -period - 4.0), period + 4.0)
    first = int(np.rint(at)) if taps == 1 else math.floor(at) - taps // 2 + 1
    for tap in range(taps):
        pixel = first + tap
        weights[tap] = _weight(taps, abs(at - pixel))
        if not 0 <= pixel < size:
            if padding == ZEROS:
                pixel = -1
            elif padding == BORDER:
                pixel = 0 if pixel < 0 else size - 1
            else:
                pixel %= period
                if pixel >= size:
                    pixel = period - pixel - (padding == REFLECT_AT_EDGES)
        pixels[tap] = pixel


@kernel
def interpolate(x: Any, sizes: Any, coordinates: Any, out: Any, taps: int, padding: int) -> None:
    """`x` is [items, channels, *sizes], with no size of 0, and `out` is [items, channels, points].

    `coordinates` is [items, points, axes], in pixels. `taps` to an axis is 1 for the nearest
    pixel, 2 for linear interpolation and 4 for cubic.
    """
    items, channels, points = out.shape
    rank, area = sizes.size, np.prod(sizes)
    flat_linear = rank == 2 and taps == 2
    offsets = np.empty((_BLOCK, taps**rank), np.int64)
    factors = np.empty((_BLOCK, taps**rank), x.dtype)
    used = np.empty(_BLOCK, np.int64)
    pixels, weights = np.empty(taps, np.int64), np.empty(taps)
    for item in range(items):
        for start in range(0, points, _BLOCK):
            count = min(_BLOCK, points - start)
            for p in range(count):
                first = (item * points + start + p) * rank
                if flat_linear:  # most points of most models: bilinear, and clear of the edges
                    row, column, width = coordinates[first], coordinates[first + 1], sizes[1]
                    if 0 <= row < sizes[0] - 1 and 0 <= column < width - 1:
                        down, across = row - int(row), column - int(column)
                        for k in range(4):
                            offsets[p, k] = (int(row) + k // 2) * width + int(column) + k % 2
                            share = across if k % 2 else 1 - across
                            factors[p, k] = (down if k // 2 else 1 - down) * share
                        used[p] = 4
                        continue
                offsets[p, 0], factors[p, 0], so_far = 0, 1, 1
                for axis in range(rank):
                    at = np.float64(coordinates[first + axis])
                    _axis_taps(at, sizes[axis], padding, pixels, weights)
                    inside = 0
                    for tap in range(taps):
                        if pixels[tap] >= 0:
                            pixels[inside], weights[inside] = pixels[tap], weights[tap]
                            inside += 1
                    for tap in range(inside - 1, -1, -1):  # backwards: tap 0 overwrites its source
                        for k in range(so_far):
                            offsets[p, tap * so_far + k] = offsets[p, k] * sizes[axis] + pixels[tap]
                            factors[p, tap * so_far + k] = factors[p, k] * weights[tap]
                    so_far *= inside
                used[p] = so_far
            for channel in range(channels):
                plane, results = x[(item * channels + channel) * area :], out[item, channel, start:]
                for p in range(count):
                    total = x.dtype.type(0)
                    if used[p] == 4:  # a fixed count is unrolled
                        for k in range(4):
                            total += factors[p, k] * plane[np.uint64(offsets[p, k])]
                    else:
                        for k in range(used[p]):
                            total += factors[p, k] * plane[np.uint64(offsets[p, k])]
                    results[p] = total
