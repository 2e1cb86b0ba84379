"""Checks that many shape rules share. They take facts and arrays alike."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opscope.engine import limits
from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import (
    Dim,
    Shape,
    Unknown,
    assume_equal,
    differ,
    format_shape,
    maximum,
)
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.layout import Layout, type_name
from opscope.engine.ops.core.base import Op


def axis_index(axis: int, rank: int, operand: int = 0) -> int:
    """A possibly negative axis, counted from the front."""
    if not -rank <= axis < rank:
        raise GraphError(
            f"axis {axis} does not exist in a tensor of rank {rank}", [(operand, None)]
        )
    return axis % rank


def distinct_axes(axes: Iterable[int], rank: int, operand: int = 0) -> list[int]:
    found = [axis_index(axis, rank, operand) for axis in axes]
    if len(set(found)) < len(found):
        raise GraphError(f"the axes {found} name an axis twice", [(operand, None)])
    return found


def one_of(value: Any, choices: Collection[Any], what: str) -> None:
    if value not in choices:
        raise GraphError(f"expected {what} among {', '.join(map(str, choices))}, found '{value}'")


def single(values: Any, what: str, operand: int) -> Any:
    """The only element of an operand."""
    if len(values) != 1:
        raise GraphError(f"expected one value as {what}, found {len(values)}", [(operand, None)])
    return values[0]


def not_negative(sizes: Iterable[Dim], what: str, operand: int) -> None:
    for size in sizes:
        if isinstance(size, int) and size < 0:
            raise GraphError(f"expected {what} of at least 0, found {size}", [(operand, None)])


def integers(array: Any) -> list[int]:
    """What `Fact.sizes` is to a shape rule, for a run."""
    return list(map(int, array.ravel().tolist()))


def replaced(shape: Sequence[Any], axis: int, *sizes: Any) -> tuple[Any, ...]:
    """The shape with any number of sizes in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def same_size(x: Fact, dtype: Any = None) -> Fact:
    """A plain tensor of the operand's size, even if that is unknown, and by default its type."""
    return Fact(Layout(x.dtype if dtype is None else dtype, x.layout.shape), None, x.reason)


def common_type(*operands: Any, first: int = 0) -> Any:
    """The type that the operands must share. `first` is the position of the first of them."""
    found, source = None, first
    for index, operand in enumerate(operands, first):
        dtype = None if operand is None else operand.dtype
        if dtype is None:
            continue
        if found is None:
            found, source = dtype, index
        elif dtype != found:
            raise GraphError(
                f"expected inputs of one type, found {type_name(found)} and {type_name(dtype)}",
                [(source, None), (index, None)],
            )
    return found


def broadcast(*shapes: Sequence[Dim]) -> Shape:
    """numpy's broadcasting. Errors blame the shapes by their position among the arguments."""
    first = tuple(shapes[0])
    for shape in shapes:
        if shape and shape != first[-len(shape) :]:
            break
    else:
        return first
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    setters = [(0, 0)] * rank
    for operand, shape in enumerate(shapes):
        for axis, dim in enumerate(shape):
            at = axis + rank - len(shape)
            known = result[at]
            if dim == 1 or dim == known:
                continue
            if known != 1 and isinstance(known, int) != isinstance(dim, int):
                assume_equal(known, dim)
            if known != 1 and isinstance(known, int):
                if isinstance(dim, int):
                    other = format_shape(shapes[setters[at][0]])
                    raise GraphError(
                        f"cannot broadcast {other} with {format_shape(shape)}: "
                        f"on axis {at}, expected {known} or 1, found {dim}",
                        [setters[at], (operand, axis)],
                    )
            elif known == 1 or isinstance(dim, int | Unknown):
                result[at], setters[at] = dim, (operand, axis)
            else:
                result[at] = maximum(known, dim)  # either may be the 1
    return tuple(result)


def filled(operands: Sequence[Any], count: int) -> tuple[Any, ...]:
    """Exactly `count` operands, with None for those left off the end."""
    return (*operands, *[None] * count)[:count]


def expect_fractions(operand: Any, slot: int) -> None:
    """For an operation that has no meaning on whole numbers."""
    if operand.dtype is not None and operand.dtype.kind in "biu":
        found = type_name(operand.dtype)
        raise GraphError(f"expected floating-point numbers, found {found}", [(slot, None)])


def expect_rank(operand: Any, slot: int, name: str, *ranks: int) -> None:
    if operand.ndim not in ranks:
        raise GraphError(
            f"expected {name} of rank {' or '.join(map(str, ranks))}, "
            f"found {format_shape(operand.shape)}",
            [(slot, None)],
        )


def expect_shape(
    operand: Any,
    slot: int,
    name: str,
    expected: Sequence[Dim | None],
    sources: Mapping[int, tuple[int, int | None]] | None = None,
) -> None:
    """An omitted operand, one of unknown rank and a size of None all pass.

    `sources` maps an axis to the (operand, axis) that set its expected size, to share the blame.
    """
    if operand is None:
        return
    try:
        expect_rank(operand, slot, name, len(expected))
    except Undecidable:
        return
    for axis, (found, wanted) in enumerate(zip(operand.shape, expected, strict=True)):
        if wanted is not None and differ(found, wanted):
            source = (sources or {}).get(axis)
            raise GraphError(
                f"expected {wanted} on axis {axis} of {name} {format_shape(operand.shape)}, "
                f"found {found}",
                [(slot, axis), *([source] if source else [])],
            )


def split_evenly(size: Dim, parts: int, what: str, blame: tuple[int, int | None]) -> Dim:
    """The size of each of `parts` equal parts, which `what` names: "heads", say."""
    if parts < 1:
        raise GraphError(f"the number of {what} must be at least 1, not {parts}")
    if isinstance(size, int) and size % parts:
        raise GraphError(f"a size of {size} cannot be split into {parts} {what}", [blame])
    return size // parts


def checked_shape(op: Op, *values: Any) -> tuple[Any, ...]:
    """The first output's shape, which is within the limits."""
    try:
        found = op.infer(*(None if value is None else Fact.of_value(value) for value in values))
        fact = found[0] if isinstance(found, tuple) else found
        shape = fact.shape
    except Undecidable as error:
        raise GraphError(f"an input is not of the kind that it takes: {error}") from error
    sizes = [size for size in shape if isinstance(size, int)]
    if min(sizes, default=0) < 0:
        raise GraphError(f"its output would be {format_shape(shape)}")
    limits.TENSOR_BYTES.check(math.prod(sizes) * fact.dtype.itemsize, "its output")
    return shape


def check_fits(shape: tuple[int, ...], dtype: Any, subject: str) -> None:
    """Raises `LimitError` for a tensor that is larger than this machine's memory."""
    limits.MEMORY_BYTES.check(
        math.prod(shape) * np.dtype(dtype).itemsize, f"{subject} will not fit in memory: it"
    )
