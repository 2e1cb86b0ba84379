"""Operations that pick or order elements by their values, or by a mask."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, Unknown, at_most, minimum
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import (
    axis_index,
    distinct_axes,
    expect_rank,
    expect_shape,
    integers,
    not_negative,
    replaced,
    same_size,
    single,
)
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.shape.gather import check_indices
from opscope.engine.ops.shape.shaping import INT64, Moving, compact


def _true_count(mask: Fact, what: str) -> Dim:
    if mask.is_numeric:
        return sum(map(bool, mask.numbers()))
    return Unknown(f"it is the number of {what}, which only a run can tell")


@dataclass(frozen=True)
class Compress(Moving):
    """Operands: x, and which of its slices along `axis` to keep. With no axis, x is flattened."""

    axis: int | None = None

    def infer(self, x: Fact, keep: Fact) -> Fact:
        expect_rank(keep, 1, "a condition", 1)
        count = _true_count(keep, "true conditions")
        if self.axis is None:
            return Fact.of(x.dtype, [count])
        return Fact.of(x.dtype, replaced(x.shape, axis_index(self.axis, x.ndim), count))

    def run(self, ctx: Context, x: Array, keep: Array) -> Array:
        x, axis = (x.ravel(), 0) if self.axis is None else (x, axis_index(self.axis, x.ndim))
        if keep.dtype == object:
            raise TypeError("the condition is not known")
        check_indices(kept := np.flatnonzero(keep), x.shape[axis], axis)
        return x.take(kept, axis)


@dataclass(frozen=True)
class NonZero(Op):
    """The coordinates of the elements that are not 0, with a row for each axis.

    With a `least_rank` of 1, a scalar counts as a list of one.
    """

    least_rank: int = 0

    family: ClassVar[Family] = "shape"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (INT64,)

    def infer(self, x: Fact) -> Fact:
        return Fact.of(
            INT64, [max(x.ndim, self.least_rank), _true_count(x, "elements that are not 0")]
        )

    def run(self, ctx: Context, x: Array) -> Array:
        return np.ascontiguousarray(
            np.argwhere(np.atleast_1d(x) if self.least_rank else x).T, INT64
        )


@dataclass(frozen=True)
class TopK(Op):
    """Operands: x and k. Gives the values and their indices, best first and equals in order.

    With `by_index` they come in their original order. With `clamps`, k may exceed the axis.
    """

    axis: int = -1
    largest: bool = True
    by_index: bool = False
    clamps: bool = False

    family: ClassVar[Family] = "shape"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return facts[0].dtype, INT64

    def _shape(self, x: Any, counts: Any) -> Any:
        axis, k = axis_index(self.axis, x.ndim), single(counts, "k", 1)
        not_negative(counts, "a k", 1)
        if self.clamps:
            k = minimum(k, x.shape[axis])
        elif at_most(x.shape[axis] + 1, k):
            raise GraphError(
                f"expected at least {k} values on axis {axis}, found {x.shape[axis]}",
                [(0, axis), (1, None)],
            )
        return replaced(x.shape, axis, k)

    def infer(self, x: Fact, k: Fact) -> tuple[Fact, ...]:
        shape = self._shape(x, k.sizes())
        return Fact.of(x.dtype, shape), Fact.of(INT64, shape)

    def run(self, ctx: Context, x: Array, k: Array) -> tuple[Array, ...]:
        count = self._shape(x, integers(k))[self.axis]
        keys = np.moveaxis(x, self.axis, -1)
        if keys.dtype.kind == "f":  # NaN counts as the largest value
            bits = np.where(np.isnan(keys), np.nan, keys + 0).view(f"i{keys.itemsize}")
            keys = np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
        order = _smallest(~keys if self.largest else keys, count)
        indices = np.moveaxis(np.sort(order) if self.by_index else order, -1, self.axis)
        indices = compact(ctx, indices.astype(INT64, copy=False))
        return np.take_along_axis(x, indices, self.axis), indices


def _smallest(keys: Array, count: int) -> Array:
    """The start of a stable argsort of each row, without sorting the rest."""
    if not keys.size or not 0 < count < keys.shape[-1] // 4:
        return np.argsort(keys, kind="stable")[..., :count]
    limit = np.partition(keys, count - 1)[..., count - 1 : count]
    below, ties = keys < limit, keys == limit
    chosen = below | ties & (ties.cumsum(-1) <= count - below.sum(-1, keepdims=True))
    indices = np.nonzero(chosen)[-1].reshape(*keys.shape[:-1], count)
    order = np.argsort(np.take_along_axis(keys, indices, -1), kind="stable")
    return np.take_along_axis(indices, order, -1)


@dataclass(frozen=True)
class Unique(Op):
    """The distinct slices along `axis`, or elements if there is none, sorted or as first seen.

    Then where each first occurs, which of them each slice of x is, and how often each occurs.
    """

    axis: int | None = None
    sorted: bool = True

    family: ClassVar[Family] = "shape"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return facts[0].dtype, INT64, INT64, INT64

    def infer(self, x: Fact) -> tuple[Fact, ...]:
        count = Unknown("it is the number of distinct values, which only a run can tell")
        shape = (x.layout.element_count,) if self.axis is None else x.shape
        axis = axis_index(self.axis or 0, len(shape))
        each, inverse = Fact.of(INT64, [count]), Fact.of(INT64, [shape[axis]])
        return Fact.of(x.dtype, replaced(shape, axis, count)), each, inverse, each

    def run(self, ctx: Context, x: Array) -> tuple[Array, ...]:
        keys = x.astype(str) if x.dtype == object else x
        _, first, inverse, counts = np.unique(keys, True, True, True, self.axis)
        if not self.sorted:
            order = np.argsort(first)
            first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
        return x.take(first, self.axis), *(
            a.astype(INT64).ravel() for a in (first, inverse, counts)
        )


@dataclass(frozen=True)
class ReverseSequence(Op):
    """Operands: x and, for each item of the batch, how many of its first steps to reverse."""

    batch_axis: int = 1
    time_axis: int = 0

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False

    def _axes(self, x: Any, lengths: Any) -> list[int]:
        batch, time = distinct_axes([self.batch_axis, self.time_axis], x.ndim)
        expect_shape(lengths, 1, "the lengths", [x.shape[batch]], {0: (0, batch)})
        return [batch, time]

    def infer(self, x: Fact, lengths: Fact) -> Fact:
        self._axes(x, lengths)
        return same_size(x)

    def run(self, ctx: Context, x: Array, lengths: Array) -> Array:
        axes = self._axes(x, lengths)
        items, steps = np.indices([x.shape[axis] for axis in axes], sparse=True)
        ends = lengths.astype(np.intp)[:, None]
        if (wrong := ends[(ends < 0) | (ends > steps.size)]).size:
            raise GraphError(
                f"expected lengths from 0 to {steps.size}, found {wrong[0]}", [(1, None)]
            )
        moved = np.moveaxis(x, axes, [0, 1])[items, np.where(steps < ends, ends - 1 - steps, steps)]
        return compact(ctx, np.moveaxis(moved, [0, 1], axes))
