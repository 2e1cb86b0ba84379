"""How much error is no difference. It goes by the coarsest numbers that a tensor came through."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.compare.metrics import Errors
from opscope.engine.ops.core.values import is_float

EXACT, QUANTISED = "exact", "quantised"
# Shares of the reference's largest magnitude.
RELATIVE = {
    EXACT: 0.0,
    "float64": 1e-6,
    "float32": 1e-3,
    "float16": 2e-2,
    QUANTISED: 5e-2,
    "bfloat16": 8e-2,
    "float8": 2.5e-1,
}
# A tensor that is all rounding noise, such as a saturated sigmoid's, has no scale to go by.
_ABSOLUTE = {EXACT: 0.0, "float64": 1e-12}
_FLOAT_NOISE = 1e-6


class Rounding(NamedTuple):
    """What rounding may do to one node's result, given the same inputs.

    `bound` is a relative error in the L2 norm. Long sums and fast convolutions reach some tens of
    units in the last place in float32; narrow floats are summed in that, and only rounded a few
    times. `jitter` is an input's last bits, and an error within `margin` times their effect is
    rounding too.
    """

    bound: float
    jitter: float = 0.0
    margin: float = 0.0


ROUNDING = {
    EXACT: Rounding(0.0),
    "float64": Rounding(1e-12, 2**-51, 16),
    "float32": Rounding(1e-5, 2**-22, 16),
    "float16": Rounding(1.5e-3, 2**-10, 2.5),
    QUANTISED: Rounding(5e-2),
    "bfloat16": Rounding(1.2e-2, 2**-7, 2.5),
    "float8": Rounding(2e-1),
}


def is_above_rounding(errors: Errors, precision: str) -> bool:
    """Over the whole tensor, or at a few places of it."""
    bound = ROUNDING[precision].bound
    is_large = errors.overall > bound or errors.relative > 4 * bound
    is_noise = errors.absolute <= _ABSOLUTE.get(precision, _FLOAT_NOISE)
    return (is_large and not is_noise) or Tolerance().exceeded(errors, precision)


def precision_of(dtype: np.dtype[Any] | None) -> str:
    if dtype is None or dtype.kind == "c":
        return "float32"
    return EXACT if not is_float(dtype) else dtype.name if dtype.name in RELATIVE else "float8"


def coarsest(precisions: Iterable[str]) -> str:
    return max(precisions, key=RELATIVE.__getitem__, default=EXACT)


@dataclass(frozen=True)
class Tolerance:
    """None stands for the value that suits each tensor's precision."""

    relative: float | None = None
    absolute: float | None = None

    def relative_for(self, precision: str) -> float:
        return RELATIVE[precision] if self.relative is None else self.relative

    def exceeded(self, errors: Errors, precision: str) -> bool:
        floor = _ABSOLUTE.get(precision, _FLOAT_NOISE) if self.absolute is None else self.absolute
        too_far = errors.absolute > floor and errors.relative > self.relative_for(precision)
        return too_far or bool(errors.nonfinite or errors.mismatch)
