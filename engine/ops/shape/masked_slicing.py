"""Layers that cut, join or index by masks and amounts of their own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import axis_index, expect_rank, integers, single
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import infer_op, run_op
from opscope.engine.ops.core.formula import (
    END,
    Derived,
    Formula,
    ints,
    known,
)
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.scatter import ScatterND
from opscope.engine.ops.shape.slicing import Expand, Slice, Split


@dataclass(frozen=True)
class StridedSlice(Derived):
    """Operands: x, begins, ends and optionally steps. Each mask lists the entries that it marks.

    A marked begin or end is open, as in numpy's `x[:n]`.
    """

    open_begin: frozenset[int]
    open_end: frozenset[int]
    new_axis: frozenset[int]
    shrink: frozenset[int]
    ellipsis: frozenset[int]

    family: ClassVar[Family] = "shape"
    kind: ClassVar[str] = "slice"
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def _plan(self, count: int, rank: int) -> tuple[dict[int, int], dict[int, int], list[int]]:
        """The axis of each entry that cuts, of each that drops one, and where new axes go."""
        cut, dropped, added, axis = dict[int, int](), dict[int, int](), list[int](), 0
        for entry in range(count):
            if entry in self.ellipsis:
                later = sum(other not in self.new_axis for other in range(entry + 1, count))
                axis = max(axis, rank - later)
            elif entry in self.new_axis:
                added.append(axis - len(dropped) + len(added))
            else:
                (dropped if entry in self.shrink else cut)[entry], axis = axis, axis + 1
        return cut, dropped, added

    def formula(self, f: Formula, x: Any, begin: Any, end: Any, step: Any = None) -> Any:
        expect_rank(begin, 1, "begins", 1)
        cut, dropped, added = self._plan(known(begin.shape[0]), x.ndim)
        if entries := list(cut):
            steps = ints([1] * len(cut)) if step is None else f.take(f.cast(step), entries)
            bounds = []
            for given, marked, edge in ((begin, self.open_begin, -END), (end, self.open_end, END)):
                bound = f.take(f.cast(given), entries)
                if any(mask := [entry in marked for entry in entries]):
                    bound = f.where(Tensor.of(mask), f.mul(f.unary("sign", steps), edge), bound)
                bounds.append(bound)
            x = f(Slice(), x, *bounds, ints(list(cut.values())), steps)
        for entry, axis in reversed(dropped.items()):
            x = f.take(x, 0 if entry in self.open_begin else f.take(f.cast(begin), entry), axis)
        return f.unsqueeze(x, *added)


@dataclass(frozen=True)
class Crop(Derived):
    """From `offsets` on, it keeps `sizes`, or all but `margins`, or the second operand's sizes."""

    axes: tuple[int, ...]
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    margins: tuple[int, ...]

    family: ClassVar[Family] = "shape"
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def formula(self, f: Formula, x: Any, like: Any = None) -> Any:
        axes = [axis_index(axis, x.ndim) for axis in self.axes]
        if like is not None:
            kept = [like.shape[axis] for axis in axes]
            ends = f.add(f.take(f.sizes(like), axes), self.offsets)
        elif self.sizes:
            kept, ends = list(self.sizes), f.add(ints(self.sizes), self.offsets)
        else:
            kept = [1] * len(axes)
            ends = ints([-margin or END for margin in self.margins])
        for axis, offset, size in zip(axes, self.offsets, kept, strict=True):
            if offset < 0 or isinstance(left := x.shape[axis] - offset - size, int) and left < 0:
                message = f"cannot take {size} from {offset} on: axis {axis} has {x.shape[axis]}"
                raise GraphError(message, [(0, axis)])
        return f(Slice(), x, ints(self.offsets), ends, ints(axes))


@dataclass(frozen=True)
class PadSides(Derived):
    """Operands: x, the amounts before each axis, those after it, and optionally the value."""

    mode: str

    family: ClassVar[Family] = "shape"
    kind: ClassVar[str] = "pad"
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def formula(self, f: Formula, x: Any, before: Any, after: Any, value: Any = None) -> Any:
        value = None if value is None else f.cast(value, x.dtype)
        return f(Pad(self.mode), x, f.listed(f.cast(before), f.cast(after)), value)


@dataclass(frozen=True)
class SplitAlong(Op):
    """`Split` with its axis as the second operand. The lengths, one of which may be -1, follow."""

    parts: int

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False
    takes_stored: ClassVar[bool] = True
    symbolic: ClassVar[bool] = True
    kind: ClassVar[str] = "split"
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def split(self, axes: Sequence[Any]) -> Split:
        return Split(int(single(axes, "the axis", 1)), self.parts, allow_rest=True)

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[0].dtype,) * self.parts

    def infer(self, x: Fact, axis: Fact, lengths: Fact | None = None) -> tuple[Fact, ...]:
        return self.split(axis.numbers()).infer(x, lengths)

    def run(self, ctx: Context, x: Any, axis: Array, lengths: Any = None) -> tuple[Any, ...]:
        return self.split(integers(axis)).run(ctx, x, lengths)


@dataclass(frozen=True)
class AlongAxis(Op):
    """`op`, with its field `axis` given by the last operand."""

    op: Op
    outputs: int = 1

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False
    symbolic: ClassVar[bool] = True

    def along(self, axes: Sequence[Any]) -> Op:
        return replace(self.op, axis=int(single(axes, "the axis", 2)))  # type: ignore[call-arg]

    def infer(self, *facts: Fact) -> Any:
        return infer_op(self.along(facts[-1].numbers()), facts[:-1], self.outputs)

    @property
    def wrapped(self) -> Op:
        return self.op

    def run(self, ctx: Context, *values: Array) -> Any:
        return run_op(self.along(integers(values[-1])), ctx, values[:-1])


@dataclass(frozen=True)
class ScatterSlices(Derived):
    """Operands: x, indices along `axis`, and the slices that go there."""

    axis: int = 0

    family: ClassVar[Family] = "shape"

    def formula(self, f: Formula, x: Any, indices: Any, updates: Any) -> Any:
        axis = axis_index(self.axis, x.ndim)
        order = [axis, *(other for other in range(x.ndim) if other != axis)]
        rows = f.reshape(updates, f.sizes(x, 0, axis), -1, f.sizes(x, axis + 1))
        where = f.reshape(f.cast(indices), -1, 1)
        y = f(ScatterND(), f.transpose(x, *order), where, f.transpose(rows, *order))
        return f.transpose(y, *np.argsort(order).tolist())


@dataclass(frozen=True)
class Roll(Derived):
    """Operands: x and how far its elements move along `axis`, wrapping around."""

    axis: int = 0

    family: ClassVar[Family] = "shape"
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def formula(self, f: Formula, x: Any, shift: Any) -> Any:
        size = f.size(x, self.axis)
        return f.take(x, f.binary("mod", f.sub(f.positions(size), f.cast(shift)), size), self.axis)


@dataclass(frozen=True)
class RollAxes(Derived):
    """Operands: x, a shift for each axis or one for all, and the axes."""

    family: ClassVar[Family] = "shape"
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def formula(self, f: Formula, x: Any, shifts: Any, axes: Any) -> Any:
        axes = f.reshape(axes, -1)
        shifts = f(Expand(), shifts, f.sizes(axes))
        for index in range(known(axes.shape[0])):
            x = f(AlongAxis(Roll()), x, f.take(shifts, index), f.take(axes, index))
        return x


@dataclass(frozen=True)
class Reverse(Derived):
    """Operands: x, and either the axes to reverse or a boolean for each axis."""

    family: ClassVar[Family] = "shape"
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def formula(self, f: Formula, x: Any, axes: Any) -> Any:
        if axes.dtype == bool:
            steps, axes = f.where(axes, -1, 1), ints(range(x.ndim))
        else:
            steps, axes = ints([-1] * known(axes.shape[0])), f.cast(axes)
        return f(Slice(), x, f.mul(steps, -END), f.mul(steps, END), axes, steps)
