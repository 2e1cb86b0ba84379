"""The recurrence of linear attention, in float32."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel


@kernel
def _read(state: Any, weights: Any, out: Any) -> None:
    for j in range(len(out)):
        out[j] = 0
    for i in range(len(state)):
        row, weight = state[i], weights[i]
        for j in range(len(out)):
            out[j] += weight * row[j]


@kernel
def advance(q: Any, k: Any, v: Any, keep: Any, rates: Any, state: Any, y: Any, trail: Any) -> None:
    """Take `state` (batch, heads, key size, value size) through every step.

    The others are (batch, steps, heads, size), where consecutive heads share those that there
    are fewer of. `keep`, `rates` and `trail`, which gets each step's state, may be empty.
    """
    batch, steps, heads, value_size = v.shape
    readers, update = y.shape[2] // heads, np.empty(value_size, np.float32)
    for b in range(batch):
        for h in range(heads):
            s = state[b, h]
            for t in range(steps):
                key = k[b, t, h * k.shape[2] // heads]
                for i in range(len(s) if keep.size else 0):
                    row, factor = s[i], keep[b, t, h, i % keep.shape[3]]
                    for j in range(value_size):
                        row[j] *= factor
                written = v[b, t, h]
                if rates.size:
                    _read(s, key, update)
                    rate = rates[b, t, h % rates.shape[2], 0]
                    for j in range(value_size):
                        update[j] = rate * (written[j] - update[j])
                    written = update
                for i in range(len(s)):
                    row, weight = s[i], key[i]
                    for j in range(value_size):
                        row[j] += weight * written[j]
                    for j in range(value_size if trail.size else 0):
                        trail[b, t, h, i, j] = row[j]
                for out in range(h * readers, (h + 1) * readers):
                    _read(s, q[b, t, out * q.shape[2] // y.shape[2]], y[b, t, out])
