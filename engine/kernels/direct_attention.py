"""Attention for a few queries, such as a decoder's one new token, with nothing packed first."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.normalize import softmax_row
from opscope.engine.kernels.simd import W, fma, load, load_n, splat, store_n, sum_lanes

# The rows of `plan`. All but the first hold the steps between items, heads and positions.
SIZES, QUERIES, KEYS, VALUES, MASK, OUT = range(6)


@kernel
def attend(
    part: int, parts: int, q: Any, k: Any, v: Any, mask: Any, out: Any, scores: Any, plan: Any,
    scale: float,
) -> None:  # fmt: skip
    """`plan[SIZES]` is (batch, heads, queries, keys, key size, value size, heads per key head).

    `scores` has room for one row for each head of each item. An empty `mask` adds nothing.
    """
    sizes = plan[SIZES]
    heads, rows, keys, depth, width, group = (
        sizes[1],
        sizes[2],
        sizes[3],
        sizes[4],
        sizes[5],
        sizes[6],
    )
    count, whole, factor = sizes[0] * heads, depth // W * W, np.float32(scale)
    for index in range(count * part // parts, count * (part + 1) // parts):
        item, head = divmod(index, heads)
        first_key = item * plan[KEYS, 0] + head // group * plan[KEYS, 1]
        first_value = item * plan[VALUES, 0] + head // group * plan[VALUES, 1]
        key_step, value_step, own = plan[KEYS, 2], plan[VALUES, 2], index * keys
        for row in range(rows):
            query = item * plan[QUERIES, 0] + head * plan[QUERIES, 1] + row * plan[QUERIES, 2]
            for t in range(keys):
                key, total = first_key + t * key_step, splat(0.0)
                for d in range(0, whole, W):
                    total = fma(load(q, query + d), load(k, key + d), total)
                if whole < depth:
                    left = load_n(q, query + whole, depth - whole, 0.0)
                    total = fma(left, load_n(k, key + whole, depth - whole, 0.0), total)
                store_n(scores, own + t, 1, sum_lanes(total) * factor)
            if mask.size:
                added = item * plan[MASK, 0] + head * plan[MASK, 1] + row * plan[MASK, 2]
                for t in range(keys):
                    scores[own + t] += mask[added + t]
            softmax_row(scores, scores, own, keys)
            result = item * plan[OUT, 0] + head * plan[OUT, 1] + row * plan[OUT, 2]
            for d in range(0, width, 2 * W):
                low, high = splat(0.0), splat(0.0)
                for t in range(keys):
                    at, share = first_value + t * value_step + d, splat(scores[own + t])
                    low = fma(share, load_n(v, at, width - d, 0.0), low)
                    high = fma(share, load_n(v, at + W, width - d - W, 0.0), high)
                store_n(out, result + d, width - d, low)
                store_n(out, result + d + W, width - d - W, high)
