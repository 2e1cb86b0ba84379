"""Operations that cut tensors apart, join them or repeat them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, zip_longest
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import (
    Dim,
    Shape,
    Unknown,
    best_known,
    ceil_div,
    differ,
    format_shape,
    maximum,
    minimum,
)
from opscope.engine.graph.fact import SMALL, Fact
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.ops.core.channel_blocks import from_blocks, lanes_of
from opscope.engine.ops.core.checks import (
    axis_index,
    broadcast,
    common_type,
    distinct_axes,
    integers,
    not_negative,
    replaced,
    split_evenly,
)
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.size_arithmetic import sign_of
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.core.values import plain
from opscope.engine.ops.shape.shaping import Moving, compact

_ENDLESS = 2**31 - 2  # exporters write the largest int32 or int64 for "to the end"


@dataclass(frozen=True)
class Concat(Moving):
    axis: int

    takes_stored: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data",)

    def _shape(self, shapes: Sequence[Shape | None], reason: str = "") -> Any:
        """A shape of None is one of unknown rank, for that reason."""
        first, lead = next((i, shape) for i, shape in enumerate(shapes) if shape is not None)
        axis, sizes = axis_index(self.axis, len(lead), first), list(lead)
        sizes[axis] = 0
        for slot, shape in enumerate(shapes):
            if shape is None:
                sizes[axis] = Unknown(reason)
                continue
            if len(shape) != len(lead):
                raise GraphError(
                    f"cannot join {format_shape(lead)} with {format_shape(shape)}: "
                    f"expected rank {len(lead)}, found {len(shape)}",
                    [(first, None), (slot, None)],
                )
            for at, size in enumerate(shape):
                if at == axis:
                    sizes[at] += size
                elif size != sizes[at]:
                    if differ(size, sizes[at]):
                        raise GraphError(
                            f"cannot join {format_shape(lead)} with {format_shape(shape)} along "
                            f"axis {axis}: on axis {at}, expected {sizes[at]}, found {size}",
                            [(first, at), (slot, at)],
                        )
                    sizes[at] = best_known(sizes[at], size)
        return tuple(sizes)

    def infer(self, *facts: Fact) -> Fact:
        dtype, shapes = common_type(*facts), [fact.layout.shape for fact in facts]
        reason = next((fact.reason for fact in facts if fact.layout.shape is None), "")
        if shapes.count(None) == len(shapes):
            return Fact.unknown(reason, dtype)
        shape = self._shape(shapes, reason)
        is_list = len(shape) == 1 and isinstance(shape[0], int) and shape[0] <= SMALL
        has_sizes = is_list and dtype is not None and dtype.kind == "i"
        if has_sizes and any(fact.content is not None for fact in facts):
            # One size that only a run can tell must not hide the others.
            return Fact.holding(dtype, np.array([s for f in facts for s in f.sizes()], object))
        return Fact.of(dtype, shape)

    def run(self, ctx: Context, *values: Any) -> Array | Stored:
        shape = self._shape([value.shape for value in values])
        axis, lanes = self.axis % len(shape), lanes_of(values[0])
        dtype = object if any(value.dtype == object for value in values) else common_type(*values)
        if not lanes or any(lanes_of(value) != lanes for value in values):
            arrays = [plain(ctx, value) for value in values]
            return np.concatenate(arrays, axis, out=ctx.empty(shape, dtype))
        height, width = (*shape[2:], 1, 1)[:2]
        out = ctx.empty((shape[0], -(-shape[1] // lanes), height, width, lanes), dtype)
        if axis == 1:
            channel = 0
            for value in values:
                _copy_channels(value.buffer, 0, out, channel, value.shape[1])
                channel += value.shape[1]
        else:
            np.concatenate([value.buffer for value in values], axis, out=out)
        return from_blocks(ctx, out, shape)


def _copy_channels(source: Array, start: int, target: Array, to: int, count: int) -> None:
    """Copy `count` channels between blocked buffers. It may write over the target's later ones."""
    lanes = source.shape[-1]
    if start % lanes == to % lanes == 0:
        blocks = -(-count // lanes)
        target[:, to // lanes :][:, :blocks] = source[:, start // lanes :][:, :blocks]
        return
    while count:
        (block, lane), (into, at) = divmod(start, lanes), divmod(to, lanes)
        run = min(count, lanes - lane, lanes - at)
        target[:, into, ..., at : at + run] = source[:, block, ..., lane : lane + run]
        start, to, count = start + run, to + run, count - run


def _take_box(ctx: Context, x: Array | Stored, box: Sequence[slice]) -> Array | Stored:
    """One slice of each axis. A blocked tensor stays so if a run of its channels is taken."""
    lanes = lanes_of(x)
    if not isinstance(x, Stored) or not lanes or box[1].step not in (None, 1):
        return compact(ctx, plain(ctx, x)[(*box, ...)])
    ranges = [range(size)[part] for size, part in zip(x.shape, box, strict=True)]
    source = x.buffer[(box[0], slice(None), *box[2:])]
    out = ctx.empty(replaced(source.shape, 1, -(-len(ranges[1]) // lanes)), x.dtype)
    _copy_channels(source, ranges[1].start, out, 0, len(ranges[1]))
    return from_blocks(ctx, out, tuple(map(len, ranges)))


@dataclass(frozen=True)
class Split(Moving):
    """Operands: x and optionally the `parts` lengths, of which one may be -1 if `allow_rest`.

    Without them the parts are equal, except that with `uneven` the last may be shorter.
    """

    axis: int
    parts: int
    uneven: bool = False
    allow_rest: bool = False

    takes_stored: ClassVar[bool] = True

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[0].dtype,) * self.parts

    def _lengths(self, size: Dim, axis: int, given: Sequence[Dim]) -> Any:
        if not given:
            if not self.uneven:
                return [split_evenly(size, self.parts, "equal parts", (0, axis))] * self.parts
            each = ceil_div(size, self.parts)
            last = size - each * (self.parts - 1)
            if isinstance(last, int) and last < 0:
                raise GraphError(
                    f"a size of {size} cannot be split into {self.parts} parts", [(0, axis)]
                )
            return [each] * (self.parts - 1) + [last]
        if len(given) != self.parts:
            raise GraphError(f"expected {self.parts} lengths, found {len(given)}", [(1, None)])
        if self.allow_rest and list(given).count(-1) == 1:
            given = [size - sum(given) - 1 if length == -1 else length for length in given]
        not_negative(given, "lengths", 1)
        if differ(sum(given), size):
            raise GraphError(
                f"the lengths {list(given)} expect {sum(given)} on axis {axis}, found {size}",
                [(1, None), (0, axis)],
            )
        return given

    def infer(self, x: Fact, lengths: Fact | None = None) -> tuple[Fact, ...]:
        axis = axis_index(self.axis, x.ndim)
        sizes = self._lengths(x.shape[axis], axis, lengths.sizes() if lengths else ())
        return tuple(Fact.of(x.dtype, replaced(x.shape, axis, size)) for size in sizes)

    def run(self, ctx: Context, x: Array | Stored, lengths: Any = None) -> tuple[Any, ...]:
        axis, everything = axis_index(self.axis, x.ndim), [slice(None)] * x.ndim
        given = () if lengths is None else integers(plain(ctx, lengths))
        edges = accumulate(self._lengths(x.shape[axis], axis, given), initial=0)
        return tuple(
            _take_box(ctx, x, replaced(everything, axis, slice(*part))) for part in pairwise(edges)
        )


@dataclass(frozen=True)
class Slice(Moving):
    """Operands: x, starts, ends, and optionally axes and steps. Bounds are clamped to the axis."""

    takes_stored: ClassVar[bool] = True

    def _cuts(self, rank: int, starts: Any, ends: Any, axes: Any, steps: Any) -> Any:
        axes = range(len(starts)) if axes is None else axes
        steps = [1] * len(starts) if steps is None else steps
        for slot, (name, given) in enumerate([("ends", ends), ("axes", axes), ("steps", steps)], 2):
            if len(given) != len(starts):
                raise GraphError(
                    f"expected {len(starts)} {name}, one for each start, found {len(given)}",
                    [(1, None), (slot, None)],
                )
        if 0 in steps:
            raise GraphError("a step must not be 0", [(4, None)])
        return zip(distinct_axes(axes, rank), starts, ends, steps, strict=True)

    def infer(
        self, x: Fact, starts: Fact, ends: Fact, axes: Fact | None = None, steps: Fact | None = None
    ) -> Fact:
        shape = list(x.shape)
        if axes and not axes.is_numeric:
            return Fact.of(x.dtype, [Unknown("the axes are known only in a run")] * len(shape))
        bounds = starts.sizes(), ends.sizes(), axes and axes.numbers(), steps and steps.sizes()
        for axis, start, end, step in self._cuts(len(shape), *bounds):
            shape[axis] = _slice_length(shape[axis], start, end, step)
        return Fact.of(x.dtype, shape)

    def run(self, ctx: Context, x: Array | Stored, *bounds: Any) -> Array | Stored:
        lists = [None if b is None else integers(plain(ctx, b)) for b in (*bounds, None, None)[:4]]
        box = [slice(None)] * x.ndim
        for axis, start, end, step in self._cuts(x.ndim, *lists):
            box[axis] = _python_slice(x.shape[axis], start, end, step)
        return _take_box(ctx, x, box)


def _python_slice(size: int, start: int, end: int, step: int) -> slice:
    """Going backwards, a start before the axis means its first element, which Python's does not."""
    return slice(max(start, -size), end, step)


def _slice_length(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    if not isinstance(step, int):
        return Unknown("the step is known only in a run")
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(range(size)[_python_slice(size, start, end, step)])
    for bound in (start, end):
        if isinstance(bound, Unknown):
            return bound
    if step < 0:  # the same cut of the reversed axis
        start, end = -1 - start, -1 - end
        if isinstance(start, int) and start > 0:
            start = minimum(start, maximum(size - 1, 0))
    if isinstance(start, int) and abs(start) >= _ENDLESS:
        start, end = 0, (0 if start > 0 else end)
    if isinstance(end, int) and end <= -_ENDLESS:
        return 0
    signs = sign_of(start), sign_of(end)
    if None in signs:
        return Unknown("a bound may count from either end of the axis")
    # The length is the least of these spans, which keeps its upper limits provable.
    lows = [start] if signs[0] == 1 else [0, size + start]
    highs = [size + end] if signs[1] == -1 else [size, end]
    if isinstance(end, int) and end >= _ENDLESS:
        highs = [size]
    length, *others = (maximum(high - low, 0) for low in lows for high in highs)
    for other in others:
        length = minimum(length, other)
    return ceil_div(length, abs(step))


@dataclass(frozen=True)
class Expand(Moving):
    """Operands: x and a shape, which are broadcast against each other."""

    def _shape(self, shape: Shape, target: Sequence[Dim]) -> Any:
        not_negative(target, "sizes", 1)
        try:
            return broadcast(shape, tuple(target))
        except GraphError as error:
            raise GraphError(str(error), [error.blame[0], (1, None)]) from None

    def infer(self, x: Fact, target: Fact) -> Fact:
        return Fact.of(x.dtype, self._shape(x.shape, target.sizes()))

    def run(self, ctx: Context, x: Array, target: Array) -> Array:
        return compact(ctx, np.broadcast_to(x, self._shape(x.shape, integers(target))))


@dataclass(frozen=True)
class Tile(Moving):
    """Operands: x and the repeats of each axis. With `any_rank`, the shorter gets leading 1s."""

    any_rank: bool = False

    def _pairs(self, shape: Shape, repeats: Sequence[Dim]) -> list[tuple[Any, Any]]:
        if len(repeats) != len(shape) and not self.any_rank:
            raise GraphError(
                f"expected {len(shape)} repeats for {format_shape(shape)}, found {len(repeats)}",
                [(0, None), (1, None)],
            )
        not_negative(repeats, "repeats", 1)
        return list(zip_longest(repeats[::-1], shape[::-1], fillvalue=1))[::-1]

    def infer(self, x: Fact, repeats: Fact) -> Fact:
        return Fact.of(x.dtype, [n * size for n, size in self._pairs(x.shape, repeats.sizes())])

    def run(self, ctx: Context, x: Array, repeats: Array) -> Array:
        pairs = self._pairs(x.shape, integers(repeats))
        out = ctx.empty([n * size for n, size in pairs], x.dtype)
        copies = out.reshape([n for pair in pairs for n in pair])
        copies[...] = x.reshape([n for _, size in pairs for n in (1, size)])
        return out
