"""Folds a long placement into columns, as a newspaper does with text."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opscope.app.placement.network import (
    END_ACROSS,
    END_ALONG,
    START_ACROSS,
    START_ALONG,
    TRACK,
    Array,
    Network,
    Placement,
)
from opscope.app.placement.ranking import Layers
from opscope.app.placement.routing import ENTRY, TRACK_PITCH

_GUTTER = 64.0


def choose_breaks(network: Network, layers: Layers, whole: Placement, aspect: float) -> Array:
    """The last layer of each column but the last, for a result of about this across/along ratio."""
    count = len(layers.layer_start) - 1
    top = _tops(whole, count)
    crossing = np.bincount(layers.layer[layers.upper], minlength=count)
    length = float(np.max(whole.start + network.along))
    low, high = _extents(network, whole, layers.layer[: layers.cards], count)
    best, best_size = np.zeros(0, np.int64), np.inf
    for columns in np.unique(np.geomspace(1, max(count // 4, 1), 48).astype(int)):
        ideal = np.searchsorted(top, np.arange(1, columns) * length / columns) - 1
        reach = min(count // columns // 12, 8)
        near = np.clip(ideal[:, None] + sorted(range(-reach, reach + 1), key=abs), 0, count - 2)
        breaks = np.unique(near[np.arange(len(near)), crossing[near].argmin(axis=1)])
        first = np.concatenate(([0], breaks + 1))
        widths = np.maximum.reduceat(high, first) - np.minimum.reduceat(low, first) + 2 * _GUTTER
        across = widths.sum() + crossing[breaks].sum() * 3 * TRACK_PITCH  # down a lane, and up
        size = max(across / aspect, np.diff([*top[first], length]).max())
        if size < best_size:
            best, best_size = breaks, size
    return best


def wrap(network: Network, whole: Placement, breaks: Array) -> Placement:
    """Wires leave the foot of a column, climb the gutter and enter the head of the next."""
    rank, level = whole.layering.rank, whole.piece_level
    column, piece_column = whole.column, np.searchsorted(breaks, level)
    low, high = _extents(network, whole, column, len(breaks) + 1)
    for end, at in ((START_ACROSS, piece_column), (END_ACROSS, np.searchsorted(breaks, level + 1))):
        np.minimum.at(low, at, whole.pieces[:, end])
        np.maximum.at(high, at, whole.pieces[:, end])
    cut = np.flatnonzero(np.isin(level, breaks))
    gutter, lane = piece_column[cut], np.zeros(len(cut))
    lanes = np.zeros(len(breaks) + 1)
    for index in range(len(breaks)):
        found, lane[gutter == index] = np.unique(
            -whole.pieces[cut[gutter == index], START_ACROSS], return_inverse=True
        )
        lanes[index] = len(found)
    left = np.concatenate(([0], np.cumsum(high - low + 2 * _GUTTER + lanes * TRACK_PITCH)))
    sideways = left[:-1] - low
    head = _tops(whole, int(rank.max()) + 1)[np.concatenate(([0], breaks + 1))]

    pieces = whole.pieces.copy()
    pieces[:, [START_ACROSS, END_ACROSS]] += sideways[piece_column, None]
    pieces[:, [START_ALONG, TRACK, END_ALONG]] -= head[piece_column, None]
    leaving, entering = pieces[cut], whole.pieces[cut]
    climb = (high + sideways)[gutter] + _GUTTER + lane * TRACK_PITCH
    leaving[:, TRACK] = np.diff(head)[gutter] + lane * TRACK_PITCH
    leaving[:, END_ACROSS] = entering[:, START_ACROSS] = climb
    leaving[:, END_ALONG] = entering[:, START_ALONG] = 0
    entering[:, TRACK] = -ENTRY - (lanes[gutter] - lane) * TRACK_PITCH
    entering[:, END_ACROSS] += sideways[gutter + 1]
    entering[:, END_ALONG] -= head[gutter + 1]
    pieces[cut] = entering
    room = np.clip(
        whole.label_room, *(side[column[network.wire_card], None] for side in (low - 40, high + 40))
    )
    return replace(
        whole,
        centre=whole.centre + sideways[column],
        start=whole.start - head[column],
        port=whole.port + sideways[column[network.edge_card]],
        label_room=room + sideways[column[network.wire_card], None],
        pieces=np.concatenate((pieces, leaving)),
        piece_wire=np.concatenate((whole.piece_wire, whole.piece_wire[cut])),
        piece_edge=np.concatenate((whole.piece_edge, np.full(len(cut), -1))),
        piece_level=np.concatenate((level, level[cut])),
    )


def _tops(placement: Placement, count: int) -> Array:
    top = np.zeros(count)
    top[placement.layering.rank] = placement.start
    return top


def _extents(network: Network, placement: Placement, part: Array, count: int) -> Array:
    """How far the cards of each part reach across."""
    extents = np.stack((np.full(count, np.inf), np.full(count, -np.inf)))
    np.minimum.at(extents[0], part, placement.centre - network.across / 2)
    np.maximum.at(extents[1], part, placement.centre + network.across / 2)
    return extents
