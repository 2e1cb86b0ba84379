"""The step-by-step part of LSTM, GRU and RNN, in float32 or float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import W, load_n, store_n
from opscope.engine.kernels.vector_math import vexp, vtanh

RNN_CELL, LSTM_CELL, GRU_CELL = range(3)
# A kernel knows an activation by its position here.
ACTIVATIONS = (
    "sigmoid",
    "tanh",
    "relu",
    "affine",
    "leakyrelu",
    "thresholdedrelu",
    "scaledtanh",
    "hardsigmoid",
    "elu",
    "softsign",
    "softplus",
)
(_SIGMOID, _TANH, _RELU, _AFFINE, _LEAKY, _THRESHOLD, _SCALED, _HARD, _ELU, _SOFTSIGN) = range(10)


@kernel
def _activation(x: float, kind: int, alpha: float, beta: float) -> float:
    if kind == _SIGMOID:
        return 1 / (1 + math.exp(-x))
    if kind == _TANH:
        return math.tanh(x)
    if kind == _RELU:
        return 0.0 if x < 0 else x
    if kind == _AFFINE:
        return alpha * x + beta
    if kind == _LEAKY:
        return alpha * x if x < 0 else x
    if kind == _THRESHOLD:
        return 0.0 if x <= alpha else x
    if kind == _SCALED:
        return alpha * math.tanh(beta * x)
    if kind == _HARD:
        y = alpha * x + beta
        return 0.0 if y < 0 else 1.0 if y > 1 else y
    if kind == _ELU:
        return alpha * math.expm1(x) if x < 0 else x
    if kind == _SOFTSIGN:
        return x / (1 + abs(x))
    return (0.0 if x < 0 else x) + math.log1p(math.exp(-abs(x)))


@kernel
def _activate(x: Any, function: Any, clip: float) -> None:
    """In place. `function` holds the activation's number, alpha and beta."""
    kind, count = int(function[0]), len(x)
    if clip < np.inf:
        for i in range(count):
            x[i] = clip if x[i] > clip else -clip if x[i] < -clip else x[i]
    if isinstance(x[0], np.float32):  # noqa: SIM102  (numba must see this test alone to prune it)
        if kind <= _TANH:
            for i in range(0, count, W):
                v = load_n(x, i, count - i, 0.0)
                store_n(x, i, count - i, vtanh(v) if kind == _TANH else 1.0 / (1.0 + vexp(0.0 - v)))
            return
    for i in range(count):
        x[i] = _activation(np.float64(x[i]), kind, function[1], function[2])


@kernel
def _add_product(sums: Any, states: Any, weights: Any, first: int, last: int) -> None:
    """sums[:, first:last] += states @ weights[:, first:last], reading the weights only once."""
    batch, size = states.shape
    whole = size - size % 4
    for k in range(0, whole, 4):
        w0, w1 = weights[k, first:last], weights[k + 1, first:last]
        w2, w3 = weights[k + 2, first:last], weights[k + 3, first:last]
        for b in range(batch):
            s0, s1, s2, s3 = states[b, k], states[b, k + 1], states[b, k + 2], states[b, k + 3]
            row = sums[b, first:last]
            for j in range(len(row)):
                row[j] += (s0 * w0[j] + s1 * w1[j]) + (s2 * w2[j] + s3 * w3[j])
    for k in range(whole, size):
        for b in range(batch):
            for j in range(first, last):
                sums[b, j] += states[b, k] * weights[k, j]


@kernel
def _round_to_bytes(states: Any, rounded: Any) -> None:
    """What the states come to after dynamic quantisation to uint8 and back."""
    flat, out = states.reshape(-1), rounded.reshape(-1)
    low = high = 0.0
    for value in flat:
        low, high = min(low, value), max(high, value)
    scale = (high - low) / 255 if high > low else 1.0
    zero = np.rint(-low / scale)
    for i in range(len(flat)):
        out[i] = min(max(np.rint(flat[i] / scale), -zero), 255 - zero) * scale


@kernel
def _lstm_step(
    gates: Any, h: Any, c: Any, peepholes: Any, functions: Any, clip: float, coupled: bool
) -> None:
    size = len(h)
    entry, output = gates[:size], gates[size : 2 * size]
    forget, candidate = gates[2 * size : 3 * size], gates[3 * size :]
    if len(peepholes):
        for j in range(size):
            entry[j] += peepholes[j] * c[j]
            forget[j] += peepholes[2 * size + j] * c[j]
    _activate(entry, functions[0], clip)
    _activate(forget, functions[0], clip)
    _activate(candidate, functions[1], clip)
    if coupled:
        for j in range(size):
            forget[j] = 1 - entry[j]
    for j in range(size):
        h[j] = c[j] = forget[j] * c[j] + entry[j] * candidate[j]
    if len(peepholes):
        for j in range(size):
            output[j] += peepholes[size + j] * c[j]
    _activate(output, functions[0], clip)
    _activate(h, functions[2], np.inf)
    for j in range(size):
        h[j] *= output[j]


@kernel
def _gru_step(gates: Any, given: Any, h: Any, functions: Any, clip: float, linear: bool) -> None:
    size = len(h)
    update, reset, candidate = gates[:size], gates[size : 2 * size], gates[2 * size :]
    for j in range(size):
        recurrent = candidate[j] * reset[j] if linear else candidate[j]
        candidate[j] = given[2 * size + j] + recurrent
    _activate(candidate, functions[1], clip)
    for j in range(size):
        h[j] = (1 - update[j]) * candidate[j] + update[j] * h[j]


@kernel
def run_direction(
    part: int,
    parts: int,
    cell: int,
    inputs: Any,
    weights: Any,
    bias: Any,
    peepholes: Any,
    lengths: Any,
    functions: Any,
    clip: float,
    variant: bool,
    reverse: bool,
    quantised: bool,
    h: Any,
    c: Any,
    y: Any,
) -> None:
    """Advance `h` and `c` (batch, size) through `inputs` (steps, batch, gates * size).

    `inputs` is the input's share of the gates, and `weights` (size, gates * size) and `bias` the
    state's. `variant` couples an LSTM's input and forget gates, or applies a GRU's reset gate
    after its product. `y` (steps, batch, size) gets each step's `h`, up to each item's length.
    """
    steps, batch, width = inputs.shape
    size = h.shape[1]
    gates, scratch = np.empty((batch, width), h.dtype), np.zeros((batch, size), h.dtype)
    # A GRU's reset gate touches the state's share of its third gate only, so that is kept apart.
    summed = 2 * size if cell == GRU_CELL else width
    resets_first = cell == GRU_CELL and not variant
    start = np.intp(0)  # a literal would compile a second copy of the product
    for step in range(steps):
        for b in range(batch):
            t = lengths[b] - 1 - step if reverse and step < lengths[b] else step
            row, given = gates[b], inputs[t, b]
            for j in range(summed):
                row[j] = given[j] + bias[j]
            for j in range(summed, width):
                row[j] = bias[j]
        if quantised:
            _round_to_bytes(h, scratch)
        _add_product(
            gates, scratch if quantised else h, weights, start, summed if resets_first else width
        )
        if cell == GRU_CELL:
            for b in range(batch):
                _activate(gates[b, :summed], functions[0], clip)
                for j in range(size):
                    scratch[b, j] = gates[b, size + j] * h[b, j]
            if resets_first:
                _add_product(gates, scratch, weights, summed, width)
        for b in range(batch):
            if step >= lengths[b]:
                continue
            t = lengths[b] - 1 - step if reverse else step
            if cell == LSTM_CELL:
                _lstm_step(gates[b], h[b], c[b], peepholes, functions, clip, variant)
            elif cell == GRU_CELL:
                _gru_step(gates[b], inputs[t, b], h[b], functions, clip, variant)
            else:
                _activate(gates[b], functions[0], clip)
                for j in range(size):
                    h[b, j] = gates[b, j]
            for j in range(size):
                y[t, b, j] = h[b, j]
