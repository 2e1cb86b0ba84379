"""Rounds weights that are computed in float32 to the type that their file holds."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.stored import Array


def narrowed(array: Array, dtype: np.dtype[Any], name: str) -> Array:
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):
        rounded = array.astype(dtype)
    for value in array[np.isinf(rounded) & np.isfinite(array)][:1]:
        raise UnsupportedError(
            f"'{name}' holds {value:g}, which is too large for the file's {dtype}"
        )
    return rounded
