"""Moving data by TensorFlow's conventions: stacks, slices by size, and paddings in pairs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import differ, format_shape
from opscope.engine.graph.fact import Undecidable
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.checks import axis_index, expect_shape
from opscope.engine.ops.core.formula import END, INT32, Derived, Formula, ints, known, values_of
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.elementwise.activated import Adapter
from opscope.engine.ops.elementwise.binary import Where
from opscope.engine.ops.reduction.selection import NonZero
from opscope.engine.ops.shape.generators import ConstantOfShape
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.rearranging import BatchToSpace, SpaceToBatch
from opscope.engine.ops.shape.scatter import ScatterND
from opscope.engine.ops.shape.slicing import Expand, Slice, Split


@dataclass(frozen=True)
class _Moves(Derived):
    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")


@dataclass(frozen=True)
class Stack(_Moves):
    """Joins tensors of one shape along a new axis."""

    axis: int

    kind: ClassVar[str] = "concat"
    roles: ClassVar[tuple[Role, ...]] = ("data",)

    def formula(self, f: Formula, *parts: Any) -> Any:
        axis = axis_index(self.axis, parts[0].ndim + 1)
        for slot, part in enumerate(parts):
            expect_shape(part, slot, "an input", parts[0].shape)
        raised = [f.unsqueeze(part, axis) for part in parts]
        return raised[0] if len(raised) == 1 else f.concat(axis, *raised)


@dataclass(frozen=True)
class Unstack(_Moves):
    axis: int
    count: int

    kind: ClassVar[str] = "split"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[0].dtype,) * self.count

    def formula(self, f: Formula, x: Any) -> Any:
        axis = axis_index(self.axis, x.ndim)
        if differ(x.shape[axis], self.count):
            message = f"expected {self.count} on axis {axis}, one for each output, found "
            raise GraphError(f"{message}{x.shape[axis]}", [(0, axis)])
        if self.count == 1:
            return f.squeeze(x, axis)
        return tuple(f.squeeze(y, axis) for y in f(Split(axis, self.count), x, outputs=self.count))


@dataclass(frozen=True)
class SliceBySize(_Moves):
    """Operands: x, and for each axis a start and a size. A size of -1 takes the rest."""

    kind: ClassVar[str] = "slice"

    def formula(self, f: Formula, x: Any, starts: Any, sizes: Any) -> Any:
        expect_shape(starts, 1, "the starts", (x.ndim,))
        expect_shape(sizes, 2, "the sizes", (x.ndim,))
        try:
            spans = list(zip(values_of(starts), values_of(sizes), strict=True))
        except Undecidable:
            starts, sizes = f.cast(starts), f.cast(sizes)
            # Spelled without a comparison, which could not be worked out on symbols.
            is_rest = f.mul(f.binary("min", sizes, 0), -1)
            rest = f.mul(is_rest, f.add(f.sub(f.sizes(x), starts), 1))
            return f(Slice(), x, starts, f.add(f.add(starts, sizes), rest))
        for axis, (start, size) in enumerate(spans):
            left = x.shape[axis] - start - max(size, 0)
            if start < 0 or size < -1 or (isinstance(left, int) and left < 0):
                message = f"cannot take {size} from {start} on: axis {axis} has {x.shape[axis]}"
                raise GraphError(message, [(0, axis), (2, None)])
        ends = [END if size < 0 else start + size for start, size in spans]
        return f(Slice(), x, ints([start for start, _ in spans]), ints(ends))


@dataclass(frozen=True)
class ReshapeOrElse(Adapter):
    """A reshape that takes `sizes` if its second operand is no list."""

    sizes: tuple[int, ...]

    widens: ClassVar[bool] = False

    def formula(self, f: Formula, x: Any, target: Any) -> Any:
        return f(self.op, x, target if target.ndim == 1 else ints(self.sizes))


@dataclass(frozen=True)
class EndsFromStarts(Adapter):
    """A slice whose ends are counted from its starts."""

    def formula(self, f: Formula, x: Any, starts: Any, lengths: Any, steps: Any) -> Any:
        return f(self.op, x, starts, f.add(starts, lengths), steps)


@dataclass(frozen=True)
class UpdateSlice(_Moves):
    """Operands: x, what replaces a part of it, and where that starts, moved in until it fits."""

    roles: ClassVar[tuple[Role, ...]] = ("data", "data", "indices")

    def formula(self, f: Formula, x: Any, update: Any, starts: Any) -> Any:
        expect_shape(starts, 2, "the starts", (x.ndim,))
        expect_shape(update, 1, "the update", (None,) * x.ndim)
        room = f.sub(f.sizes(x), f.sizes(update))
        starts = f.binary("max", f.binary("min", f.cast(starts), room), 0)
        amounts = f.listed(starts, f.sub(room, starts))
        inside = f(Pad(), f(ConstantOfShape(), f.sizes(update), Tensor.of([True])), amounts)
        return f.where(inside, f(Pad(), update, amounts), x)


def _sides(f: Formula, pairs: Any, first: int, last: int) -> list[Any]:
    """The amounts before and after, with zeros for the first and last axes that have none."""
    sides = (f.take(f.cast(pairs), side, 1) for side in (0, 1))
    return [f.listed([0] * first, side, [0] * last) if first or last else side for side in sides]


@dataclass(frozen=True)
class PadPairs(_Moves):
    """Operands: x, a row of (before, after) for each axis, and optionally a value for `fill`."""

    mode: str = "constant"
    fill: int = 0

    kind: ClassVar[str] = "pad"

    def formula(self, f: Formula, x: Any, pairs: Any, value: Any = None) -> Any:
        expect_shape(pairs, 1, "the paddings", (x.ndim, 2))
        if value is None and self.fill:
            value = _code(self.fill, x)
        return f(Pad(self.mode), x, f.listed(*_sides(f, pairs, 0, 0)), value)


def _code(value: int, x: Any) -> Tensor:
    return Tensor.of(Tensor.of(value).array.astype(x.dtype))


@dataclass(frozen=True)
class SpatialBlocks(_Moves):
    """Moves blocks of the axes that follow the batch into it or, without `to_batch`, back.

    Operands: x, a block size for each of those axes, and a row of padding or cropping for each.
    """

    to_batch: bool
    fill: int = 0

    @property
    def kind(self) -> str:
        return "spacetobatch" if self.to_batch else "batchtospace"

    def formula(self, f: Formula, x: Any, block: Any, pairs: Any) -> Any:
        expect_shape(block, 1, "the block's shape", (None,))
        count = known(block.shape[0])
        expect_shape(pairs, 2, "the paddings" if self.to_batch else "the crops", (count, 2))
        if (rest := x.ndim - 1 - count) < 0:
            message = f"expected {count} axes after the batch, found {format_shape(x.shape)}"
            raise GraphError(message, [(0, None)])
        sizes, sides = f.listed(1, f.cast(block), [1] * rest), _sides(f, pairs, 1, rest)
        if self.to_batch and self.fill:
            x = f(Pad(), x, f.listed(*sides), _code(self.fill, x))
            sides = [ints([0] * x.ndim)] * 2
        return f(SpaceToBatch() if self.to_batch else BatchToSpace(), x, sizes, *sides)


@dataclass(frozen=True)
class SelectRows(_Moves):
    """`Where`, except that a list of conditions has one for each item of the first axis."""

    kind: ClassVar[str] = "where"
    roles: ClassVar[tuple[Role, ...]] = ("indices", "data")

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[1].dtype,)

    def formula(self, f: Formula, condition: Any, a: Any, b: Any) -> Any:
        if condition.ndim == 1:
            condition = f.unsqueeze(condition, *range(1, a.ndim))
        return f(Where(), condition, a, b)


@dataclass(frozen=True)
class FillWith(_Moves):
    """Operands: the sizes, and the one value."""

    roles: ClassVar[tuple[Role, ...]] = ("setting", "data")

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[1].dtype,)

    def formula(self, f: Formula, sizes: Any, value: Any) -> Any:
        return f(Expand(), f.reshape(value), f.cast(sizes))


@dataclass(frozen=True)
class ZerosLike(Derived):
    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False

    def formula(self, f: Formula, x: Any) -> Any:
        return f(Expand(), _code(0, x), f.sizes(x))


@dataclass(frozen=True)
class RankOf(Derived):
    family: ClassVar[Family] = "shape"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (INT32,)

    def formula(self, f: Formula, x: Any) -> Any:
        return f.reshape(Tensor.of(x.ndim, INT32))


@dataclass(frozen=True)
class BroadcastSizes(Derived):
    """The shape that two shapes broadcast to."""

    family: ClassVar[Family] = "shape"

    def formula(self, f: Formula, a: Any, b: Any) -> Any:
        for slot, x in enumerate((a, b)):
            expect_shape(x, slot, "a shape", (None,))
        rank = max(known(a.shape[0]), known(b.shape[0]))
        left, right = (f.listed([1] * (rank - x.shape[0]), f.cast(x)) for x in (a, b))
        return f.cast(f.where(f.binary("equal", left, 1), right, left), a.dtype)


@dataclass(frozen=True)
class Coordinates(Derived):
    """A row for each element that is not 0."""

    family: ClassVar[Family] = "reduction"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return NonZero().result_types(*facts)

    def formula(self, f: Formula, x: Any) -> Any:
        return f.transpose(f(NonZero(), x), 1, 0)


@dataclass(frozen=True)
class ScatterIntoZeros(Derived):
    """Operands: tuples of coordinates, what is added at each, and the result's shape."""

    family: ClassVar[Family] = "shape"
    kind: ClassVar[str] = "scatternd"
    roles: ClassVar[tuple[Role, ...]] = ("indices", "data", "setting")

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[1].dtype,)

    def formula(self, f: Formula, indices: Any, updates: Any, shape: Any) -> Any:
        zeros = f(Expand(), _code(0, updates), f.cast(shape))
        return f(ScatterND(reduction="add"), zeros, f.cast(indices), updates)
