"""Layers that reshape, repeat or shuffle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.graph.dims import Dim, differ
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import axis_index, expect_rank, integers, replaced, split_evenly
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.formula import (
    FLOAT32,
    Derived,
    Formula,
    ints,
    known,
)
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.shape.generators import OneHot
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.scatter import ScatterElements
from opscope.engine.ops.shape.shaping import SpaceToDepth, Squeeze
from opscope.engine.ops.shape.slicing import Expand, Tile


@dataclass(frozen=True)
class MergeAxes(Derived):
    """Makes one axis of those from `first` to `last`."""

    first: int
    last: int

    family: ClassVar[Family] = "shape"
    kind: ClassVar[str] = "reshape"
    moves_data: ClassVar[bool] = True

    def formula(self, f: Formula, x: Any) -> Any:
        first, last = (axis_index(axis, x.ndim) for axis in (self.first, self.last))
        return f.reshape(x, [0] * first, -1, f.sizes(x, last + 1) if last + 1 < x.ndim else [])


@dataclass(frozen=True)
class RoundedReshape(Derived):
    """A target that equals its `exact` size once that is rounded to float16 stands for it."""

    exact: tuple[int, ...]

    family: ClassVar[Family] = "shape"
    kind: ClassVar[str] = "reshape"
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def formula(self, f: Formula, x: Any, target: Any) -> Any:
        if target.dtype == FLOAT32 and target.shape == (len(self.exact),):
            with np.errstate(over="ignore"):
                rounded = Tensor.of(np.array(self.exact, np.float16), FLOAT32)
            target = f.where(f.binary("equal", target, rounded), self.exact, target)
        return f.reshape(x, f.cast(target))


@dataclass(frozen=True)
class SqueezeOnes(Op):
    """`Squeeze` that leaves a listed axis alone if its size is not 1."""

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False
    symbolic: ClassVar[bool] = True
    kind: ClassVar[str] = "squeeze"
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    @staticmethod
    def dropped(shape: Sequence[Dim], axes: Sequence[int]) -> list[int]:
        return [axis for axis in axes if not differ(shape[axis_index(axis, len(shape))], 1)]

    def infer(self, x: Fact, axes: Fact) -> Fact:
        dropped = self.dropped(x.shape, listed := axes.numbers())
        return x if listed and not dropped else Squeeze().infer(x, Fact.of_tensor(ints(dropped)))

    def run(self, ctx: Context, x: Array, axes: Array) -> Array:
        return x.squeeze(tuple(self.dropped(x.shape, integers(axes))) if axes.size else None)


@dataclass(frozen=True)
class Broadcast(Derived):
    """Operands: x, the result's shape, and optionally where in it the axes of x go."""

    family: ClassVar[Family] = "shape"
    kind: ClassVar[str] = "expand"
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def formula(self, f: Formula, x: Any, target: Any, axes: Any) -> Any:
        ones = ints([1] * known(target.shape[0]))
        return f(
            Expand(), f.reshape(x, f(ScatterElements(), ones, f.cast(axes), f.sizes(x))), target
        )


@dataclass(frozen=True)
class TileAxis(Derived):
    axis: int
    times: int

    family: ClassVar[Family] = "shape"
    kind: ClassVar[str] = "tile"
    moves_data: ClassVar[bool] = True

    def formula(self, f: Formula, x: Any) -> Any:
        return f(Tile(), x, ints(replaced([1] * x.ndim, axis_index(self.axis, x.ndim), self.times)))


@dataclass(frozen=True)
class OneHotOf(Derived):
    """Operands: indices, depth, the value that is on, and the one that is off."""

    one_hot: OneHot

    family: ClassVar[Family] = "shape"
    kind: ClassVar[str] = "onehot"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[2].dtype,)

    def formula(self, f: Formula, indices: Any, depth: Any, on: Any, off: Any) -> Any:
        values = f.concat(0, f.reshape(off, 1), f.reshape(on, 1))
        return f(self.one_hot, f.cast(indices), depth, values)


@dataclass(frozen=True)
class ShuffleChannels(Derived):
    axis: int
    groups: int

    family: ClassVar[Family] = "shape"
    moves_data: ClassVar[bool] = True

    def formula(self, f: Formula, x: Any) -> Any:
        axis = axis_index(self.axis, x.ndim)
        each = split_evenly(x.shape[axis], self.groups, "groups", (0, axis))
        order = np.arange(known(x.shape[axis])).reshape(self.groups, known(each)).T
        return f.take(x, order.ravel().tolist(), axis)


@dataclass(frozen=True)
class ReorgYolo(Derived):
    """Darknet's shuffle: it has the sizes of a space-to-depth, but not its order."""

    stride: int

    family: ClassVar[Family] = "shape"
    moves_data: ClassVar[bool] = True

    def formula(self, f: Formula, x: Any) -> Any:
        expect_rank(x, 0, "images", 4)
        plane, shuffle = f.sizes(x, 2), SpaceToDepth(self.stride)
        shuffled = f(shuffle, f.reshape(x, 0, -1, f.mul(plane, self.stride)))
        return f.reshape(shuffled, 0, -1, f.div(plane, self.stride))


def _pairs(f: Formula, first: Any, second: Any) -> Any:
    """Two lists, interleaved."""
    return f.reshape(f.concat(1, f.unsqueeze(first, 1), f.unsqueeze(second, 1)), -1)


@dataclass(frozen=True)
class SpaceToBatch(Derived):
    """Operands: x, and for every axis the block size, the padding before and that after."""

    family: ClassVar[Family] = "shape"
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def formula(self, f: Formula, x: Any, block: Any, before: Any, after: Any) -> Any:
        padded = f(Pad(), x, f.listed(f.cast(before), f.cast(after)))
        block, last = f.cut(f.cast(block), 0, 1), 2 * x.ndim - 1
        coarse = f.div(f.sizes(padded, 1), block)
        parts = f.reshape(padded, 0, _pairs(f, coarse, block))
        return f.reshape(f.transpose(parts, *range(2, last, 2), 0, *range(1, last, 2)), -1, coarse)


@dataclass(frozen=True)
class BatchToSpace(Derived):
    """Operands: x, and for every axis the block size, the amount cropped before and that after."""

    family: ClassVar[Family] = "shape"
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def formula(self, f: Formula, x: Any, block: Any, before: Any, after: Any) -> Any:
        block, coarse, batch = f.cut(f.cast(block), 0, 1), f.sizes(x, 1), x.ndim - 1
        order = [axis for index in range(batch) for axis in (batch + 1 + index, index)]
        parts = f.transpose(f.reshape(x, block, -1, coarse), batch, *order)
        crops = f.sub(0, f.listed(f.cast(before), f.cast(after)))
        return f(Pad(), f.reshape(parts, 0, f.mul(coarse, block)), crops)


@dataclass(frozen=True)
class Eye(Derived):
    """Operands: rows, columns, how far the diagonal is above the main one, and leading sizes."""

    dtype: Any

    family: ClassVar[Family] = "shape"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (self.dtype,)

    def formula(self, f: Formula, rows: Any, columns: Any, shift: Any, batch: Any = None) -> Any:
        ones = f.unsqueeze(f.add(f.positions(f.cast(rows)), f.cast(shift)), 1)
        y = f.cast(f.binary("equal", ones, f.positions(f.cast(columns))), self.dtype)
        return y if batch is None else f(Expand(), y, f.listed(f.cast(batch), 1, 1))
