"""A constant, read on first use and shared by every revision of a model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array

# One sequence for constants, nodes, bindings and results: a token never stands for two things.
new_token = itertools.count(1).__next__


class Tensor:
    """`origin` is the reader's own record of where the bytes came from, for its writer.

    `missing` says why the contents cannot be read, when that is known without trying. `check`
    raises if contents that were read earlier must no longer be touched.
    """

    __slots__ = ("_array", "_check", "_load", "dtype", "missing", "origin", "shape", "token")

    def __init__(
        self,
        dtype: npt.DTypeLike,
        shape: tuple[int, ...],
        load: Callable[[], Array],
        origin: Any = None,
        missing: str = "",
        check: Callable[[], object] | None = None,
    ) -> None:
        self.dtype, self.shape = np.dtype(dtype), shape
        self.origin, self.missing = origin, missing
        self.token = new_token()
        self._load, self._check = load, check
        self._array: Array | None = None

    @classmethod
    def of(cls, values: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Tensor:
        """A constant holding a copy of `values`."""
        array = np.array(values, dtype, order="C")
        if array.dtype.kind == "U":
            array = array.astype(object)
        return cls(array.dtype, array.shape, lambda: array)

    @property
    def array(self) -> Array:
        """The contents, read-only. Raises `FileError` if they cannot be read."""
        if self._array is None:
            array = self._load().reshape(self.shape)
            array.flags.writeable = False
            self._array = array
        elif self._check:
            self._check()
        return self._array

    @property
    def loaded(self) -> Array | None:
        """The contents, if they have been read."""
        return self._array

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> Layout:
        return Layout(self.dtype, self.shape)

    def __repr__(self) -> str:
        return f"Tensor({self.layout})"
