"""Facts that hold for each of several values: both branches, every iteration, all elements."""

from __future__ import annotations

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Unknown
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import Layout

EMPTY = "the sequence is empty"  # the reason of a fact that any claim about its elements fits


def either(a: Fact, b: Fact, reason: str) -> Fact:
    """What is true of both. Where they differ, `reason` says why it is unknown."""
    for one, other in ((a, b), (b, a)):
        if one.reason == EMPTY and one.layout.container == other.layout.container == "sequence":
            return other
    if a.same_as(b):
        return in_container(a, a.layout.container, keep_content=True)
    first, second = a.layout, b.layout
    shape = None
    if first.shape is not None and second.shape is not None and a.ndim == b.ndim:
        shape = tuple(
            x if x == y or isinstance(x, Unknown) else Unknown(reason)
            for x, y in zip(first.shape, second.shape, strict=True)
        )
    dtype = second.dtype if first.dtype is None else first.dtype
    container = max(first.container, second.container, key=len)  # "optional" covers its absence
    why = (a.reason or b.reason or reason) if shape is None else ""
    return Fact(Layout(dtype, shape, container=container), reason=why)


def in_container(fact: Fact, container: str, keep_content: bool = False) -> Fact:
    """The same elements, in plain format, in another container or in none."""
    layout = Layout(fact.dtype, fact.layout.shape, container=container)
    return Fact(layout, fact.content if keep_content else None, fact.reason)


def element_of(sequence: Fact, operand: int = 0) -> Fact:
    """What holds for every element of a sequence."""
    if not sequence.layout.container and sequence.dtype is not None:
        raise GraphError("expected a sequence, found a tensor", [(operand, None)])
    return in_container(sequence, "")
