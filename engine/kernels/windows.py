"""Depthwise convolution and pooling of any size, on blocked images that have their margins."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.kernels.arrays import check_reach
from opscope.engine.kernels.depthwise import UNROLLED, weigh_line
from opscope.engine.kernels.finish import NOTHING, Finish, apply_curve, per_channel
from opscope.engine.kernels.grid import Offsets, table
from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import (
    W,
    keep_lanes,
    load,
    splat,
    store,
    vector_function,
    vmax,
)
from opscope.engine.kernels.threads import Launch

WEIGHTED, MAXIMUM, MEAN = range(3)
_LONGEST = 256  # pixels in a task, which are still in cache when their curve is applied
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


@kernel(_nrt=False)
def _slide(
    part: int, parts: int, x: Any, w: Any, out: Any, scale: Any, bias: Any, after: Any,
    settings: Any, lines: Any, pixels: Any, taps: Any, planes: Any, sizes: Any,
) -> None:  # fmt: skip
    mode, x_step, out_step, variant = sizes[0], sizes[1], sizes[2], sizes[3]
    low, high, tasks = splat(settings[0]), splat(settings[1]), len(planes) * len(lines)
    begin, end = tasks * part // parts, tasks * (part + 1) // parts
    for plane in range(begin // len(lines), -(-end // len(lines))):
        channel, lanes = planes[plane, 2], planes[plane, 3]
        factor = per_channel(scale, channel, lanes, 1.0)
        finish = (factor, per_channel(bias, channel, lanes, 0.0), low, high)
        for line in range(
            max(begin - plane * len(lines), 0), min(end - plane * len(lines), len(lines))
        ):
            x_at, out_at = planes[plane, 0] + lines[line, 0], planes[plane, 1] + lines[line, 1]
            count = lines[line, 2]
            if mode != WEIGHTED:
                for pixel in range(count):
                    value = _pool_one(x, x_at + pixel * x_step, taps, mode)
                    value = value / w[lines[line, 3] + pixel] if mode == MEAN else value
                    store(out, out_at + pixel * out_step, keep_lanes(value, lanes))
                continue
            where = (x_at, channel * len(taps), out_at, lanes)
            weigh_line((x, w, out, taps), where, (count, x_step, out_step, variant), finish)
            if after.size:
                apply_curve(out, out_at, pixels, 0, count, channel, lanes, W, after, settings)


class Windows:
    """`starts` holds each line's offset in x and in out, and its `count` pixels lie `steps` apart.

    `taps` holds the offsets within a window, one row of it to a row. `planes` holds, for each block
    of channels, its offset in x and in out, its first channel and how many it has. `w` is (blocks,
    taps, lanes) of weights, or each pixel's divisor for a mean.
    """

    def __init__(
        self, starts: Offsets, count: int, steps: tuple[int, int], taps: Offsets, planes: Offsets,
        mode: int,
    ) -> None:  # fmt: skip
        pieces = -(-count // _LONGEST)
        edges = np.arange(pieces + 1) * count // pieces
        x_at, out_at = (np.add.outer(starts[:, i], edges[:-1] * steps[i]) for i in (0, 1))
        numbers = np.add.outer(np.arange(len(starts)) * count, edges[:-1])
        lines = table(x_at, out_at, np.diff(edges), numbers)
        shape = taps.shape[1], steps[0] / W
        unrolled = shape in UNROLLED and (np.diff(taps) == W).all()
        sizes = np.array([mode, *steps, 1 + UNROLLED.index(shape) if unrolled else 0], np.int64)
        pixels = table(0, np.arange(min(count, _LONGEST)) * steps[1], 0)
        self._tables = lines, pixels, taps.ravel(), planes, sizes
        low = starts.min(0) + planes.min(0)[:2]
        high = starts.max(0) + planes.max(0)[:2] + np.multiply(steps, count - 1) + W
        self._x = (int(low[0] + taps.min()), int(high[0] + taps.max())) if taps.size else (0, 0)
        self._out = int(low[1]), int(high[1])
        self._channels = int(planes[:, 2:].sum(1).max())
        weights = (int(planes[:, 2].max()) + W) * taps.size
        self._w = 0, {WEIGHTED: weights, MAXIMUM: 0, MEAN: len(starts) * count}[mode]
        self._work = len(planes) * len(starts) * count * (taps.size + 4) * W

    def bind(self, x: Any, w: Any, out: Any, finish: Finish, residual: Any = NOTHING) -> Launch:
        assert residual is NOTHING
        check_reach(x, self._x)
        check_reach(w, self._w)
        check_reach(out, self._out)
        finish.check(self._channels)
        return Launch(_slide, self._work, (x, w, out, *finish, *self._tables))
