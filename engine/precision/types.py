"""The narrow types, and how values are rounded to the float ones."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from opscope.engine.errors import EditError
from opscope.engine.graph.stored import Array

INT8 = "int8"
FLOATS = {"float16": np.dtype(np.float16), "bfloat16": np.dtype(ml_dtypes.bfloat16)}
TARGETS = (*FLOATS, INT8)
FLOAT32 = np.dtype(np.float32)
# At or below this, a value is a mask: it stands for minus infinity, and its size means nothing.
MASK = -1e30


def target_named(name: object) -> str:
    if (word := str(getattr(name, "__name__", name)).strip().lower()) not in TARGETS:
        raise EditError(f"expected float16, bfloat16 or int8 as the type, found '{name}'")
    return word


def largest(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def smallest(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).smallest_subnormal)


def with_small_masks(array: Array, dtype: np.dtype[Any]) -> Array:
    """Masks take half of the type's lowest value, so that adding a score leaves them finite."""
    if not array.size or array.min() > MASK:
        return array
    masks = (array <= MASK) & np.isfinite(array)
    return np.where(masks, np.float32(-largest(dtype) / 2), array) if masks.any() else array


def narrowed(array: Array, dtype: np.dtype[Any]) -> Array:
    """A constant in the narrow type. What is too large for it takes its largest value."""
    limit = np.float32(largest(dtype))
    if array.size and not (array.min() >= -limit and array.max() <= limit):
        array = with_small_masks(array, dtype)
        array = np.where(np.isfinite(array), np.clip(array, -limit, limit), array)
    return np.asarray(array.astype(dtype))
