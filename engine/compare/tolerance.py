"""How much error is no difference. It goes by the coarsest numbers that a tensor came through."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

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
