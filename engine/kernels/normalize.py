"""Sums, softmax and normalisations of flat float32 arrays, seen as (outer, n, inner)."""

from __future__ import annotations

import math
from typing import Any

from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import (
    W,
    fma,
    if_less,
    load,
    load_n,
    max_lanes,
    splat,
    store,
    store_n,
    sum_lanes,
    vector_function,
)
from opscope.engine.kernels.vector_math import vexp_negative

_RUN = 128  # terms added up apart from the total, which keeps the rounding of long sums small


@vector_function
def _some(x: Any, i: int, count: int, fill: Any) -> Any:
    return load(x, i) if count >= W else load_n(x, i, count, fill)


@vector_function
def _add(total: Any, distance: Any, squares: bool) -> Any:
    return fma(distance, distance, total) if squares else total + distance


@vector_function
def _row_sum(x: Any, start: int, n: int, squares: bool, centre: Any) -> Any:
    """In every lane, the sum of n values or of their squared distances from `centre`."""
    total, pairs_end, end = splat(0.0), start + n // (2 * W) * (2 * W), start + n
    for first in range(start, pairs_end, _RUN * W):
        even, odd = splat(0.0), splat(0.0)  # two chains, so that neither waits for its last sum
        for i in range(first, min(first + _RUN * W, pairs_end), 2 * W):
            even = _add(even, load(x, i) - centre, squares)
            odd = _add(odd, load(x, i + W) - centre, squares)
        total += even + odd
    for i in range(pairs_end, end, W):
        total = _add(total, load_n(x, i, end - i, centre) - centre, squares)
    return sum_lanes(total)


@kernel
def sums(part: int, parts: int, x: Any, centres: Any, out: Any, n: int, inner: int) -> None:
    """Sums over n. Given a centre for each result, sums of squared distances from it."""
    outer, squares = out.size // inner, centres.size > 0
    for o in range(outer * part // parts, outer * (part + 1) // parts):
        if inner == 1:
            centre = splat(centres[o]) if squares else splat(0.0)
            store_n(out, o, 1, _row_sum(x, o * n, n, squares, centre))
            continue
        for column in range(0, inner, W):
            at, count, total = o * inner + column, inner - column, splat(0.0)
            centre = _some(centres, at, count, 0.0) if squares else splat(0.0)
            for first in range(o * n, (o + 1) * n, _RUN):
                run = splat(0.0)
                for row in range(first, min(first + _RUN, (o + 1) * n)):
                    run = _add(run, _some(x, row * inner + column, count, 0.0) - centre, squares)
                total += run
            store_n(out, at, count, total)


@kernel
def rescale(part: int, parts: int, x: Any, terms: Any, out: Any, n: int, inner: int) -> None:
    """(x - centre) * scale + shift, where inner is 1 or W.

    `terms` holds all centres, then all scales, then all shifts: `inner` of each for an outer
    index, starting again when they run out.
    """
    count, length = terms.size // 3, n * inner
    outer = out.size // length
    for o in range(outer * part // parts, outer * (part + 1) // parts):
        t = o * inner % count
        if inner == 1:
            centre, scale = splat(terms[t]), splat(terms[t + count])
            shift = splat(terms[t + 2 * count])
        else:
            centre, scale = load(terms, t), load(terms, t + count)
            shift = load(terms, t + 2 * count)
        end = (o + 1) * length
        for i in range(o * length, end, W):
            store_n(out, i, end - i, fma(_some(x, i, end - i, 0.0) - centre, scale, shift))


@kernel
def normalize_rows(
    part: int,
    parts: int,
    x: Any,
    scale: Any,
    shift: Any,
    out: Any,
    moments: Any,
    epsilon: float,
    centred: bool,
) -> None:
    """Rows as long as `scale` and `shift`. `moments` takes each mean and variance."""
    n, whole, rest = scale.size, scale.size // W * W, scale.size % W
    rows = out.size // n
    for row in range(rows * part // parts, rows * (part + 1) // parts):
        start, mean = row * n, splat(0.0)
        if centred:
            mean = _row_sum(x, start, n, False, mean) / n
        store_n(moments, row, 1, mean)
        store_n(moments, rows + row, 1, _row_sum(x, start, n, True, mean) / n)
        factor = splat(1 / math.sqrt(moments[rows + row] + epsilon))
        for i in range(0, whole, W):
            v = (load(x, start + i) - mean) * factor
            store(out, start + i, fma(v, load(scale, i), load(shift, i)))
        if rest:
            v = (load_n(x, start + whole, rest, 0.0) - mean) * factor
            v = fma(v, load_n(scale, whole, rest, 0.0), load_n(shift, whole, rest, 0.0))
            store_n(out, start + whole, rest, v)


@vector_function
def _larger(a: Any, b: Any) -> Any:
    """It may drop a NaN, which reaches the softmax's total anyway."""
    return if_less(a, b, b, a)


@vector_function
def softmax_row(x: Any, out: Any, start: int, n: int) -> None:
    rest = (n - 1) % W + 1  # the last vector stays in a register
    end = start + n - rest
    peak = last = load_n(x, end, rest, -math.inf)
    for i in range(start, end, W):
        peak = _larger(peak, load(x, i))
    peak = max_lanes(peak)
    total = last = vexp_negative(last - peak)
    for i in range(start, end, W):
        power = vexp_negative(load(x, i) - peak)
        store(out, i, power)
        total += power
    factor = 1.0 / sum_lanes(total)
    for i in range(start, end, W):
        store(out, i, load(out, i) * factor)
    store_n(out, end, rest, last * factor)


@vector_function
def _softmax_columns(x: Any, out: Any, start: int, end: int, step: int, count: int) -> None:
    peak, total = splat(-math.inf), splat(0.0)
    for i in range(start, end, step):
        peak = _larger(peak, _some(x, i, count, 0.0))
    for i in range(start, end, step):
        power = vexp_negative(_some(x, i, count, 0.0) - peak)
        store_n(out, i, count, power)
        total += power
    factor = 1.0 / total
    for i in range(start, end, step):
        store_n(out, i, count, load_n(out, i, count, 0.0) * factor)


@kernel
def softmax(part: int, parts: int, x: Any, out: Any, n: int, inner: int) -> None:
    """Along n."""
    columns = (inner + W - 1) // W
    lines = out.size // (n * inner) * columns
    for line in range(lines * part // parts, lines * (part + 1) // parts):
        if inner == 1:
            softmax_row(x, out, line * n, n)
        else:
            outer, column = divmod(line, columns)
            start, end = outer * n * inner + column * W, (outer + 1) * n * inner
            _softmax_columns(x, out, start, end, inner, inner - column * W)
