"""The transforms of Winograd's F(2, 3) and F(4, 3), around one product for each position.

A row of `tiles` is (offset in x, offset in out, offset in the residual, y, x) for one tile of the
output. `sizes` is (tile, channels, height, width) followed by steps: from block to block and from
line to line. The transformed tiles lie as (tile, position, padded channels).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.kernels.finish import apply_curve, clip, per_channel
from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import (
    W,
    fma,
    keep_lanes,
    load,
    prefetch,
    splat,
    stack_floats,
    store,
    store_n,
    sum_lanes,
    vector_function,
)

WEIGHT_TRANSFORMS = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
_LINE = 6 * W
_SQUARE = 6 * _LINE


@vector_function
def _spread(tile: int, src: Any, i: int, step: int, dst: Any, o: int, pitch: int) -> None:
    a, b = load(src, i), load(src, i + step)
    c, d = load(src, i + 2 * step), load(src, i + 3 * step)
    if tile == 2:
        store(dst, o, a - c)
        store(dst, o + pitch, b + c)
        store(dst, o + 2 * pitch, c - b)
        store(dst, o + 3 * pitch, b - d)
        return
    e, f = load(src, i + 4 * step), load(src, i + 5 * step)
    p, q, r, s = fma(c, -4.0, e), fma(b, -4.0, d), e - c, d - b
    store(dst, o, fma(a, 4.0, fma(c, -5.0, e)))
    store(dst, o + pitch, p + q)
    store(dst, o + 2 * pitch, p - q)
    store(dst, o + 3 * pitch, fma(s, 2.0, r))
    store(dst, o + 4 * pitch, fma(s, -2.0, r))
    store(dst, o + 5 * pitch, fma(b, 4.0, fma(d, -5.0, f)))


@vector_function
def _gather(tile: int, src: Any, i: int, step: int, dst: Any, o: int, pitch: int) -> None:
    a, b = load(src, i), load(src, i + step)
    c, d = load(src, i + 2 * step), load(src, i + 3 * step)
    if tile == 2:
        store(dst, o, a + b + c)
        store(dst, o + pitch, b - c - d)
        return
    e, f = load(src, i + 4 * step), load(src, i + 5 * step)
    p, q, r, s = b + c, b - c, d + e, d - e
    store(dst, o, a + p + r)
    store(dst, o + pitch, fma(s, 2.0, q))
    store(dst, o + 2 * pitch, fma(r, 4.0, p))
    store(dst, o + 3 * pitch, fma(s, 8.0, q) + f)


@kernel(_nrt=False)
def transform_input(part: int, parts: int, x: Any, spread: Any, tiles: Any, sizes: Any) -> None:
    """Here y and x are those of the tile's first input, and what lies outside reads as 0."""
    square, half = stack_floats(_SQUARE), stack_floats(_SQUARE)
    tile, height, width, block_step, line = sizes[0], sizes[2], sizes[3], sizes[4], sizes[5]
    span, blocks = tile + 2, -(-sizes[1] // W)
    pitch = blocks * W
    for t in range(len(tiles) * part // parts, len(tiles) * (part + 1) // parts):
        top, left = tiles[t, 3], tiles[t, 4]
        inside = top >= 0 and left >= 0 and top + span <= height and left + span <= width
        for block in range(blocks):
            at = tiles[t, 0] + block * block_step
            for i in range(span):  # the next tile's new columns
                for j in range(span, span + tile):
                    prefetch(x, at + i * line + j * W)
            for j in range(span):
                if inside:
                    _spread(tile, x, at + j * W, line, half, j * W, _LINE)
                    continue
                for i in range(span):
                    exists = 0 <= top + i < height and 0 <= left + j < width
                    store(square, i * W, load(x, at + i * line + j * W) if exists else splat(0.0))
                _spread(tile, square, 0, W, half, j * W, _LINE)
            for i in range(span):
                target = (t * span + i) * span * pitch + block * W
                _spread(tile, half, i * _LINE, W, spread, target, pitch)


@kernel(_nrt=False)
def transform_output(
    part: int, parts: int, sums: Any, residual: Any, out: Any, scale: Any, bias: Any, after: Any,
    settings: Any, tiles: Any, pixels: Any, sizes: Any, probes: Any,
) -> None:  # fmt: skip
    """`pixels[:, 1]` are offsets along a line. A non-finite sum puts NaN in `probes[part]`."""
    half, line = stack_floats(_SQUARE), stack_floats(_LINE)
    tile, channels, height, width = sizes[0], sizes[1], sizes[2], sizes[3]
    span, blocks = tile + 2, -(-channels // W)
    pitch, low, high, probe = blocks * W, splat(settings[0]), splat(settings[1]), splat(0.0)
    for t in range(len(tiles) * part // parts, len(tiles) * (part + 1) // parts):
        lines, count = min(tile, height - tiles[t, 3]), min(tile, width - tiles[t, 4])
        for block in range(blocks):
            channel, lanes = block * W, channels - block * W
            factor = per_channel(scale, channel, lanes, 1.0)
            shift = per_channel(bias, channel, lanes, 0.0)
            for j in range(span):
                source = (t * span * span + j) * pitch + channel
                _gather(tile, sums, source, span * pitch, half, j * W, _LINE)
            for i in range(lines):
                _gather(tile, half, i * _LINE, W, line, 0, W)
                at = tiles[t, 1] + block * sizes[4] + i * sizes[5]
                added = tiles[t, 2] + block * sizes[6] + i * sizes[7]
                seen = splat(0.0)
                for j in range(count):
                    prefetch(out, at + (j + tile) * W)
                    value = load(line, j * W)
                    seen += value
                    value = fma(value, factor, shift)
                    if residual.size:
                        value += load(residual, added + j * W)
                    store(out, at + j * W, keep_lanes(clip(value, low, high), lanes))
                probe = fma(seen, 0.0, probe)
                if after.size:
                    apply_curve(out, at, pixels, 0, count, channel, lanes, W, after, settings)
    store_n(probes, part, 1, sum_lanes(probe) + probes[part])
