"""Writes elements by index into a copy of a tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import common_type, expect_shape, one_of, replaced, same_size
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.shape.gather import element_axis, positions, tuple_shape

_COMBINE = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_COMBINE |= {"max": np.maximum, "min": np.minimum}


@dataclass(frozen=True, kw_only=True)
class _Scatter(Op):
    """Operands: x, indices and updates. `reduction` combines all that meet in an element.

    Without `include_original`, an element that is updated forgets its old value.
    """

    reduction: str = "none"
    include_original: bool = True

    family: ClassVar[Family] = "shape"
    symbolic: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "indices", "data")

    @property
    def only_copies(self) -> bool:
        return self.reduction == "none"

    def __post_init__(self) -> None:
        one_of(self.reduction, ("none", *_COMBINE, "mean"), "a reduction")

    def _check(self, x: Any, indices: Any, updates: Any, known: Array | None) -> None:
        raise NotImplementedError

    def infer(self, x: Fact, indices: Fact, updates: Fact) -> Fact:
        common_type(x, None, updates)
        self._check(x, indices, updates, indices.content)
        return same_size(x)

    def _scatter(self, ctx: Context, x: Array, at: Any, updates: Array) -> Array:
        """`at` has an array of coordinates for each of the leading axes of x."""
        out = ctx.empty(x.shape, np.result_type(x, updates))
        out[...] = x
        if not updates.size:
            return out
        row = math.prod(x.shape[len(at) :])
        table, updates = out.reshape(-1, row), updates.reshape(-1, row)
        rows = np.ravel_multi_index(at, x.shape[: len(at)], "wrap") if at else 0
        rows = np.broadcast_to(np.ravel(rows), len(updates))
        if self.reduction == "none":
            table[rows] = updates
            return out
        if not self.include_original:
            first = np.unique(rows, return_index=True)[1]
            table[rows[first]] = updates[first]
            rows, updates = np.delete(rows, first), np.delete(updates, first, 0)
        # ufunc.at is fast only on one axis.
        flat = (rows[:, None] * row + np.arange(row)).ravel()
        if self.reduction != "mean":
            _COMBINE[self.reduction].at(out.reshape(-1), flat, updates.ravel())
            return out
        floats = x.dtype.kind == "f"  # the totals must not overflow where the mean does not
        totals = table.astype(np.float64 if floats else object if x.itemsize == 8 else np.int64)
        np.add.at(totals.reshape(-1), flat, updates.ravel().astype(totals.dtype))
        counts = np.bincount(rows, minlength=len(table))[:, None] + 1
        table[...] = totals / counts if floats else totals // counts
        return out


@dataclass(frozen=True)
class ScatterElements(_Scatter):
    """Each update goes to its own position, except along `axis`, where its index says."""

    axis: int = 0

    def _check(self, x: Any, indices: Any, updates: Any, known: Array | None) -> None:
        element_axis(x, indices, self.axis, known)
        expect_shape(updates, 2, "the updates", indices.shape)

    def run(self, ctx: Context, x: Array, indices: Array, updates: Array) -> Array:
        self._check(x, indices, updates, indices)
        at = replaced(positions(indices.shape, x.ndim), self.axis % x.ndim, indices)
        return self._scatter(ctx, x, at, updates)


@dataclass(frozen=True)
class ScatterND(_Scatter):
    """The last axis of the indices holds the leading coordinates of what each update replaces."""

    def _check(self, x: Any, indices: Any, updates: Any, known: Array | None) -> None:
        expect_shape(updates, 2, "the updates", tuple_shape(x, indices, 0, known))

    def run(self, ctx: Context, x: Array, indices: Array, updates: Array) -> Array:
        self._check(x, indices, updates, indices)
        return self._scatter(ctx, x, tuple(np.moveaxis(indices, -1, 0)), updates)
