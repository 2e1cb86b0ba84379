"""Fixed-point arithmetic, with the roundings of gemmlowp. Numbers are held in int64.

A number of `bits` bits with `whole` integer bits stands for itself over 2 ** (bits - 1 - whole).
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.graph.scaling import round_away
from opscope.engine.graph.stored import Array


def saturated(x: Any, bits: int = 32) -> Any:
    return np.minimum(np.maximum(x, -(1 << bits - 1)), (1 << bits - 1) - 1)


def wrapped(x: Any, bits: int = 32) -> Any:
    half = 1 << bits - 1
    return ((x + half) & (2 * half - 1)) - half


def times(a: Any, b: Any, bits: int = 32) -> Any:
    """The product, which has the integer bits of both factors. Halves round up."""
    return np.minimum((a * b + (1 << bits - 2)) >> bits - 1, (1 << bits - 1) - 1)


def halved(x: Any, shift: Any) -> Any:
    """x / 2 ** shift. Halves round away from zero."""
    shift = np.minimum(shift, 62).astype(np.int64)
    return (x + ((1 << shift) - (x < 0) >> 1)) >> shift


def divided(x: Any, divisor: Any) -> Any:
    """Rounded towards zero, by a positive divisor."""
    return np.sign(x) * (np.abs(x) // divisor)


def bit_length(x: Any) -> Any:
    return np.frexp(x)[1].astype(np.int64)


class Multiplier(NamedTuple):
    """fraction * 2 ** (exponent - 31), for one real factor or an array of them."""

    fraction: Any
    exponent: Any

    @classmethod
    def of(cls, real: Any) -> Multiplier:
        mantissa, exponent = np.frexp(np.nan_to_num(np.asarray(real, np.float64)))
        fraction = np.asarray(round_away(mantissa * 2.0**31)).astype(np.int64)
        carried = fraction == 1 << 31
        exponent = exponent.astype(np.int64) + carried
        kept = exponent >= -31
        return cls((fraction >> carried) * kept, exponent * kept)

    def __call__(self, x: Any) -> Any:
        """Scales a 32-bit number, rounding after the product and again after the shift."""
        raised = wrapped(x << self.left_shift())
        return halved(times(raised, self.fraction), np.maximum(-self.exponent, 0))

    def left_shift(self) -> Any:
        """Modulo 32, as on x86. Only a scale that was never calibrated asks for more."""
        return np.maximum(self.exponent, 0) & 31

    def short(self) -> Any:
        """The fraction in 16 bits."""
        return np.minimum((self.fraction + (1 << 15)) >> 16, 0x7FFF)

    def wide(self, x: Any) -> Any:
        """Scales a 64-bit sum, with a shorter fraction and one rounding."""
        shift = np.maximum(15 - self.exponent, 1)
        return wrapped((x * self.short() + (1 << shift - 1)) >> shift)


def _constant(value: float, whole: int, bits: int) -> int:
    return int(halved(np.int64(round(value * 2 ** (31 - whole))), 32 - bits))


def exp_of_negative(x: Array, whole: int, bits: int = 32) -> Array:
    """With no integer bits: a series on the last quarter, times a factor for each higher bit."""
    point, one = bits - 1 - whole, (1 << bits - 1) - 1
    quarter = 1 << point - 2
    small = (x & quarter - 1) - quarter
    t = saturated(small << whole, bits) + (1 << bits - 4)  # about -1/8
    square = times(t, t, bits)
    higher = halved(times(square, square, bits), 2) + times(square, t, bits)
    series = t + halved(times(higher, _constant(1 / 3, 0, bits), bits) + square, 1)
    centre = _constant(math.exp(-1 / 8), 0, bits)
    y = saturated(centre + times(centre, series, bits), bits)
    for power in range(-2, min(whole, 5)):
        factor = _constant(math.exp(-(2.0**power)), 0, bits)
        y = np.where((small - x) >> point + power & 1, times(y, factor, bits), y)
    return np.where(x == 0, one, np.where(x < -(32 << point), 0, y))


def _two_over_one_plus(x: Array, bits: int) -> Array:
    """For x from 0 to 1, with two integer bits, by three of Newton's steps."""
    half = (x + (1 << bits - 1)) >> 1
    y = _constant(48 / 17, 2, bits) + times(half, _constant(-32 / 17, 2, bits), bits)
    for _ in range(3):
        error = (1 << bits - 3) - times(half, y, bits)
        y = y + saturated(times(y, error, bits) << 2, bits)
    return y


def reciprocal(x: Array, whole: int) -> tuple[Array, Array]:
    """A fraction and a shift such that 1 / x is the fraction over 2 ** shift."""
    headroom = 32 - bit_length(x)
    return saturated(_two_over_one_plus((x << headroom) - (1 << 31), 32) << 1), whole - headroom


def logistic16(x: Array) -> Array:
    """From three integer bits to none."""
    y = saturated(_two_over_one_plus(exp_of_negative(-np.abs(x), 3, 16), 16) << 1, 16)
    return np.where(x == 0, 1 << 14, np.where(x > 0, y, 32767 - y))


def tanh16(x: Array, whole: int) -> Array:
    doubled = _two_over_one_plus(exp_of_negative(-np.abs(x), whole + 1, 16), 16)
    return np.sign(x) * saturated(doubled - (1 << 13) << 2, 16)


def inverse_root(x: Array) -> Multiplier:
    """1 / sqrt(x) for whole numbers, by five of Newton's steps. 0 counts as 1."""
    pairs = (29 - bit_length(np.maximum(x, 1))) >> 1
    half = halved(
        np.where(pairs < 0, x >> -2 * np.minimum(pairs, 0), x << 2 * pairs.clip(0)) >> 1, 1
    )
    y = np.full_like(half, 1 << 28)
    for _ in range(5):
        cube = saturated(times(times(y, y), y) << 6)
        y = saturated(times(3 << 27, y) - times(half, cube) << 3)
    y, exponent = times(y, _constant(math.sqrt(0.5), 0, 32)), pairs - 11
    fraction, exponent = y << np.maximum(exponent, 0), np.minimum(exponent, 0)
    return Multiplier(np.where(x > 1, fraction, 2**31 - 1), np.where(x > 1, exponent, 0))
