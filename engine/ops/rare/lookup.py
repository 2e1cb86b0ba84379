"""Finds values in a table of keys: categories, labels and n-grams."""

from __future__ import annotations

import itertools

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.stored import Array


def positions(keys: Array, x: Array) -> Array:
    """Where each element of `x` last occurs in `keys`, or -1. NaN finds NaN."""
    if not keys.size:
        return np.full(x.shape, -1, np.int64)
    if (keys.dtype == object) != (x.dtype == object):
        wanted = "strings" if keys.dtype == object else "numbers"
        raise GraphError(f"expected {wanted}, as its table holds", [(0, None)])
    if keys.dtype == object:
        table = dict(zip(keys.tolist(), itertools.count()))
        found = map(table.get, x.flat, itertools.repeat(-1))
        return np.fromiter(found, np.int64, x.size).reshape(x.shape)
    order = np.argsort(keys, kind="stable")
    nearest = order[np.searchsorted(keys[order], x, side="right") - 1]
    matches = keys[nearest] == x
    if keys.dtype.kind == "f":
        matches |= np.isnan(keys[nearest]) & np.isnan(x)
    return np.where(matches, nearest, -1)
