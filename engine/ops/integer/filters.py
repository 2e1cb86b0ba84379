"""Integer weights, packed for the kernel, and the exact sums of their products with codes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.integer_gemm import QUAD
from opscope.engine.kernels.integer_windows import (
    SLACK,
    Rounding,
    convolve,
    lay_out,
    pack_panels,
)
from opscope.engine.kernels.simd import W
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.convolution.window import Axis
from opscope.engine.ops.core.checks import check_fits
from opscope.engine.ops.core.context import Context


class Sweep(NamedTuple):
    """How a window moves over the rows and the columns. `spread` spaces the input's pixels out."""

    rows: Axis
    columns: Axis
    spread: tuple[int, ...] = (1, 1)

    @classmethod
    def over_rows(cls, count: int) -> Sweep:
        """That of a matrix product, whose input is (1, count, 1, channels)."""
        return cls(Axis(count, count, 1, 1, 1, 0, 0), Axis(1, 1, 1, 1, 1, 0, 0))

    @property
    def extents(self) -> list[int]:
        """The size of the input with its padding."""
        return [
            max(
                a.lower + (a.size - 1) * gap + 1,
                (a.output - 1) * a.stride + (a.kernel - 1) * a.dilation + 1,
            )
            for a, gap in zip(self[:2], self.spread, strict=True)
        ]


class Ending(NamedTuple):
    """What the kernel does with its sums."""

    table: Array
    limits: tuple[int, int, int] = (0, 0, 0)
    rounding: Rounding = Rounding.NONE


class Filters:
    """Weights less their zero points, of (outputs, height, width, inputs) or a depthwise layer.

    The kernel takes int8, so wider weights are split into parts that each meet the same pixels.
    """

    def __init__(self, weights: Array, depthwise: bool = False, dilated: bool = False) -> None:
        self.outputs = weights.shape[3 * depthwise]
        self.totals = weights.sum((0, 1, 2) if depthwise else (1, 2, 3), np.int64)
        parts = [weights.clip(-128, 127)]
        while (weights := weights - parts[-1]).any():
            parts.append(weights.clip(-128, 127))
        stacked, self._parts = np.stack(parts, 1).astype(np.int8), len(parts)
        # Unless it is dilated, a row of the window is one run of bytes.
        self._by_rows = not (depthwise or dilated)
        if depthwise:
            taps = stacked.reshape(-1, self.outputs).view(np.uint8).astype(np.int32)
            self._quads, self._packed = 0, readable(np.pad(taps, ((0, 0), (0, -self.outputs % W))))
            return
        runs = stacked.reshape(self.outputs, -1, math.prod(stacked.shape[4 - self._by_rows :]))
        runs = np.pad(runs, ((0, 0), (0, 0), (0, -runs.shape[2] % QUAD)))
        self._quads, self._packed = runs.shape[2] // QUAD, pack_panels(runs.reshape(len(runs), -1))

    def ending(self, offset: int, bias: Any = 0, *settings: Any) -> Array:
        """The kernel's table. `offset` is the byte that stands for zero."""
        table = np.zeros((4, self.outputs + -self.outputs % W), np.int32)
        for row, values in zip(table, (bias - offset * self.totals, *settings), strict=False):
            row[: self.outputs] = np.asarray(values).astype(np.int32)
        return table

    def apply(
        self, ctx: Context, x: Array, zero_point: int, sweep: Sweep, ending: Ending, out: Array
    ) -> None:
        """x is images of int8 or uint8, and `out` has the outputs as its last axis."""
        shape = (len(x), *sweep.extents, x.shape[3])
        check_fits(shape, np.uint8, "its padded input")
        source = ctx.empty((math.prod(shape) + SLACK,), np.uint8)
        channels, line = shape[3], shape[2] * shape[3]
        first, (down, across) = (
            sweep.rows.lower * line + sweep.columns.lower * channels,
            sweep.spread,
        )
        where = first, shape[1] * line, down * line, channels, across * channels
        fill = -1 if x.shape == shape else unsigned(zero_point, x.dtype)
        count = 1 if fill < 0 and across == 1 else x.shape[1]  # one long row is copied faster
        given = readable(x).view(np.uint8).reshape(len(x), count, -1)
        ctx.launch(Launch(lay_out, 0, (given, unsigned(0, x.dtype), fill, where, source)))
        pixels, taps = _offsets(shape, sweep, self._by_rows, self._parts)
        rows = out.reshape(len(pixels), self.outputs).view(np.uint8)
        arrays = readable(source[:]), pixels, taps, self._packed
        arguments = (*arrays, self._quads, *ending[:2], int(ending.rounding), rows)
        ctx.launch(Launch(convolve, len(pixels) * self._packed.size, arguments))

    def sums(self, ctx: Context, x: Array, zero_point: int, sweep: Sweep) -> Array:
        """Exact, for codes of 8 or 16 bits, with a row for each pixel of the result."""
        if x.itemsize > 1:
            high = self.sums(ctx, (x >> 8).astype(np.int8), zero_point >> 8, sweep)
            return (high << 8) + self.sums(ctx, x.astype(np.uint8), zero_point & 255, sweep)
        out = np.empty((len(x) * sweep.rows.output * sweep.columns.output, self.outputs), np.int32)
        ending = Ending(self.ending(unsigned(zero_point, x.dtype)))
        self.apply(ctx, x, zero_point, sweep, ending, out)
        return out.astype(np.int64)


def unsigned(code: int, dtype: Any) -> int:
    """The byte that the kernel sees for a code."""
    return int(code + 128 * (dtype == np.int8) & 255)


@lru_cache(maxsize=256)
def _offsets(shape: Sequence[int], sweep: Sweep, by_rows: bool, parts: int) -> tuple[Array, Array]:
    batch, height, width, channels = shape
    rows, columns, _ = sweep

    def grid(*axes: tuple[int, int]) -> Array:
        return readable(sum(np.ix_(*(np.arange(n, dtype=np.int64) * by for n, by in axes))))  # type: ignore[arg-type]

    line = width * channels
    pixels = grid(
        (batch, height * line),
        (rows.output, rows.stride * line),
        (columns.output, columns.stride * channels),
    )
    across = (1 if by_rows else columns.kernel, columns.dilation * channels)
    return pixels, grid((parts, 0), (rows.kernel, rows.dilation * line), across)
