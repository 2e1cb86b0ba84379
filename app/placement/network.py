"""What placement takes and gives.

Data flows *along*, and a layer spreads *across*; top-down, those are y and x. A *wire* is a tensor
leaving a card, and an *edge* one reading of it.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

# A piece of a wire runs along from its start, turns across at its track, and turns along again.
START_ACROSS, START_ALONG, TRACK, END_ACROSS, END_ALONG = range(5)


class Network(NamedTuple):
    across: Array  # each card's size
    along: Array
    weight: Array  # the main path is the heaviest
    wire_card: Array  # ascending
    wire_offset: Array  # from the card's centre; ascending within a card
    edge_wire: Array
    edge_card: Array
    label_band: float  # free space after each layer

    def same_as(self, other: Network) -> bool:
        pairs: Iterable[tuple[Any, Any]] = zip(self, other, strict=True)
        return all(np.array_equal(a, b) for a, b in pairs)


class Layering(NamedTuple):
    """What the next placement needs in order to leave cards where they are."""

    rank: Array  # of each card
    axis: Array  # where each card's straight line crosses it
    lane_start: Array  # for each wire, into `lane_axis`
    lane_axis: Array


@dataclass(frozen=True)
class Placement:
    centre: Array  # of each card, across
    start: Array  # along
    column: Array  # that each card was wrapped into
    port: Array  # where each edge enters its card, across
    label_room: Array  # (wires, 2): the span across that a wire's label may take
    pieces: Array  # (pieces, 5)
    piece_wire: Array
    piece_edge: Array  # the edge that it ends, or -1 within a lane
    piece_level: Array  # grows along a wire
    layering: Layering


def starts_of(counts: Array) -> Array:
    """Where each run begins, and the last one ends, when runs of these lengths are joined."""
    return np.concatenate(([0], np.cumsum(counts))).astype(np.int64)


def grouped(keys: Array, count: int) -> tuple[Array, Array]:
    """`order[start[k]:start[k + 1]]` are the indices whose key is k. Returns (start, order)."""
    return starts_of(np.bincount(keys, minlength=count)), np.argsort(keys, kind="stable")
