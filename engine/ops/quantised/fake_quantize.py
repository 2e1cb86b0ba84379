"""Quantisation that is simulated in floats."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.fact import Undecidable
from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.formula import (
    Derived,
    Formula,
    values_of,
)
from opscope.engine.ops.core.traits import Role


@dataclass(frozen=True)
class FakeQuantize(Derived):
    """Rounds x to one of `levels` values in the input range, then maps that to the output range."""

    levels: int

    family: ClassVar[Family] = "quantisation"
    kind: ClassVar[str] = "fakequantise"
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def __post_init__(self) -> None:
        if self.levels < 2:
            raise GraphError(f"expected at least 2 levels, found {self.levels}")

    def formula(self, f: Formula, x: Any, low: Any, high: Any, out_low: Any, out_high: Any) -> Any:
        steps, width = self.levels - 1, f.sub(high, low)
        # An empty range is a threshold, which is how binary networks use it.
        width = f.where(f.binary("equal", width, 0), 1e-25, width)
        level = f.unary("round", f.clamp(f.mul(f.sub(x, low), f.div(steps, width)), 0, steps))
        if not _is_ordered(low, high):
            # Beyond an inverted range, small inputs still take the lowest level.
            level = f.where(f.binary("less_equal", x, f.binary("min", low, high)), 0, level)
            level = f.where(f.binary("greater", x, f.binary("max", low, high)), steps, level)
        return f.add(f.mul(level, f.div(f.sub(out_high, out_low), steps)), out_low)


def _is_ordered(low: Any, high: Any) -> bool:
    """Whether it is certain that no range is inverted."""
    try:
        lows, highs = (np.reshape(values_of(x), x.shape) for x in (low, high))
    except Undecidable:
        return False
    return bool((lows <= highs).all())
