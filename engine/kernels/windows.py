"""Depthwise convolution and pooling of any size, on blocked images that have their margins."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import prange

from opscope.engine.kernels.arrays import check_reach
from opscope.engine.kernels.finish import NOTHING, Finish, apply_curve, clip, per_channel
from opscope.engine.kernels.grid import Offsets
from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import (
    W,
    fma,
    keep_lanes,
    load,
    splat,
    store,
    vector_function,
    vmax,
)
from opscope.engine.kernels.threads import Launch

WEIGHTED, MAXIMUM, MEAN = range(3)
_TILE = 7  # enough independent sums to hide the latency of a multiply-add; divides 7, 14, 28...
_CHUNK = 32 * _TILE  # pixels in a task, which are still in cache when their curve is applied
_STRETCH = 256  # a long sum is added up in stretches, to keep its rounding error small


@vector_function
def _pool_one(x: Any, at: int, taps: Any, mode: int) -> Any:
    total = splat(-np.inf if mode == MAXIMUM else 0.0)
    for first in range(0, len(taps), _STRETCH):
        partial = load(x, at + taps[first])
        for tap in range(first + 1, min(first + _STRETCH, len(taps))):
            value = load(x, at + taps[tap])
            partial = vmax(partial, value) if mode == MAXIMUM else partial + value
        total = vmax(total, partial) if mode == MAXIMUM else total + partial
    return total


@vector_function
def _weigh_tile(x: Any, p: Any, taps: Any, w: Any, w_at: int) -> Any:
    a = b = c = d = e = f = g = splat(0.0)
    for tap in range(len(taps)):
        t, k = taps[tap], load(w, w_at + tap * W)
        a, b = fma(load(x, p[0] + t), k, a), fma(load(x, p[1] + t), k, b)
        c, d = fma(load(x, p[2] + t), k, c), fma(load(x, p[3] + t), k, d)
        e, f = fma(load(x, p[4] + t), k, e), fma(load(x, p[5] + t), k, f)
        g = fma(load(x, p[6] + t), k, g)
    return a, b, c, d, e, f, g


@vector_function
def _offsets(rows: Any, column: int, row: int, last: int, base: int) -> Any:
    """A tile's offsets. Pixels past the last repeat it."""
    return (
        base + rows[row, column],
        base + rows[min(row + 1, last), column],
        base + rows[min(row + 2, last), column],
        base + rows[min(row + 3, last), column],
        base + rows[min(row + 4, last), column],
        base + rows[min(row + 5, last), column],
        base + rows[min(row + 6, last), column],
    )


@kernel(_nrt=False)
def _slide(
    part: int, parts: int, x: Any, w: Any, out: Any, scale: Any, bias: Any, after: Any,
    settings: Any, rows: Any, taps: Any, planes: Any, mode: int,
) -> None:  # fmt: skip
    low, high = splat(settings[0]), splat(settings[1])
    chunks = -(-len(rows) // _CHUNK)
    tasks = len(planes) * chunks
    for task in range(tasks * part // parts, tasks * (part + 1) // parts):
        plane, first = task // chunks, task % chunks * _CHUNK
        last = min(first + _CHUNK, len(rows))
        x_at, out_at = planes[plane, 0], planes[plane, 1]
        channel, lanes = planes[plane, 2], planes[plane, 3]
        if mode != WEIGHTED:
            for row in range(first, last):
                value = _pool_one(x, x_at + rows[row, 0], taps, mode)
                value = value / w[row] if mode == MEAN else value
                store(out, out_at + rows[row, 1], keep_lanes(value, lanes))
            continue
        factor, shift = (
            per_channel(scale, channel, lanes, 1.0),
            per_channel(bias, channel, lanes, 0.0),
        )
        for row in range(first, last, _TILE):
            sums = _weigh_tile(
                x, _offsets(rows, 0, row, last - 1, x_at), taps, w, channel * len(taps)
            )
            targets = _offsets(rows, 1, row, last - 1, out_at)
            for i in range(_TILE):
                value = clip(fma(sums[i], factor, shift), low, high)
                store(out, targets[i], keep_lanes(value, lanes))
        if after.size:
            apply_curve(out, out_at, rows, first, last, channel, lanes, W, after, settings)


@kernel(parallel=True)
def _slide_parallel(
    parts: int, x: Any, w: Any, out: Any, scale: Any, bias: Any, after: Any,
    settings: Any, rows: Any, taps: Any, planes: Any, mode: int,
) -> None:  # fmt: skip
    for part in prange(parts):
        _slide(
            np.intp(part), parts, x, w, out, scale, bias, after, settings, rows, taps, planes, mode
        )


class Windows:
    """`rows` holds each pixel's offset in x and in out, and `taps` those within its window.

    `planes` holds, for each block of channels, its offset in x and in out, its first channel and
    how many it has. `w` is (blocks, taps, lanes) of weights, or each pixel's divisor for a mean.
    """

    def __init__(self, rows: Offsets, taps: Offsets, planes: Offsets, mode: int) -> None:
        self._tables = rows, taps, planes, mode
        low, high = (rows.min(0) + planes.min(0)[:2]), (rows.max(0) + planes.max(0)[:2] + W)
        self._x = (int(low[0] + taps.min()), int(high[0] + taps.max())) if len(taps) else (0, 0)
        self._out = int(low[1]), int(high[1])
        self._channels = int(planes[:, 2:].sum(1).max())
        weights = (int(planes[:, 2].max()) + W) * len(taps)
        self._w = 0, {WEIGHTED: weights, MAXIMUM: 0, MEAN: len(rows)}[mode]
        self._work = len(planes) * len(rows) * (len(taps) + 4) * W

    def bind(self, x: Any, w: Any, out: Any, finish: Finish, residual: Any = NOTHING) -> Launch:
        assert residual is NOTHING
        check_reach(x, self._x)
        check_reach(w, self._w)
        check_reach(out, self._out)
        finish.check(self._channels)
        return Launch(_slide, _slide_parallel, self._work, (x, w, out, *finish, *self._tables))
