"""The 256 values that a tensor is rounded to in int8, chosen for the least error."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.calibration import count_nonzero_values

STEPS = 255
_BINS = 1024
_SHRINKINGS = np.geomspace(1, 1 / 32, 81)
_TINIEST_STEP = 1e-18  # so that the scale of a bias, a product of two, is still a normal float
# Errors of rounding cancel in the next sum. What is cut off all has one sign, and adds up.
_CUT_OFF_WEIGHT = 4.0


class Range(NamedTuple):
    """A code stands for `(code - zero) * step`."""

    step: float
    zero: int

    @classmethod
    def between(cls, low: float, high: float) -> Range:
        """It holds 0. A runtime drops a Clip only if the steps end within it, so they do."""
        low, high = min(low, 0.0), max(high, 0.0)
        step = np.float32(max((high - low) / STEPS, _TINIEST_STEP) if high > low else 1)
        if high > low and step * np.float32(STEPS) > high - low:
            step = np.nextafter(step, np.float32(0))
        return cls(float(step), min(round(-low / float(step)), STEPS))

    @property
    def low(self) -> float:
        return -self.zero * self.step

    @property
    def high(self) -> float:
        return (STEPS - self.zero) * self.step


class Spread:
    """A histogram of a tensor over many runs. Zeros are left out, since every range holds them."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self.is_finite = True
        self._start = self._end = 0.0
        self._counts = np.zeros(_BINS, np.int64)

    @property
    def reach(self) -> float:
        return max(-self.low, self.high)

    def add(self, values: Array) -> None:
        flat = readable(values)
        low, high = float(flat.min(initial=0)), float(flat.max(initial=0))
        if not -1e30 < low <= high < 1e30:
            self.is_finite = False
            return
        self.low, self.high = min(self.low, low), max(self.high, high)
        if self.reach < _TINIEST_STEP:
            return
        if self.low < self._start or self.high > self._end:
            centres = self._centres()
            self._start, self._end = 1.25 * self.low, 1.25 * self.high
            moved = np.histogram(centres, _BINS, (self._start, self._end), weights=self._counts)[0]
            self._counts = moved.astype(np.int64)
        count_nonzero_values(flat, self._start, _BINS / (self._end - self._start), self._counts)

    def best(self) -> Range:
        """Narrower steps round the many values better, and cut off more of the few large ones."""
        low, high = self.low, self.high
        for _ in range(2 if low < 0 < high else 1):
            high = self._least(np.full(len(_SHRINKINGS), low), self.high * _SHRINKINGS)[1]
            low = self._least(self.low * _SHRINKINGS, np.full(len(_SHRINKINGS), high))[0]
        return Range.between(low, high)

    def _least(self, lows: Array, highs: Array) -> tuple[float, float]:
        centres = np.clip(self._centres(), self.low, self.high)
        sums = [np.append(0, np.cumsum(self._counts * centres**power)) for power in range(3)]
        first, last = np.searchsorted(centres, lows), np.searchsorted(centres, highs, "right")
        below = sums[2][first] - 2 * lows * sums[1][first] + lows**2 * sums[0][first]
        tails = [each[-1] - each[last] for each in sums]
        above = tails[2] - 2 * highs * tails[1] + highs**2 * tails[0]
        rounding = (sums[0][last] - sums[0][first]) * ((highs - lows) / STEPS) ** 2 / 12
        best = int(np.argmin(rounding + _CUT_OFF_WEIGHT * (below + above)))
        return float(lows[best]), float(highs[best])

    def _centres(self) -> Array:
        return self._start + (np.arange(_BINS) + 0.5) * ((self._end - self._start) / _BINS)
