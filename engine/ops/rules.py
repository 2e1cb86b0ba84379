"""Checks that many shape rules share. They work on concrete shapes too."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, Shape, Unknown, format_shape, maximum
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import Layout, type_name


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
