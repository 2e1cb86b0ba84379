"""Carries positions over from the placement before an edit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opscope.app.placement.network import Array, Layering, Network
from opscope.app.placement.positioning import Wishes
from opscope.app.placement.ranking import Layers

_GUESS_ROUNDS = 40


class Earlier(NamedTuple):
    """`card` and `wire` give each one's index in that placement, or -1 if it is new."""

    layering: Layering
    wire_card: Array
    card: Array
    wire: Array


def wishes_from(earlier: Earlier, network: Network, layers: Layers) -> Wishes:
    old, axis = earlier.layering, np.full(layers.count, np.nan)
    known = np.flatnonzero(earlier.card >= 0)
    axis[known] = old.axis[earlier.card[known]]

    # Layers may have been added or removed: the cards in one say which it used to be.
    old_layer = np.zeros(len(layers.layer_start) - 1, np.int64)
    np.maximum.at(old_layer, layers.layer[known], old.rank[earlier.card[known]])
    old_layer = np.maximum.accumulate(old_layer)
    lanes = np.flatnonzero(earlier.wire[layers.lane_wire] >= 0)
    wire = earlier.wire[layers.lane_wire[lanes]]
    length = np.diff(old.lane_start)[wire]
    depth = old_layer[layers.layer[layers.cards + lanes]] - old.rank[earlier.wire_card[wire]] - 1
    index = old.lane_start[wire] + np.clip(depth, 0, length - 1)
    axis[layers.cards + lanes[length > 0]] = old.lane_axis[index[length > 0]]

    firm = ~np.isnan(axis)
    _guess_the_rest(axis, layers, float(np.max(axis[known] + network.across[known])))
    return Wishes(axis, firm)


def _guess_the_rest(axis: Array, layers: Layers, outside: float) -> None:
    """A new vertex goes just beside a neighbour, or outside everything if it has none."""
    upper, lower = layers.upper, layers.lower
    for _ in range(_GUESS_ROUNDS):
        open_links = np.isnan(axis[upper]) | np.isnan(axis[lower])
        upper, lower = upper[open_links], lower[open_links]
        for new, placed in ((lower, upper), (upper, lower)):
            ready = np.isnan(axis[new]) & ~np.isnan(axis[placed])
            beside = axis[placed[ready]]
            axis[new[ready]] = beside + np.where(beside < 0, -1, 1)
    axis[np.isnan(axis)] = outside
