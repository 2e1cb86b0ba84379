"""Fourier transforms over several axes, and over frames."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.checks import axis_index
from opscope.engine.ops.core.formula import Derived, Formula, ints, values_of
from opscope.engine.ops.linear.signal import DFT, STFT
from opscope.engine.ops.shape.padding import Pad


@dataclass(frozen=True)
class Fourier(Derived):
    """Operands: x, the axes, and optionally a length for each, where -1 keeps the axis's own.

    Complex numbers have a last axis of 2. With `real`, the signal has none, and the last of the
    axes holds half of the spectrum.
    """

    inverse: bool
    real: bool

    family: ClassVar[Family] = "arithmetic"

    def formula(self, f: Formula, x: Any, axes: Any, lengths: Any = None) -> Any:
        x = f.unsqueeze(x, -1) if self.real and not self.inverse else x
        listed = [axis_index(axis, x.ndim - 1) for axis in values_of(axes)]
        sizes = [-1] * len(listed) if lengths is None else values_of(lengths)
        steps = list(enumerate(zip(listed, sizes, strict=True), 1))
        for number, (axis, size) in steps if self.inverse else reversed(steps):
            op = DFT(self.inverse, onesided=self.real and number == len(steps))
            x = f(op, x, None if size < 0 else ints(size), ints(axis))
        return f.squeeze(x, -1) if self.real and self.inverse else x


@dataclass(frozen=True)
class FrameSpectra(Derived):
    """Operands: a signal or a batch of them, a window, a frame's length, and the step."""

    frames_last: bool

    family: ClassVar[Family] = "arithmetic"

    def formula(self, f: Formula, x: Any, window: Any, length: Any, step: Any) -> Any:
        length, step = f.reshape(f.cast(length)), f.reshape(f.cast(step))
        spare = f.sub(length, f.sizes(window))
        before = f.div(spare, 2)
        window = f(Pad(), window, f.listed(before, f.sub(spare, before)))
        y = f(STFT(), f.reshape(x, -1, f.size(x, -1), 1), step, window, length)
        y = f.transpose(y, 0, 2, 1, 3) if self.frames_last else y
        return f.squeeze(y, 0) if x.ndim == 1 else y
