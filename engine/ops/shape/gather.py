"""Reads elements by index. A negative index counts from the end, and one outside is an error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, at_most, differ, format_shape
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.checks import axis_index, expect_rank, replaced
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.shape.shaping import Moving


def check_indices(indices: Array | None, size: Dim, axis: int) -> None:
    """Indices that are unknown or symbolic pass."""
    if indices is None or not indices.size or indices.dtype == object or not isinstance(size, int):
        return
    extremes = [indices.item()] if indices.size == 1 else [indices.min(), indices.max()]
    for index in extremes:
        if not -size <= int(index) < size:
            raise GraphError(
                f"expected indices from {-size} to {size - 1} on axis {axis}, found {index}",
                [(1, None), (0, axis)],
            )


def check_index_type(indices: Any) -> None:
    if indices.dtype is not None and indices.dtype.kind not in "iuO":
        found = type_name(indices.dtype)
        raise GraphError(f"expected integers as indices, found {found}", [(1, None)])


def _check_batches(x: Any, indices: Any, count: int, most: int) -> None:
    if not 0 <= count <= most:
        raise GraphError(f"expected at most {most} batch axes, found {count}")
    for axis in range(count):
        if indices.shape[axis] != 1 and differ(x.shape[axis], indices.shape[axis]):
            raise GraphError(
                f"expected {x.shape[axis]} on axis {axis} of the indices "
                f"{format_shape(indices.shape)}, found {indices.shape[axis]}",
                [(0, axis), (1, axis)],
            )


def positions(shape: Sequence[int], rank: int) -> tuple[Array, ...]:
    """For each axis its own indices, shaped to broadcast over the first axes of `rank`."""
    return np.indices((*shape, *[1] * (rank - len(shape))), sparse=True)[: len(shape)]


@dataclass(frozen=True)
class Gather(Moving):
    """Operands: x and indices along `axis`. The two share their first `batch_dims` axes.

    With `zero_outside`, an index that lies outside gives zeros.
    """

    axis: int = 0
    batch_dims: int = 0
    zero_outside: bool = False

    roles: ClassVar[tuple[Role, ...]] = ("data", "indices")

    def _plan(self, x: Any, indices: Any, known: Array | None) -> tuple[int, int, Any]:
        axis = axis_index(self.axis, x.ndim)
        batches = self.batch_dims + (indices.ndim if self.batch_dims < 0 else 0)
        if batches:
            _check_batches(x, indices, batches, min(axis, indices.ndim))
        check_index_type(indices)
        if not (self.zero_outside and x.shape[axis] != 0):
            check_indices(known, x.shape[axis], axis)
        return axis, batches, replaced(x.shape, axis, *indices.shape[batches:])

    def infer(self, x: Fact, indices: Fact) -> Fact:
        return Fact.of(x.dtype, self._plan(x, indices, indices.content)[2])

    def run(self, ctx: Context, x: Array, indices: Array) -> Array:
        axis, batches, shape = self._plan(x, indices, indices)
        indices = indices.astype(np.intp, copy=False)
        own = indices.shape[batches:]
        spread = (*indices.shape[:batches], *[1] * (axis - batches), *own)
        if self.zero_outside:
            outside = (indices < -x.shape[axis]) | (indices >= x.shape[axis])
            if outside.any():
                found = Gather(axis, batches).run(ctx, x, np.where(outside, 0, indices))
                outside = outside.reshape((*spread, *[1] * (x.ndim - axis - 1)))
                return np.where(outside, np.zeros((), x.dtype), found)
        if not batches:
            return x.take(indices, axis, ctx.empty(shape, x.dtype), mode="wrap")
        return x[(*positions(x.shape[:axis], axis + len(own)), indices.reshape(spread))]


def element_axis(x: Any, indices: Any, axis: int, known: Array | None) -> int:
    """Checks indices that each stand for one element of x, along the axis that it returns."""
    axis = axis_index(axis, x.ndim)
    expect_rank(indices, 1, "indices", x.ndim)
    for at, (size, count) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if at != axis and at_most(size + 1, count):
            raise GraphError(
                f"expected at most {size} on axis {at} of the indices, found {count}",
                [(0, at), (1, at)],
            )
    check_index_type(indices)
    check_indices(known, x.shape[axis], axis)
    return axis


@dataclass(frozen=True)
class GatherElements(Moving):
    """Operands: x and, for each element of the result, its index along `axis`."""

    axis: int = 0

    roles: ClassVar[tuple[Role, ...]] = ("data", "indices")

    def infer(self, x: Fact, indices: Fact) -> Fact:
        element_axis(x, indices, self.axis, indices.content)
        return Fact.of(x.dtype, indices.shape)

    def run(self, ctx: Context, x: Array, indices: Array) -> Array:
        axis = element_axis(x, indices, self.axis, indices)
        # One array of offsets is several times faster than an index for each axis.
        offsets = ctx.empty(indices.shape, np.intp)
        offsets[...] = indices
        offsets[indices < 0] += x.shape[axis]
        offsets *= math.prod(x.shape[axis + 1 :])
        for at, position in enumerate(positions(indices.shape, x.ndim)):
            if at != axis and position.size > 1:
                offsets += position * math.prod(x.shape[at + 1 :])
        return x.take(offsets, None, ctx.empty(indices.shape, x.dtype), mode="clip")


def tuple_shape(x: Any, indices: Any, batches: int, known: Array | None) -> Any:
    """Checks indices whose last axis holds coordinates, and gives the shape of what they name."""
    if not indices.ndim:
        raise GraphError("expected indices of rank 1 or more, found a scalar", [(1, None)])
    _check_batches(x, indices, batches, min(x.ndim, indices.ndim - 1))
    depth = indices.shape[-1]
    if not isinstance(depth, int):
        raise Undecidable("the number of coordinates in an index is not known")
    if batches + depth > x.ndim:
        raise GraphError(
            f"expected at most {x.ndim - batches} coordinates in an index, found {depth}",
            [(0, None), (1, indices.ndim - 1)],
        )
    check_index_type(indices)
    for place in range(depth if known is not None else 0):
        check_indices(known[..., place], x.shape[batches + place], batches + place)  # type: ignore[index]
    return *x.shape[:batches], *indices.shape[batches:-1], *x.shape[batches + depth :]


@dataclass(frozen=True)
class GatherND(Moving):
    """Operands: x and tuples of coordinates. The two share their first `batch_dims` axes."""

    batch_dims: int = 0

    roles: ClassVar[tuple[Role, ...]] = ("data", "indices")

    def infer(self, x: Fact, indices: Fact) -> Fact:
        return Fact.of(x.dtype, tuple_shape(x, indices, self.batch_dims, indices.content))

    def run(self, ctx: Context, x: Array, indices: Array) -> Array:
        shape = tuple_shape(x, indices, self.batch_dims, indices)
        batches = positions(x.shape[: self.batch_dims], indices.ndim - 1)
        found = x[(*batches, *np.moveaxis(indices, -1, 0), ...)]
        return found if found.shape == shape else np.broadcast_to(found, shape)
