"""exp, erf and tanh on vectors, to about one unit in the last place, and GELU. NaN and Inf stay."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opscope.engine.kernels.simd import (
    copysign,
    fma,
    horner,
    if_less,
    low_bits_to_exponent,
    vector_function,
)


def _fit(f: Callable[[float], float], lo: float, hi: float, degree: int) -> tuple[float, ...]:
    """Near-minimax polynomial coefficients, highest power first."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(f), degree, domain=[lo, hi])
    return tuple(float(c) for c in series.convert(kind=np.polynomial.Polynomial).coef[::-1])


def _fit_tail(end: float, degree: int) -> tuple[float, ...]:
    """The log2 of the normal distribution's tail, most closely where the tail is large."""
    t = np.linspace(0, end, 200)
    tail = np.array([math.erfc(x / math.sqrt(2)) / 2 for x in t])
    series = np.polynomial.Polynomial.fit(t, np.log2(tail), degree, w=tail**0.7)
    return tuple(float(c) for c in series.convert().coef[::-1])


_TAIL_END = 5.5  # beyond it the tail is below float32's precision at 1
_TAIL = _fit_tail(_TAIL_END, 8)
_EXP2 = _fit(lambda r: math.expm1(r * math.log(2)) / r, -0.5, 0.5, 5)
_EXP = _fit(lambda r: math.expm1(r) / r, -0.35, 0.35, 5)
_ERF_NEAR = _fit(lambda s: math.erf(s**0.5) / s**0.5 - 1, 0.0, 1.0, 6)
_ERF_FAR = _fit(lambda t: math.log(math.erfc(t + 1)), 0.0, 3.0, 8)
_TANH_NEAR = _fit(lambda s: (math.tanh(s**0.5) / s**0.5 - 1) / s, 0.0, 0.4, 4)
_LN2_HI = 355 / 512  # few bits, so n * _LN2_HI is exact
_LN2_LO = math.log(2) - _LN2_HI
_ROUND = 1.5 * 2**23 + 127  # adding it rounds to an integer and applies the exponent bias


@vector_function
def vexp(x: Any) -> Any:
    """exp, with overflow to Inf, gradual underflow, and NaN kept."""
    x = if_less(x, -105.0, -105.0, if_less(89.0, x, 89.0, x))
    n = fma(x, 1 / math.log(2), _ROUND) - _ROUND
    r = fma(n, -_LN2_LO, fma(n, -_LN2_HI, x))
    half = fma(n, 0.5, _ROUND)  # 2**n is applied in two halves, as it may not fit in a float32
    y = fma(horner(_EXP, r), r, 1.0) * low_bits_to_exponent(half)
    return y * low_bits_to_exponent(n - (half - _ROUND) + _ROUND)


@vector_function
def vexp_negative(x: Any) -> Any:
    """A cheaper exp for x <= 0 and NaN. Below about -87.7 it gives 0."""
    x = if_less(x, -88.0, -88.0, x)
    biased = fma(x, 1 / math.log(2), _ROUND)
    n = biased - _ROUND
    r = fma(n, -_LN2_LO, fma(n, -_LN2_HI, x))
    return fma(horner(_EXP, r), r, 1.0) * low_bits_to_exponent(biased)


@vector_function
def verf(x: Any) -> Any:
    """erf."""
    t = copysign(x, 1.0)
    far = 1.0 - vexp_negative(horner(_ERF_FAR, if_less(4.0, t, 4.0, t) - 1.0))
    return if_less(t, 1.0, fma(horner(_ERF_NEAR, x * x), x, x), copysign(far, x))


@vector_function
def vgelu(x: Any) -> Any:
    """x times the normal distribution up to x, which is good to 2e-7, at half the cost of erf."""
    t = copysign(x, 1.0)
    power = horner(_TAIL, t)
    biased = power + _ROUND
    r = power - (biased - _ROUND)
    tail = fma(horner(_EXP2, r), r, 1.0) * low_bits_to_exponent(biased)
    tail = if_less(t, _TAIL_END, tail, 0.0)
    return x * if_less(x, 0.0, tail, 1.0 - tail)


@vector_function
def vtanh(x: Any) -> Any:
    """tanh."""
    t, s = copysign(x, 1.0), x * x
    far = 1.0 - 2.0 / (vexp(t + t) + 1.0)
    return copysign(if_less(s, 0.4, fma(horner(_TANH_NEAR, s) * s, t, t), far), x)
