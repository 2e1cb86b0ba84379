"""Operations that give the same elements another shape or order, or tell their shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import (
    Dim,
    Shape,
    Unknown,
    assume_equal,
    differ,
    format_shape,
    product,
)
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.channel_blocks import lanes_of
from opscope.engine.ops.core.checks import axis_index, distinct_axes, integers, split_evenly
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.core.values import plain
from opscope.engine.ops.core.vectorised import transposed

INT64 = np.dtype(np.int64)


@dataclass(frozen=True)
class Moving(Op):
    """Moves elements of any type without looking at them."""

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False
    symbolic: ClassVar[bool] = True
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")


def compact(ctx: Context, view: Array) -> Array:
    """The view itself if it is contiguous, otherwise a copy in recycled memory."""
    if view.flags.c_contiguous:
        return view
    out = ctx.empty(view.shape, view.dtype)
    ctx.launch(partial(np.copyto, out, view))
    return out


def _reshaped(x: Fact, shape: Sequence[Dim]) -> Fact:
    if x.content is not None and all(isinstance(size, int) for size in shape):
        return Fact(Layout(x.dtype, tuple(shape)), x.content.reshape(shape))  # type: ignore[arg-type]
    return Fact.of(x.dtype, shape)


@dataclass(frozen=True)
class Identity(Moving):
    takes_stored: ClassVar[bool] = True

    def infer(self, x: Fact) -> Fact:
        return x

    def run(self, ctx: Context, x: Any) -> Any:
        return x


@dataclass(frozen=True)
class Reshape(Moving):
    """Operands: x and the target, where -1 takes what is left and 0 copies the input's size.

    With `allow_zero`, 0 means an empty axis.
    """

    allow_zero: bool = False

    def infer(self, x: Fact, target: Fact) -> Fact:
        if len(target.layout.shape or ()) > 1:
            found = format_shape(target.shape)
            raise GraphError(f"expected a list of sizes as the target, found {found}", [(1, None)])
        sizes = target.sizes()
        if x.layout.shape is None:
            open_sizes = (-1,) if self.allow_zero else (-1, 0)
            unknown = Unknown(x.reason or "the rank of the input is unknown")
            return Fact.of(x.dtype, [unknown if size in open_sizes else size for size in sizes])
        shape, counts = _resolve(x.shape, tuple(sizes), self.allow_zero)
        assume_equal(*counts)
        return _reshaped(x, shape)

    def run(self, ctx: Context, x: Array, target: Array) -> Array:
        shape, _ = _resolve(x.shape, tuple(integers(target)), self.allow_zero)
        return compact(ctx, x).reshape(shape)


@lru_cache(maxsize=1024)
def _resolve(shape: Shape, target: Shape, allow_zero: bool) -> Any:
    """The result's shape, and two counts that it takes to be equal."""
    sizes, free, copied = list(target), None, []
    for axis, size in enumerate(target):
        if not isinstance(size, int) or size > 0:
            continue
        if size == -1 and free is None:
            free = axis
        elif size == 0 and not allow_zero and axis < len(shape):
            sizes[axis] = shape[axis]
            copied.append(axis)
        elif size or not allow_zero:
            raise GraphError(
                f"cannot reshape {format_shape(shape)} to {_listed(target)}: "
                f"{size} has no meaning on axis {axis}",
                [(1, None)],
            )
    # Copied sizes cancel, which matters when they are unknown or 0.
    have = product(size for axis, size in enumerate(shape) if axis not in copied)
    want = product(s for axis, s in enumerate(sizes) if axis != free and axis not in copied)
    if free is None:
        fits = not differ(have, want) or 0 in (shape[axis] for axis in copied)
    else:
        fits = want != 0 and not (isinstance(have, int) and differ(have % want, 0))
        sizes[free] = have // want if fits else -1
    if not fits:
        raise _misfit(shape, target, sizes)
    return tuple(sizes), (have, want if free is None else have)


def _listed(sizes: Sequence[Dim]) -> str:
    return f"[{', '.join(map(str, sizes))}]"


def _misfit(shape: Shape, target: Sequence[Dim], sizes: Sequence[Dim]) -> GraphError:
    count = product(size for size in sizes if size != -1)
    goal = _listed(target) if -1 in target or 0 in target else format_shape(target)
    # An axis whose size the target repeats is not where the two disagree.
    left, suspects = list(sizes), []
    for axis, size in enumerate(shape):
        if size in left:
            left.remove(size)
        else:
            suspects.append((0, axis))
    return GraphError(
        f"cannot reshape {format_shape(shape)} to {goal}: expected "
        f"{'a multiple of ' if -1 in sizes else ''}{count} elements, found {product(shape)}",
        [(1, None), *suspects],
    )


@dataclass(frozen=True)
class Flatten(Moving):
    """A matrix whose rows are the axes before `axis`."""

    axis: int = 1

    kind: ClassVar[str] = "reshape"

    def _shape(self, shape: Shape) -> Any:
        axis = self.axis if self.axis == len(shape) else axis_index(self.axis, len(shape))
        return product(shape[:axis]), product(shape[axis:])

    def infer(self, x: Fact) -> Fact:
        return _reshaped(x, self._shape(x.shape))

    def run(self, ctx: Context, x: Array) -> Array:
        return compact(ctx, x).reshape(self._shape(x.shape))


@dataclass(frozen=True)
class Squeeze(Moving):
    """Operands: x and the axes to drop; by default, all of size 1."""

    def _shape(self, shape: Shape, axes: Sequence[int]) -> Any:
        if not axes:
            if not all(isinstance(size, int) for size in shape):
                raise Undecidable("its rank depends on which symbolic sizes are 1")
            return [size for size in shape if size != 1]
        dropped = {axis_index(axis, len(shape)) for axis in axes}
        for axis in dropped:
            if differ(shape[axis], 1):
                raise GraphError(
                    f"expected 1 on axis {axis} of {format_shape(shape)}, found {shape[axis]}",
                    [(0, axis)],
                )
        return [size for axis, size in enumerate(shape) if axis not in dropped]

    def infer(self, x: Fact, axes: Fact | None = None) -> Fact:
        return _reshaped(x, self._shape(x.shape, axes.numbers() if axes else ()))

    def run(self, ctx: Context, x: Array, axes: Array | None = None) -> Array:
        return x.reshape(self._shape(x.shape, () if axes is None else integers(axes)))


@dataclass(frozen=True)
class Unsqueeze(Moving):
    """Operands: x and the positions that the new axes take in the result."""

    def _shape(self, shape: Shape, axes: Sequence[int]) -> Any:
        sizes = list(shape)
        for axis in sorted(distinct_axes(axes, len(shape) + len(axes), 1)):
            sizes.insert(axis, 1)
        return sizes

    def infer(self, x: Fact, axes: Fact) -> Fact:
        return _reshaped(x, self._shape(x.shape, axes.numbers()))

    def run(self, ctx: Context, x: Array, axes: Array) -> Array:
        return x.reshape(self._shape(x.shape, integers(axes)))


@dataclass(frozen=True)
class Transpose(Moving):
    """The order is `perm`, else the optional second operand, else the reverse."""

    perm: tuple[int, ...] | None = None

    takes_stored: ClassVar[bool] = True

    def _order(self, rank: int, given: Sequence[int]) -> list[int]:
        perm = self.perm or given or range(rank - 1, -1, -1)
        if len(perm) != rank:
            raise GraphError(
                f"the order {_listed(perm)} expects a tensor of rank {len(perm)}, found {rank}",
                [(0, None)],
            )
        return distinct_axes(perm, rank)

    def infer(self, x: Fact, perm: Fact | None = None) -> Fact:
        shape = x.shape
        order = self._order(len(shape), perm.numbers() if perm else ())
        return Fact.of(x.dtype, [shape[axis] for axis in order])

    def replays(self, ctx: Context, x: Any, perm: Any = None) -> bool:
        return ctx.all_constant(perm)

    def run(self, ctx: Context, x: Array | Stored, perm: Any = None) -> Array:
        order = self._order(x.ndim, () if perm is None else integers(plain(ctx, perm)))
        if isinstance(x, Stored) and order == [0, 2, 3, 1] and lanes_of(x):
            batch, channels, height, width = x.shape
            pixels = compact(ctx, x.buffer.transpose(0, 2, 3, 1, 4))
            stored = pixels.reshape(batch, height, width, math.prod(pixels.shape[3:]))
            return compact(ctx, stored[..., :channels])
        x = plain(ctx, x)
        fast = transposed(ctx, x, tuple(order))
        return compact(ctx, x.transpose(order)) if fast is None else fast


@dataclass(frozen=True)
class _Blocks(Moving):
    """With `blocks_first`, a pixel's place in its block is the outer part of the channel index."""

    block: int
    blocks_first: bool = True

    def __post_init__(self) -> None:
        if self.block < 1:
            raise GraphError(f"the block size must be at least 1, not {self.block}")

    def _split(self, shape: Shape) -> tuple[Dim, Dim, Sequence[Dim], int]:
        if len(shape) < 3:
            found = format_shape(shape)
            raise GraphError(f"expected a tensor of rank 3 or more, found {found}", [(0, None)])
        return shape[0], shape[1], shape[2:], self.block ** (len(shape) - 2)

    def _to_space(self, spatial: int) -> list[int]:
        """The order that takes (batch, the channel index's parts, pixels) to the finer grid."""
        channel, offsets = (spatial + 1, 1) if self.blocks_first else (1, 2)
        pairs = [(spatial + 2 + axis, offsets + axis) for axis in range(spatial)]
        return [0, channel, *(axis for pair in pairs for axis in pair)]


@dataclass(frozen=True)
class DepthToSpace(_Blocks):
    def _shape(self, shape: Shape) -> Any:
        batch, channels, pixels, area = self._split(shape)
        channels = split_evenly(channels, area, "positions in a block", (0, 1))
        return batch, channels, *(size * self.block for size in pixels)

    def infer(self, x: Fact) -> Fact:
        return Fact.of(x.dtype, self._shape(x.shape))

    def run(self, ctx: Context, x: Array) -> Array:
        shape, offsets = self._shape(x.shape), [self.block] * (x.ndim - 2)
        depth = [*offsets, shape[1]] if self.blocks_first else [shape[1], *offsets]
        parts = x.reshape(shape[0], *depth, *x.shape[2:])
        return compact(ctx, parts.transpose(self._to_space(x.ndim - 2))).reshape(shape)


@dataclass(frozen=True)
class SpaceToDepth(_Blocks):
    def _shape(self, shape: Shape) -> Any:
        batch, channels, pixels, area = self._split(shape)
        coarse = [
            split_evenly(size, self.block, "positions in a block", (0, axis))
            for axis, size in enumerate(pixels, 2)
        ]
        return batch, channels * area, *coarse

    def infer(self, x: Fact) -> Fact:
        return Fact.of(x.dtype, self._shape(x.shape))

    def run(self, ctx: Context, x: Array) -> Array:
        shape = self._shape(x.shape)
        parts = x.reshape(*x.shape[:2], *(n for size in shape[2:] for n in (size, self.block)))
        order = np.argsort(self._to_space(x.ndim - 2))
        return compact(ctx, parts.transpose(order)).reshape(shape)


@dataclass(frozen=True)
class _Measuring(Op):
    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False
    takes_stored: ClassVar[bool] = True
    reads_sizes_only: ClassVar[bool] = True


@dataclass(frozen=True)
class ShapeOf(_Measuring):
    """The sizes of the axes from `start` up to `end`."""

    start: int = 0
    end: int | None = None
    dtype: np.dtype[Any] = INT64

    def infer(self, x: Fact) -> Fact:
        if x.layout.shape is None:
            return Fact.of(self.dtype, [Unknown(x.reason or "the rank of the input is unknown")])
        return Fact.holding(self.dtype, np.array(x.shape[self.start : self.end], object))

    def run(self, ctx: Context, x: Array | Stored) -> Array:
        return np.array(x.shape[self.start : self.end], self.dtype)


@dataclass(frozen=True)
class Size(_Measuring):
    def infer(self, x: Fact) -> Fact:
        return Fact.holding(INT64, np.array(x.layout.element_count, object))

    def run(self, ctx: Context, x: Array | Stored) -> Array:
        return np.array(math.prod(x.shape), INT64)
