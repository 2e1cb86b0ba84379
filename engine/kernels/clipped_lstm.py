"""The usual LSTM, with a limit on its cell."""

from __future__ import annotations

from typing import Any

from opscope.engine.kernels.finish import clip
from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import W, fma, load, load_n, splat, store_n, vector_function
from opscope.engine.kernels.vector_math import vexp, vtanh


@vector_function
def _logistic(x: Any) -> Any:
    return 1.0 / (1.0 + vexp(0.0 - x))


@kernel
def advance(given: Any, weights: Any, limit: float, first: Any, cell: Any, y: Any) -> None:
    """Fills y of (steps, batch, size), from the state `first` and `cell`, which it updates.

    `given` has the input's share of the gates for each row of y, and `weights` that of each of the
    state's elements. Both hold the input, forget, cell and output gate of W cells, then the next.
    """
    steps, batch, size = y.shape
    width = 4 * (size + -size % W)
    for step in range(steps):
        for item in range(batch):
            before, row = y[step - 1, item] if step else first[item], (step * batch + item) * width
            for start in range(0, size, W):
                at, lanes = row + 4 * start, size - start
                entry, forget = load(given, at), load(given, at + W)
                fresh, output = load(given, at + 2 * W), load(given, at + 3 * W)
                for k in range(size):
                    h, at = splat(before[k]), k * width + 4 * start
                    entry = fma(h, load(weights, at), entry)
                    forget = fma(h, load(weights, at + W), forget)
                    fresh = fma(h, load(weights, at + 2 * W), fresh)
                    output = fma(h, load(weights, at + 3 * W), output)
                kept = _logistic(forget) * load_n(cell[item], start, lanes, 0.0)
                c = clip(fma(_logistic(entry), vtanh(fresh), kept), splat(-limit), splat(limit))
                store_n(cell[item], start, lanes, c)
                store_n(y[step, item], start, lanes, _logistic(output) * vtanh(c))
