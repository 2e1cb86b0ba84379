"""Recurrent layers in IR's order of axes and gates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.checks import expect_shape
from opscope.engine.ops.core.formula import (
    INT32,
    Derived,
    Formula,
    ints,
    known,
)
from opscope.engine.ops.linear.recurrent import LSTM, Recurrent
from opscope.engine.ops.shape.padding import Pad

_LSTM_GATES = (1, 3, 0, 2)  # where input, output, forget and candidate are among IR's f, i, c, o


@dataclass(frozen=True)
class RecurrentSequence(Derived):
    """Operands: x (batch, steps, inputs), h and c (batch, directions, units), lengths, w, r, bias.

    The bias is the sum of the two that `Recurrent` has. It gives y (batch, directions, steps,
    units) and the last states.
    """

    cell: Recurrent

    family: ClassVar[Family] = "recurrent"

    @property
    def states(self) -> int:
        return 2 if isinstance(self.cell, LSTM) else 1

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[0].dtype,) * (self.states + 1)

    def formula(self, f: Formula, x: Any, h: Any, c: Any, lengths: Any, *weights: Any) -> Any:
        w, r, bias = weights
        units = known(r.shape[-1])
        if isinstance(self.cell, LSTM):
            expect_shape(r, 5, "the recurrent weights", [None, 4 * units, units])
            order = np.arange(4 * units).reshape(4, -1)[list(_LSTM_GATES)].ravel().tolist()
            w, r, bias = (None if m is None else f.take(m, order, 1) for m in weights)
        if bias is not None:
            rows, extra = known(r.shape[1]), known(bias.shape[1]) - known(r.shape[1])
            # A GRU that multiplies before it resets has one more bias, for its recurrent candidate.
            order = [*range(rows), *[rows + extra] * (rows - extra), *range(rows, rows + extra)]
            bias = f.take(f(Pad(), bias, ints([0, 0, 0, 1])), order, 1)
        x, h, c = (None if t is None else f.transpose(t, 1, 0, 2) for t in (x, h, c))
        lengths = None if lengths is None else f.cast(lengths, INT32)
        operands = x, w, r, bias, lengths, *(h, c)[: self.states]
        y, *last = f(self.cell, *operands, outputs=self.states + 1)
        return f.transpose(y, 2, 1, 0, 3), *(f.transpose(state, 1, 0, 2) for state in last)


@dataclass(frozen=True)
class OneDirection(RecurrentSequence):
    """No tensor has an axis of directions. With no `r`, it is the last columns of `w`.

    `time_axis` is that of x and y. If it is None, x is one step and only the states are given.
    """

    time_axis: int | None = None

    def formula(self, f: Formula, x: Any, h: Any, c: Any, lengths: Any, *weights: Any) -> Any:
        w, r, bias = weights
        if r is None:
            units = self.cell.hidden_size or 0
            joined = f.reshape(w, self.cell.gates * units, -1)
            w, r = f.cut(joined, 1, 0, -units), f.cut(joined, 1, -units)
        if self.time_axis != 1:
            x = f.unsqueeze(x, 1) if self.time_axis is None else f.transpose(x, 1, 0, 2)
        h, c = (None if state is None else f.unsqueeze(state, 1) for state in (h, c))
        w, r, bias = (None if m is None else f.unsqueeze(m, 0) for m in (w, r, bias))
        y, *last = (f.squeeze(t, 1) for t in super().formula(f, x, h, c, lengths, w, r, bias))
        if self.time_axis is None:
            return tuple(last)
        return y if self.time_axis else f.transpose(y, 1, 0, 2), *last
