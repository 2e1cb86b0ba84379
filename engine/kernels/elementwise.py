"""Elementwise float32 kernels on flat arrays.

The function is a run-time code: its branch is always predicted, and one compile serves them all.
"""

from __future__ import annotations

import math
from typing import Any

from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import (
    W,
    copysign,
    fma,
    if_less,
    load,
    load_n,
    power_of_two_below,
    prefetch_near,
    splat,
    store,
    store_n,
    vector_function,
    vmax,
)
from opscope.engine.kernels.vector_math import verf, vexp, vexp_negative, vgelu, vtanh

RELU, CLAMP, LEAKY_RELU, HARD_SIGMOID, HARD_SWISH = range(5)
SIGMOID, SWISH, TANH, GELU_TANH, ERF, GELU, ELU, SELU, EXP, CUBE = range(5, 15)
ROUND_TO_HALF, ROUND_TO_BYTE = range(15, 17)
ADD, SUB, MUL, DIV, MAX, MIN, PRELU = range(7)

_ROOT_2_BY_PI = math.sqrt(2 / math.pi)
_WHOLE = 1.5 * 2**23  # from here on, a float32 holds only whole numbers
_AHEAD = 512  # floats; the processor's own prefetching stops at each page


@vector_function
def _clamp(x: Any, low: Any, high: Any) -> Any:
    x = if_less(x, low, low, x)
    return if_less(high, x, high, x)


@vector_function
def _sigmoid(x: Any) -> Any:
    small = vexp_negative(
        copysign(x, -1.0)
    )  # never overflows, so tiny results keep their precision
    return if_less(x, 0.0, small, 1.0) / (1.0 + small)


@vector_function
def _round_to_half(x: Any) -> Any:
    """Adding a larger number drops just the bits that float16 lacks, with ties to even."""
    size = copysign(x, 1.0)
    larger = power_of_two_below(if_less(size, 2.0**-14, 2.0**-14, size)) * 2.0**13
    return copysign(if_less(size, 65520.0, (size + larger) - larger, size * math.inf), x)


@vector_function
def _round_to_byte(x: Any, scale: Any, lowest: Any) -> Any:
    """NaN takes the lowest level."""
    steps, highest = x / scale, lowest + 255.0
    steps = if_less(lowest, steps, if_less(steps, highest, steps, highest), lowest)
    return ((steps + _WHOLE) - _WHOLE) * scale


@vector_function
def activate(code: int, x: Any, alpha: Any, beta: Any) -> Any:
    if code == ROUND_TO_HALF:
        return _round_to_half(x)
    if code == ROUND_TO_BYTE:
        return _round_to_byte(x, alpha, beta)
    if code == RELU:
        return if_less(x, 0.0, 0.0, x)
    if code == CLAMP:
        return _clamp(x, alpha, beta)
    if code == LEAKY_RELU:
        return if_less(x, 0.0, x * alpha, x)
    if code == HARD_SIGMOID:
        return _clamp(fma(x, alpha, beta), 0.0, 1.0)
    if code == HARD_SWISH:
        return x * _clamp(fma(x, 1 / 6, 0.5), 0.0, 1.0)
    if code == SIGMOID:
        return _sigmoid(x)
    if code == SWISH:
        return x * _sigmoid(x * alpha)
    if code == TANH:
        return vtanh(x)
    if code == GELU_TANH:
        return x * _sigmoid(x * fma(x * x, 2 * _ROOT_2_BY_PI * 0.044715, 2 * _ROOT_2_BY_PI))
    if code == ERF:
        return verf(x)
    if code == GELU:
        return vgelu(x)
    if code in (ELU, SELU):
        t = vtanh(x * 0.5)  # exp(x) - 1 is 2t / (1 - t), which does not cancel near 0
        y = if_less(x, 0.0, alpha * (t + t) / (1.0 - t), x)
        return y * beta if code == SELU else y
    if code == EXP:
        return vexp(x)
    return x * x * x


@kernel
def unary(part: int, parts: int, code: int, x: Any, out: Any, alpha: float, beta: float) -> None:
    vectors = (out.size + W - 1) // W
    first, last = vectors * part // parts * W, min(vectors * (part + 1) // parts * W, out.size)
    a, b = splat(alpha), splat(beta)
    for i in range(first, last, W):
        prefetch_near(x, i + _AHEAD)
        prefetch_near(out, i + _AHEAD)
        v = load(x, i) if i + W <= last else load_n(x, i, last - i, 0.0)
        store_n(out, i, min(last - i, W), activate(code, v, a, b))


@vector_function
def _binary(code: int, a: Any, b: Any) -> Any:
    if code == ADD:
        return a + b
    if code == MUL:
        return a * b
    if code == SUB:
        return a - b
    if code == DIV:
        return a / b
    if code == MAX:
        return vmax(a, b)
    if code == MIN:
        return -1.0 * vmax(-1.0 * a, -1.0 * b)
    return if_less(a, 0.0, a * b, a)


@vector_function
def _binary_run(
    code: int, a: Any, i: int, a_step: int, b: Any, j: int, b_step: int, out: Any, o: int, n: int
) -> None:
    """`n` results from `o` on. A step is 1, or 0 for an operand that repeats one value."""
    whole = n // W * W
    if a_step and b_step:
        for k in range(0, whole, W):
            prefetch_near(a, i + k + _AHEAD)
            prefetch_near(b, j + k + _AHEAD)
            prefetch_near(out, o + k + _AHEAD)
            store(out, o + k, _binary(code, load(a, i + k), load(b, j + k)))
    elif a_step:
        same = splat(b[j])
        for k in range(0, whole, W):
            store(out, o + k, _binary(code, load(a, i + k), same))
    else:
        same = splat(a[i])
        for k in range(0, whole, W):
            store(out, o + k, _binary(code, same, load(b, j + k)))
    if whole < n:
        left = load_n(a, i + whole, n - whole, 1.0) if a_step else splat(a[i])
        right = load_n(b, j + whole, n - whole, 1.0) if b_step else splat(b[j])
        store_n(out, o + whole, n - whole, _binary(code, left, right))


@kernel
def binary(part: int, parts: int, code: int, a: Any, b: Any, out: Any, plan: Any) -> None:
    """`plan` has a row (size, a's stride, b's stride) for each of at least two axes of `out`.

    On the last axis each stride is 0 or 1, and not both are 0.
    """
    n, a_step, b_step = plan[-1, 0], plan[-1, 1], plan[-1, 2]
    rows, a_row, b_row = plan[-2, 0], plan[-2, 1], plan[-2, 2]
    total = out.size // n
    row, last = total * part // parts, total * (part + 1) // parts
    start, count = 0, n
    if total < parts:  # too few rows to go round, so each is shared
        row, last, start = 0, total, n * part // parts
        count = n * (part + 1) // parts - start
    while row < last and count:
        i, j, rest = start * a_step, start * b_step, row
        for axis in range(len(plan) - 2, -1, -1):
            rest, index = divmod(rest, plan[axis, 0])
            i += index * plan[axis, 1]
            j += index * plan[axis, 2]
        stop = min(last, (row // rows + 1) * rows)
        for o in range(row * n + start, stop * n, n):
            _binary_run(code, a, i, a_step, b, j, b_step, out, o, count)
            i += a_row
            j += b_row
        row = stop


@kernel
def erf_double(x: Any, out: Any) -> None:
    for i in range(out.size):
        out[i] = math.erf(x[i])
