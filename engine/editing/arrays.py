"""Keeps arrays of every element type in `.npz` files, which must not need pickle."""

from __future__ import annotations

import io
from collections.abc import Mapping

import numpy as np

from opscope.engine.graph.stored import Array


def storable(array: Array) -> Array:
    """Strings as numpy's own, and a type that `.npy` cannot name as unsigned integers."""
    if array.dtype.hasobject:
        return array.astype(str)
    is_numpys_own = array.dtype.type.__module__ == "numpy"
    return array if is_numpys_own else array.view(f"u{array.itemsize}")


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    """The arrays are stored as `storable` gives them."""
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **{key: storable(array) for key, array in arrays.items()})
    return file.getvalue()
