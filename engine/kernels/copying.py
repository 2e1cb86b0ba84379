"""Copies that change a tensor's format or margins, and that pack matrices."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from opscope.engine.kernels.arrays import check_reach
from opscope.engine.kernels.grid import Grid, Offsets, outer_sum, table
from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import (
    W,
    load,
    load_n,
    splat,
    stack_floats,
    store,
    store_n,
    transpose,
)
from opscope.engine.kernels.threads import Launch

_SQUARE = W * W
_FEW = 4


@kernel
def _copy(
    part: int, parts: int, src: Any, dst: Any, jobs: Any, row_step: int, column_step: int
) -> None:
    square = stack_floats(_SQUARE)
    for job in range(len(jobs) * part // parts, len(jobs) * (part + 1) // parts):
        source, target, rows = jobs[job, 0], jobs[job, 1], jobs[job, 2]
        columns, width, pitch = jobs[job, 3], jobs[job, 4], jobs[job, 5]
        if column_step == 1:
            if columns == pitch == row_step:
                columns = width = rows * columns
                rows = 1
            whole = columns // W * W
            for r in range(rows):
                i, o = source + r * row_step, target + r * pitch
                for c in range(0, whole, W):
                    store(dst, o + c, load(src, i + c))
                for c in range(whole, width, W):
                    store_n(dst, o + c, width - c, load_n(src, i + c, columns - c, 0.0))
            continue
        if width <= _FEW and width == columns:  # overlapping masked stores would wait on each other
            for c in range(columns):
                i, o = np.uintp(source + c * column_step), np.uintp(target + c)
                for r in range(rows):
                    dst[o + np.uintp(r * pitch)] = src[i + np.uintp(r)]
            continue
        for r in range(0, rows, W):
            for c in range(0, width, W):
                i, o = source + r + c * column_step, target + r * pitch + c
                if r + W <= rows and c + W <= columns:
                    transpose(src, i, column_step, dst, o, pitch)
                    continue
                for k in range(W):
                    count = rows - r if c + k < columns else 0
                    store(square, k * W, load_n(src, i + k * column_step, count, 0.0))
                transpose(square, 0, W, square, 0, W)
                for k in range(min(W, rows - r)):
                    store_n(dst, o + k * pitch, width - c, load(square, k * W))


class Copy:
    """Copies matrices whose rows or whose columns are contiguous.

    A job is (source, target, rows, columns, width, pitch): the target's rows lie `pitch` apart, and
    are filled up with zeros to `width`.
    """

    def __init__(self, jobs: Offsets, row_step: int, column_step: int) -> None:
        assert 1 in (row_step, column_step)
        self._tables = jobs, row_step, column_step
        source, target, rows, columns, width, pitch = jobs.T
        last = source + (rows - 1) * row_step + (columns - 1) * column_step
        self._reads = int(source.min()), int(last.max()) + 1
        self._writes = int(target.min()), int((target + (rows - 1) * pitch + width).max())
        self._work = 4 * int((rows * width).sum())

    def bind(self, src: Any, dst: Any) -> Launch:
        check_reach(src, self._reads)
        check_reach(dst, self._writes)
        return Launch(_copy, self._work, (src, dst, *self._tables))


@lru_cache(maxsize=512)
def copy_between(source: Grid, target: Grid) -> Copy:
    """Moves every element, and zeroes the spare lanes of a blocked target."""
    channels, *sizes = source.shape[1:]
    line = sizes.pop()
    # Axes without margins are one long line.
    while sizes and source.margins[len(sizes) + 2] == target.margins[len(sizes) + 2] == (0, 0):
        line *= sizes.pop()
    firsts = np.arange(0, channels, W)
    starts = [
        outer_sum([grid.items(), grid.channel(firsts), grid.places(map(np.arange, sizes))])
        for grid in (source, target)
    ]
    counts = np.minimum(channels - firsts, W)
    counts = np.tile(np.repeat(counts, math.prod(sizes)), source.shape[0])
    channel_step = source.steps[1] if source.lanes == 1 else 1
    if target.lanes == 1:
        return Copy(table(*starts, counts, line, line, target.steps[1]), channel_step, source.lanes)
    width = W if target.lanes == W else counts
    return Copy(table(*starts, line, counts, width, target.lanes), source.lanes, channel_step)


@kernel
def _fill(part: int, parts: int, out: Any, planes: Any, gaps: Any, value: float) -> None:
    values = splat(value)
    for plane in range(len(planes) * part // parts, len(planes) * (part + 1) // parts):
        for gap in range(len(gaps)):
            end = planes[plane] + gaps[gap, 1]
            for i in range(planes[plane] + gaps[gap, 0], end, W):
                store_n(out, i, end - i, values)


@lru_cache(maxsize=512)
def _gaps(grid: Grid) -> tuple[Offsets, Offsets]:
    """Where each block of channels starts, and the stretches of it that hold no element."""
    channels, *sizes = grid.shape[1:]
    corner = int(grid.places([lower] for lower, _ in grid.margins[2:])[0])
    lines = corner + grid.places(map(np.arange, sizes[:-1]))
    gaps = table(np.r_[0, lines + sizes[-1] * grid.lanes], np.r_[lines, grid.steps[1]])
    blocks = grid.channel(np.arange(0, channels, grid.lanes))
    return outer_sum([grid.items() - corner, blocks]), gaps[gaps[:, 0] < gaps[:, 1]]


def fill_margins(grid: Grid, out: Any, value: float) -> Launch:
    """Writes the margins around the grid's own images; other channels may be someone else's."""
    check_reach(out, (0, math.prod(grid.extents)))
    return Launch(_fill, 0, (out, *_gaps(grid), float(value)))
