"""Checks that many shape rules share. They work on concrete shapes too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, Shape, Unknown, format_shape, maximum
from opscope.engine.graph.layout import type_name


def axis_index(axis: int, rank: int, operand: int = 0) -> int:
    """A possibly negative axis, counted from the front."""
    if not -rank <= axis < rank:
        raise GraphError(
            f"axis {axis} does not exist in a tensor of rank {rank}", [(operand, None)]
        )
    return axis % rank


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
    if all(shape == first or not shape for shape in shapes[1:]):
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
