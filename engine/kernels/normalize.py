"""Sums, softmax and normalisations of flat float32 arrays, seen as (outer, n, inner)."""

from __future__ import annotations

import math
from typing import Any

from numba import prange

from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import (
    W,
    fma,
    load,
    load_n,
    max_lanes,
    splat,
    store,
    store_n,
    sum_lanes,
    vector_function,
    vmax,
)
from opscope.engine.kernels.vector_math import vexp

_RUN = 128  # terms added up apart from the total, which keeps the rounding of long sums small


@vector_function
def _some(x: Any, i: int, count: int, fill: Any) -> Any:
    return load(x, i) if count >= W else load_n(x, i, count, fill)


@vector_function
def _row_sum(x: Any, start: int, n: int, squares: bool, centre: Any) -> Any:
    """In every lane, the sum of n values or of their squared distances from `centre`."""
    total, end = splat(0.0), start + n
    for first in range(start, end, _RUN * W):
        run = splat(0.0)
        for i in range(first, min(first + _RUN * W, end), W):
            v = _some(x, i, end - i, centre) - centre
            run = fma(v, v, run) if squares else run + v
        total += run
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
                    v = _some(x, row * inner + column, count, 0.0) - centre
                    run = fma(v, v, run) if squares else run + v
                total += run
            store_n(out, at, count, total)


@kernel(parallel=True)
def sums_parallel(parts: int, x: Any, centres: Any, out: Any, n: int, inner: int) -> None:
    for part in prange(parts):
        sums(part, parts, x, centres, out, n, inner)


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


@kernel(parallel=True)
def rescale_parallel(parts: int, x: Any, terms: Any, out: Any, n: int, inner: int) -> None:
    for part in prange(parts):
        rescale(part, parts, x, terms, out, n, inner)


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
    """Rows as long as `scale`; `shift` may be empty. `moments` takes each mean and variance."""
    n = scale.size
    rows = out.size // n
    for row in range(rows * part // parts, rows * (part + 1) // parts):
        start, mean = row * n, splat(0.0)
        if centred:
            mean = _row_sum(x, start, n, False, mean) / n
        store_n(moments, row, 1, mean)
        store_n(moments, rows + row, 1, _row_sum(x, start, n, True, mean) / n)
        factor = splat(1 / math.sqrt(moments[rows + row] + epsilon))
        for i in range(0, n, W):
            v = (_some(x, start + i, n - i, 0.0) - mean) * factor * _some(scale, i, n - i, 0.0)
            store_n(out, start + i, n - i, v + _some(shift, i, n - i, 0.0) if shift.size else v)


@kernel(parallel=True)
def normalize_rows_parallel(
    parts: int,
    x: Any,
    scale: Any,
    shift: Any,
    out: Any,
    moments: Any,
    epsilon: float,
    centred: bool,
) -> None:
    for part in prange(parts):
        normalize_rows(part, parts, x, scale, shift, out, moments, epsilon, centred)


@kernel
def softmax(part: int, parts: int, x: Any, out: Any, n: int, inner: int) -> None:
    """Along n. The lanes of a vector lie along n if inner is 1, and along inner otherwise."""
    along = inner == 1
    columns, step = (inner + W - 1) // W, W if along else inner
    lines = out.size // (n * inner) * columns
    for line in range(lines * part // parts, lines * (part + 1) // parts):
        o, column = (line, 0) if along else divmod(line, columns)
        start, end = o * n * inner + column * W, (o + 1) * n * inner
        width = W if along else min(W, inner - column * W)
        peak, total = splat(-math.inf), splat(0.0)
        for i in range(start, end, step):
            peak = vmax(peak, _some(x, i, min(width, end - i), -math.inf))
        if along:
            peak = max_lanes(peak)
        for i in range(start, end, step):
            v = vexp(_some(x, i, min(width, end - i), -math.inf) - peak)
            store_n(out, i, min(width, end - i), v)
            total += v
        factor = 1.0 / (sum_lanes(total) if along else total)
        for i in range(start, end, step):
            if min(width, end - i) == W:
                store(out, i, load(out, i) * factor)
            else:
                count = min(width, end - i)
                store_n(out, i, count, load_n(out, i, count, 0.0) * factor)


@kernel(parallel=True)
def softmax_parallel(parts: int, x: Any, out: Any, n: int, inner: int) -> None:
    for part in prange(parts):
        softmax(part, parts, x, out, n, inner)
