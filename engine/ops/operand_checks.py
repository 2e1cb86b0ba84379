"""Checks of operands whose sizes follow from others'. They take facts and arrays alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, differ, format_shape
from opscope.engine.graph.fact import Undecidable


def filled(operands: Sequence[Any], count: int) -> tuple[Any, ...]:
    """Exactly `count` operands, with None for those left off the end."""
    return (*operands, *[None] * count)[:count]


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
