"""One kernel for matrix products and every dense convolution.

    out[rows[m].out, n] = finish(sum over runs, and k within each, of a[rows[m].a + k] * w[., n])

Kernel size, stride, dilation, format and margins are all in the tables of offsets, so a new shape
compiles nothing.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from opscope.engine.kernels.arrays import check_reach
from opscope.engine.kernels.copying import Copy
from opscope.engine.kernels.finish import NOTHING, Finish, apply_curve, per_channel
from opscope.engine.kernels.grid import Offsets, table
from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import NR_MAX, W, splat, stack_floats, store
from opscope.engine.kernels.threads import Launch
from opscope.engine.kernels.tile import (
    BIASES,
    FINISH_SIZE,
    HIGH,
    LOW,
    MR,
    SCALES,
    STARTS,
    multiply_rows,
)

_BLOCK_ROWS = 16 * MR  # rows in a task when there are more rows than columns
_MOST_ROWS = 42 * MR
_PASS_DEPTH = 384  # steps of the sum in one pass over a task's rows
_SUMS_SIZE = (_MOST_ROWS + MR) * NR_MAX * W


@kernel(_nrt=False)
def multiply(
    part: int, parts: int, a: Any, w: Any, residual: Any, out: Any,
    scale: Any, bias: Any, after: Any, settings: Any,
    rows: Any, runs: Any, passes: Any, panels: Any, items: Any, sizes: Any,
) -> None:  # fmt: skip
    sums, finish = stack_floats(_SUMS_SIZE), stack_floats(FINISH_SIZE)
    store(finish, LOW, splat(settings[0]))
    store(finish, HIGH, splat(settings[1]))
    columns, out_step, residual_step, blocked = sizes[0], sizes[1], sizes[2], sizes[3] != 0
    arrays, count, depth = (a, w, residual, out, rows, runs), len(rows), passes[-1, 1]
    top = 0
    if sizes[4]:
        top = count * part // parts
        count, part, parts = count * (part + 1) // parts - top, 0, 1
    rows_outermost = count > columns  # the larger operand is then read once
    blocks = -(-count // (_BLOCK_ROWS if rows_outermost else _MOST_ROWS))
    if len(items) % parts and (rows_outermost or len(panels) < 8 * parts and len(panels) % parts):
        blocks = -(-blocks // parts) * parts
    tiles, per_item = -(-count // MR), blocks * len(panels)
    tasks = len(items) * per_item
    for task in range(tasks * part // parts, tasks * (part + 1) // parts):
        item, within = task // per_item, task % per_item
        if rows_outermost:
            block, panel = within // len(panels), within % len(panels)
        else:
            block, panel = within % blocks, within // blocks
        first = top + tiles * block // blocks * MR
        last = top + min(tiles * (block + 1) // blocks * MR, count)
        column, vectors = panels[panel, 0], panels[panel, 1]
        width, channel = vectors * W, items[item, 4] + column
        for c in range(0, width, W):
            lanes = columns - column - c
            store(finish, SCALES + c, per_channel(scale, channel + c, lanes, 1.0))
            early = lanes if settings[5] and not scale.size else 0
            store(finish, STARTS + c, per_channel(bias, channel + c, early, 0.0))
            store(finish, BIASES + c, per_channel(bias, channel + c, lanes - early, 0.0))
        lanes = columns - column - width + W
        out_at = items[item, 2] + column // W * out_step
        ending = (
            out_at,
            out_step,
            items[item, 3] + column // W * residual_step,
            residual_step,
            lanes,
        )
        ragged = lanes < W and not blocked
        ahead_step = -(-width * MR // max(last - first, MR))  # the next pass, spread over this one
        for p in range(len(passes) - 1):
            w_at = items[item, 1] + column * depth + passes[p, 1] * width
            steps = passes[p + 1, 1] - passes[p, 1]
            where = (first, last, vectors, items[item, 0], top + count - 1)
            reach = (passes[p, 0], passes[p + 1, 0], w_at, steps, ahead_step)
            flags = (p == 0, p + 2 == len(passes), residual.size > 0, ragged)
            multiply_rows(arrays, sums, finish, where, reach, ending, flags)
        if after.size:
            for c in range(vectors):
                lanes = columns - column - c * W
                apply_curve(
                    out, out_at + c * out_step, rows, first, last, channel + c * W, lanes,
                    W if blocked else lanes, after, settings,
                )  # fmt: skip


def padded_columns(columns: int) -> int:
    return columns + -columns % W


@lru_cache(maxsize=512)
def _panels(columns: int) -> Offsets:
    """(first column, vectors) of each panel. They are as wide, and as even, as can be."""
    vectors = -(-columns // W)
    count = -(-vectors // NR_MAX)
    edges = np.arange(count + 1) * vectors // count
    return table(edges[:-1] * W, np.diff(edges))


def packing(starts: Any, depth: int, columns: int, row_step: int, column_step: int) -> Copy:
    """Cuts the matrices at `starts` into panels of columns, each contiguous and zero-padded."""
    first, vectors = _panels(columns).T
    sources = np.add.outer(starts, first * column_step)
    targets = np.add.outer(np.arange(len(sources)) * padded_columns(columns), first) * depth
    width = vectors * W
    jobs = table(sources, targets, depth, np.minimum(width, columns - first), width, width)
    return Copy(jobs, row_step, column_step)


def _runs_and_passes(starts: Offsets, lengths: Offsets) -> tuple[Offsets, Offsets]:
    """Join runs that touch and cut them at passes. A pass is (first run, steps before it)."""
    runs: list[list[int]] = []
    passes, done, depth = [(0, 0)], 0, int(lengths.sum())
    per_pass = padded_columns(-(-depth // max(1, round(depth / _PASS_DEPTH))))
    for begin, length in zip(starts.tolist(), lengths.tolist(), strict=True):
        while length:
            if done and done % per_pass == 0:
                passes.append((len(runs), done))
            taken = min(length, per_pass - done % per_pass)
            if len(runs) > passes[-1][0] and runs[-1][1] == begin:
                runs[-1][1] += taken
            else:
                runs.append([begin, begin + taken])
            begin, length, done = begin + taken, length - taken, done + taken
    return np.array(runs, np.int64).reshape(-1, 2), np.array([*passes, (len(runs), done)], np.int64)


class Product:
    """The tables of one product, and how far they reach into each array.

    `rows` holds each row's offset in a, out and the residual. `items` repeats the whole product at
    further offsets in a, w, out and the residual, and from another channel on. `steps` lead from
    one vector of columns to the next in out and in the residual. `blocked` has spare lanes.
    With `own_rows`, a thread takes the same rows of every item, where it would take whole items.
    """

    def __init__(
        self,
        rows: Offsets,
        runs: tuple[Offsets, Offsets],
        columns: int,
        items: Offsets,
        steps: tuple[int, int] = (W, W),
        blocked: bool = False,
        own_rows: bool = False,
    ) -> None:
        spans, passes = _runs_and_passes(*runs)
        sizes = np.array([columns, *steps, blocked, own_rows], np.int64)
        self.tables = rows, spans, passes, _panels(columns), items, sizes
        depth, vectors = int(passes[-1, 1]), (columns - 1) // W
        tail = W if blocked else columns - vectors * W

        def reach(row: int, item: int, low: int, high: int) -> tuple[int, int]:
            within, across = rows[:, row], items[:, item]
            return int(within.min() + across.min() + low), int(within.max() + across.max() + high)

        self._a = reach(0, 0, spans.min(), spans.max()) if depth else (0, 0)
        self._w = int(items[:, 1].min()), int(items[:, 1].max()) + depth * padded_columns(columns)
        self._out = reach(1, 2, 0, vectors * steps[0] + tail)
        self._residual = reach(2, 3, 0, vectors * steps[1] + tail)
        self._channels = int(items[:, 4].max()) + columns
        # Few rows are bound by reading the weights, which threads speed up as well.
        self._work = len(items) * max(len(rows), MR) * (depth + 4) * padded_columns(columns) // 4

    def bind(self, a: Any, w: Any, out: Any, finish: Finish, residual: Any = NOTHING) -> Launch:
        check_reach(a, self._a)
        check_reach(w, self._w)
        check_reach(out, self._out)
        if residual is not NOTHING:
            check_reach(residual, self._residual)
        finish.check(self._channels)
        args = (a, w, residual, out, *finish, *self.tables)
        return Launch(multiply, self._work, args)
