"""Sequences, which are lists of arrays, and optionals, which are None when empty."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, Unknown, differ
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import axis_index, common_type
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.merging import EMPTY, either, element_of, in_container

_DIFFERS = "it differs between the elements"


class _Moves(Op):
    family: ClassVar[Family] = "control"
    widens: ClassVar[bool] = False


@dataclass(frozen=True)
class SequenceEmpty(_Moves):
    dtype: np.dtype[Any]

    def infer(self) -> Fact:
        return Fact(Layout(self.dtype, None, container="sequence"), reason=EMPTY)

    def run(self, ctx: Context) -> list[Array]:
        return []


@dataclass(frozen=True)
class SequenceConstruct(_Moves):
    def infer(self, *items: Fact) -> Fact:
        common_type(*items)
        return in_container(reduce(lambda a, b: either(a, b, _DIFFERS), items), "sequence")

    def run(self, ctx: Context, *items: Array) -> list[Array]:
        return list(items)


@dataclass(frozen=True)
class SequenceInsert(_Moves):
    def infer(self, sequence: Fact, item: Fact, position: Fact | None = None) -> Fact:
        common_type(element_of(sequence), item)
        return either(in_container(sequence, "sequence"), in_container(item, "sequence"), _DIFFERS)

    def run(
        self, ctx: Context, sequence: list[Array], item: Array, position: Array | None = None
    ) -> list[Array]:
        at = len(sequence) if position is None else _position(sequence, position, past_end=True)
        return [*sequence[:at], item, *sequence[at:]]


@dataclass(frozen=True)
class SequenceErase(_Moves):
    def infer(self, sequence: Fact, position: Fact | None = None) -> Fact:
        return in_container(element_of(sequence), "sequence")

    def run(
        self, ctx: Context, sequence: list[Array], position: Array | None = None
    ) -> list[Array]:
        at = _position(sequence, np.array(-1) if position is None else position)
        return sequence[:at] + sequence[at + 1 :]


@dataclass(frozen=True)
class SequenceAt(_Moves):
    def infer(self, sequence: Fact, position: Fact) -> Fact:
        return element_of(sequence)

    def run(self, ctx: Context, sequence: list[Array], position: Array) -> Array:
        return sequence[_position(sequence, position)]


@dataclass(frozen=True)
class SequenceLength(_Moves):
    def infer(self, sequence: Fact) -> Fact:
        element_of(sequence)
        return Fact.of(np.int64, ())

    def run(self, ctx: Context, sequence: list[Array]) -> Array:
        return np.array(len(sequence), np.int64)


@dataclass(frozen=True)
class SplitToSequence(_Moves):
    """`split` is the length of every part, or lists the lengths. Without it each part is one."""

    axis: int
    keep_axis: bool

    def infer(self, x: Fact, split: Fact | None = None) -> Fact:
        if x.layout.shape is None:
            return in_container(x, "sequence")
        axis = axis_index(self.axis, x.ndim)
        part: list[Dim] = [1] * self.keep_axis
        if split is not None:
            part = [Unknown(_DIFFERS)]
            if split.is_numeric and split.content is not None:
                lengths = set(_lengths(x.shape[axis], split.content, axis))
                part = list(lengths) if len(lengths) == 1 else part
        shape = (*x.shape[:axis], *part, *x.shape[axis + 1 :])
        return Fact(Layout(x.dtype, shape, container="sequence"))

    def run(self, ctx: Context, x: Array, split: Array | None = None) -> list[Array]:
        axis = axis_index(self.axis, x.ndim)
        lengths = _lengths(x.shape[axis], np.array(1) if split is None else split, axis)
        parts = np.split(x, np.cumsum(lengths, dtype=np.int64), axis)[:-1]
        if split is None and not self.keep_axis:
            parts = [part.squeeze(axis) for part in parts]
        return [part.copy() for part in parts]


@dataclass(frozen=True)
class ConcatFromSequence(_Moves):
    axis: int
    new_axis: bool

    def infer(self, sequence: Fact) -> Fact:
        shape = list(element_of(sequence).shape)
        axis = axis_index(self.axis, len(shape) + self.new_axis)
        shape[axis : axis + 1 - self.new_axis] = [Unknown("it depends on the sequence's length")]
        return Fact.of(sequence.dtype, shape)

    def run(self, ctx: Context, sequence: list[Array]) -> Array:
        if not sequence:
            raise GraphError(EMPTY, [(0, None)])
        return (np.stack if self.new_axis else np.concatenate)(sequence, self.axis)


@dataclass(frozen=True)
class Optional(_Moves):
    """`declared` is the layout of what an empty one would hold."""

    declared: Layout | None

    def infer(self, x: Fact | None = None) -> Fact:
        if x is None:
            if self.declared is None:
                raise GraphError("it needs an input or the attribute 'type'")
            x = Fact(self.declared)
        return in_container(x, f"optional {x.layout.container}".strip())

    def run(self, ctx: Context, x: Any = None) -> Any:
        return x


@dataclass(frozen=True)
class OptionalHasElement(_Moves):
    def infer(self, x: Fact | None = None) -> Fact:
        return Fact.of(bool, ())

    def run(self, ctx: Context, x: Any = None) -> Array:
        return np.array(x is not None)


@dataclass(frozen=True)
class OptionalGetElement(_Moves):
    def infer(self, x: Fact) -> Fact:
        return in_container(x, x.layout.container.removeprefix("optional").strip())

    def run(self, ctx: Context, x: Any) -> Any:
        if x is None:
            raise GraphError("the optional is empty", [(0, None)])
        return x


def _position(sequence: list[Array], position: Array, past_end: bool = False) -> int:
    at, count = int(position.item()), len(sequence)
    if not -count <= at < count + past_end:
        raise GraphError(f"position {at} does not exist in a sequence of {count}")
    return at + count if at < 0 else at


def _lengths(size: Dim, split: Array, axis: int) -> list[int]:
    """Of the parts of an axis. There are none if only a run can tell them."""
    if split.ndim:
        lengths = split.ravel().tolist()
        if min(lengths, default=0) < 0 or differ(sum(lengths), size):
            message = f"expected lengths that add up to {size}, found {lengths}"
            raise GraphError(message, [(0, axis), (1, None)])
        return lengths
    step = int(split)
    if step < 1:
        raise GraphError(f"expected a length of at least 1, found {step}", [(1, None)])
    if not isinstance(size, int):
        return [1] if step == 1 else []
    return [step] * (size // step) + [size % step] * bool(size % step)
