"""What features ask the canvas to show on top of the graph. Nodes go by id."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtGui import QImage

if TYPE_CHECKING:
    from opscope.engine.graph.layout import Layout

VALUES = "values"  # the key of a thumbnail's text, which is drawn in place of its pixels


class Selection(NamedTuple):
    """Selected nodes, or else one tensor: an edge, an input, an output or a constant's row."""

    nodes: tuple[int, ...] = ()
    tensor: str | None = None


class Colouring(NamedTuple):
    """`values` run from 0 to 1 along the theme's heat ramp; `low` and `high` label the legend."""

    title: str
    values: Mapping[int, float]
    low: str
    high: str


@dataclass(frozen=True)
class Marks:
    executed: Set[int] = frozenset()
    stale: Set[int] = frozenset()  # executed, but an edit or a patch has outdated the result
    current: int | None = None
    failed: int | None = None  # where the run stopped with an error
    breakpoints: Set[int] = frozenset()
    nonfinite: Set[int] = frozenset()
    fallback: Set[int] = frozenset()
    thumbnails: Mapping[int, QImage] = field(default_factory=dict)
    colouring: Colouring | None = None
    highlighted: Set[int] = frozenset()  # when there are any, all other nodes are dimmed
    tags: Mapping[int, str] = field(default_factory=dict)  # a word beside a card: "added"
    # What the run gave each tensor, by its producer, or -1 for an input, and its name.
    sizes: Mapping[tuple[int, str], tuple[int, ...]] = field(default_factory=dict)

    def size_beyond(self, layout: Layout | None, node: int, name: str) -> tuple[int, ...] | None:
        """A tensor's size in the run, if that fills in what `layout` leaves open."""
        size, shape = self.sizes.get((node, name)), layout.shape if layout else None
        if size is None or shape is None:
            return size
        # After an edit the run's size may be out of date.
        agrees = len(shape) == len(size) and all(
            dim == real for dim, real in zip(shape, size, strict=True) if isinstance(dim, int)
        )
        return size if agrees and shape != size else None
