"""How far outputs are from those of the float model: the L2 norm, relative, for each output."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opscope.engine.graph.stored import Array

Outputs = Mapping[str, Any]


def sizes(expected: Outputs) -> Array:
    """The sum of each output's squares."""
    flats = (_numbers(value) for value in expected.values())
    return np.array([np.square(x[np.isfinite(x)]).sum() for x in flats])


def distances(got: Outputs, expected: Outputs) -> Array:
    """The sum of each output's squared differences. A NaN or infinity of its own makes it inf."""
    return np.array([_distance(got[name], value) for name, value in expected.items()])


def relative(distance: Array, size: Array) -> Array:
    """An output that is all zero in float is measured absolutely."""
    return np.sqrt(distance / np.where(size > 0, size, 1))


def _distance(got: Any, expected: Any) -> float:
    if getattr(expected, "dtype", None) == np.dtype(object):
        return float(not np.array_equal(got, expected))
    a, b = _numbers(got), _numbers(expected)
    if a.shape != b.shape:  # such as another number of boxes, which counts as wholly wrong
        return float(np.square(b[np.isfinite(b)]).sum()) or 1.0
    with np.errstate(all="ignore"):
        if np.isfinite(total := np.square(a - b).sum()):
            return float(total)
        differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        total = np.square(a[differs] - b[differs]).sum()
    return float(total) if np.isfinite(total) else np.inf


def _numbers(value: Any) -> Array:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return np.concatenate([np.zeros(0), *map(_numbers, value)])
    array = np.asarray(value)
    if array.dtype.hasobject:
        return np.zeros(0)
    return (np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64).reshape(-1)
