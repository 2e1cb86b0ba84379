"""What a convolution or a product does to its sums before it moves on."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.elementwise import LEAKY_RELU, activate
from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import (
    W,
    fma,
    if_less,
    keep_lanes,
    load_n,
    splat,
    store_n,
    vector_function,
)

NO_CURVE = -1
NOTHING = readable(np.zeros(0, np.float32))


def finish_settings(
    low: float = -math.inf,
    high: float = math.inf,
    curve: int = NO_CURVE,
    alpha: float = 0.0,
    beta: float = 0.0,
    bias_first: bool = False,
) -> Any:
    """With `bias_first` and no scale, a product's sums start at the bias."""
    return readable(np.array([low, high, curve, alpha, beta, bias_first], np.float32))


class Finish(NamedTuple):
    """y = curve(clip(sum * scale + bias + residual, low, high)) * rescale + shift.

    All are flat and read-only. `scale` and `bias` have a value for each channel, or none. `after`
    is empty or holds three such rows: the slopes of a leaky ReLU, `rescale` and `shift`. A curve
    needs `after`.
    """

    scale: Any = NOTHING
    bias: Any = NOTHING
    after: Any = NOTHING
    settings: Any = finish_settings()

    def check(self, channels: int) -> None:
        sizes = (self.scale.size, self.bias.size, self.after.size / 3)
        if any(size not in (0, channels) for size in sizes):
            raise ValueError(f"expected values for {channels} channels, found {sizes}")


@vector_function
def clip(x: Any, low: Any, high: Any) -> Any:
    """NaN stays NaN."""
    x = if_less(x, low, low, x)
    return if_less(high, x, high, x)


@vector_function
def per_channel(values: Any, channel: int, lanes: int, default: float) -> Any:
    return load_n(values, channel, lanes if values.size else 0, default)


@kernel(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
def apply_curve(
    out: Any, start: int, rows: Any, first: int, last: int, channel: int, lanes: int, stored: int,
    after: Any, settings: Any,
) -> None:  # fmt: skip
    """Finish one vector of channels in place, at `start + rows[first:last, 1]`."""
    curve, alpha, beta = int(settings[2]), splat(settings[3]), splat(settings[4])
    count = after.size // 3
    slope = load_n(after, channel, lanes, 0.0)
    rescale = load_n(after, count + channel, lanes, 0.0)
    shift = load_n(after, 2 * count + channel, lanes, 0.0)
    for row in range(first, last):
        at = start + rows[row, 1]
        x = load_n(out, at, lanes, 0.0)
        if curve == LEAKY_RELU:
            x = if_less(x, 0.0, x * slope, x)
        elif curve != NO_CURVE:
            x = activate(curve, x, alpha, beta)
        store_n(out, at, min(stored, W), keep_lanes(fma(x, rescale, shift), lanes))
