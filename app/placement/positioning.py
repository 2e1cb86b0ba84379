"""Joins vertices into straight runs, and packs the runs on both sides of the main path."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opscope.app.placement.loops import loop
from opscope.app.placement.network import Array, Network, grouped
from opscope.app.placement.ordering import places_in
from opscope.app.placement.ranking import Layers

_CARD_CLEARANCE, _LANE_CLEARANCE = 10.0, 8.0
_MAIN_PATH = 1000.0
# Runs that lean on one another drift sideways. Shorter ones are tried until the width is in bounds.
_RUN_LENGTHS = (1 << 40, 128, 64, 32, 16, 8, 4, 1)
_WIDTH_FACTOR, _WIDTH_SLACK = 1.3, 400.0
_RELAXATIONS = 6


class Wishes(NamedTuple):
    """For each vertex, an axis to keep. Where it is not `firm`, it is only a guess."""

    axis: Array
    firm: Array


class Positions(NamedTuple):
    """For each vertex: its straight line, and how far its own space reaches on either side."""

    axis: Array
    shift: Array  # of the axis from the card's centre
    before: Array
    after: Array


def position(
    network: Network, layers: Layers, members: Array, wishes: Wishes | None, breaks: Array
) -> Positions:
    """No run but the main one goes on after a layer in `breaks`, where a column ends."""
    weight = _link_weights(network, layers, members)
    straight = _choose_straight_links(layers, members, weight, wishes)
    shift = np.zeros(layers.count)
    shift[layers.upper[straight]] = layers.link_offset[straight]
    before, after = np.full((2, layers.count), _LANE_CLEARANCE)
    half = network.across / 2 + _CARD_CLEARANCE
    before[: layers.cards] = half + shift[: layers.cards]
    after[: layers.cards] = half - shift[: layers.cards]
    bound = np.bincount(layers.layer, before + after).max() * _WIDTH_FACTOR + _WIDTH_SLACK
    for length in _RUN_LENGTHS:
        uncut = layers.layer[layers.lower[straight]] % length > 0
        uncut &= ~np.isin(layers.layer[layers.upper[straight]], breaks)
        kept = straight[uncut | (weight[straight] >= _MAIN_PATH)]
        runs = _Runs(layers, members, kept, weight)
        axis = runs.pack(before, after, wishes)
        if wishes or np.max(axis[runs.of] + after) - np.min(axis[runs.of] - before) <= bound:
            break
    runs.relax(axis, layers, weight, shift, wishes)
    return Positions(axis[runs.of], shift, before, after)


def _link_weights(network: Network, layers: Layers, members: Array) -> Array:
    """How much each link wants to be straight."""
    own = np.concatenate((network.weight, np.zeros(layers.count - layers.cards)))
    from_lane, to_lane = layers.upper >= layers.cards, layers.lower >= layers.cards
    between_cards = 4 + np.minimum(np.minimum(own[layers.upper], own[layers.lower]), 1)
    weight = np.select([from_lane & to_lane, from_lane, to_lane], [8.0, 3.0, 2.0], between_cards)
    came_by = np.full(layers.count, -1, np.int64)
    _sum_paths(members, layers.up_start, layers.up_links, layers.upper, own, came_by)
    _weigh_path(int(own.argmax()), came_by, layers.upper, weight)
    return weight


@loop
def _sum_paths(
    members: Array, up_start: Array, up_links: Array, upper: Array, total: Array, came_by: Array
) -> None:
    for vertex in members:
        best = -1.0
        for index in range(up_start[vertex], up_start[vertex + 1]):
            if total[upper[up_links[index]]] > best:
                came_by[vertex], best = up_links[index], total[upper[up_links[index]]]
        total[vertex] += max(best, 0.0)


@loop
def _weigh_path(vertex: int, came_by: Array, upper: Array, weight: Array) -> None:
    while came_by[vertex] >= 0:
        weight[came_by[vertex]] = _MAIN_PATH
        vertex = upper[came_by[vertex]]


def _choose_straight_links(
    layers: Layers, members: Array, weight: Array, wishes: Wishes | None
) -> Array:
    place = places_in(members)
    upper, lower = place[layers.upper], place[layers.lower]
    # Among equals, a card lines up with the middle one of its neighbours.
    off_centre = np.zeros(len(weight))
    for near, far in ((upper, lower), (lower, upper)):
        off_centre += np.abs(far - np.bincount(near, far)[near] / np.bincount(near)[near])
    candidates = np.lexsort((off_centre, -weight, layers.layer[layers.upper]))
    held = np.where(wishes.firm, wishes.axis, np.nan) if wishes else np.full(layers.count, np.nan)
    down, taken = np.full(layers.count, -1, np.int64), np.zeros(layers.count, np.bool_)
    _match(candidates, upper, lower, layers.layer[members], held[members], down, taken)
    return down[down >= 0]


@loop
def _match(
    candidates: Array,
    upper: Array,
    lower: Array,
    layer: Array,
    held: Array,
    down: Array,
    taken: Array,
) -> None:
    """Take each link that neither meets nor crosses one taken before. Vertices go by place."""
    for link in candidates:
        a, b = upper[link], lower[link]
        free = down[a] < 0 and not taken[b] and not abs(held[a] - held[b]) > 0
        for step in (-1, 1):
            other = a + step
            while free and other >= 0 and layer[other] == layer[a]:
                if down[other] >= 0:
                    free = (lower[down[other]] - b) * step > 0
                    break
                other += step
        if free:
            down[a], taken[b] = link, True
            if held[a] == held[a]:
                held[b] = held[a]


class _Runs:
    def __init__(self, layers: Layers, members: Array, straight: Array, weight: Array) -> None:
        top = np.arange(layers.count)
        top[layers.lower[straight]] = layers.upper[straight]
        while not np.array_equal(higher := top[top], top):
            top = higher
        self.of = (np.cumsum(top == np.arange(layers.count)) - 1)[top]
        self.count = int(self.of.max()) + 1
        heft = np.bincount(self.of[layers.lower[straight]], weight[straight], self.count)
        self.main = int(heft.argmax())
        adjacent = np.flatnonzero(np.diff(layers.layer[members]) == 0)
        self._pairs = members[adjacent], members[adjacent + 1]

    def pack(self, before: Array, after: Array, wishes: Wishes | None) -> Array:
        """Each run's axis: as near to the main run as its neighbours and its wish allow."""
        near, far = self._pairs
        left, right, gap = self.of[near], self.of[far], after[near] + before[far]
        right_start, by_left = grouped(left, self.count)
        left_start, by_right = grouped(right, self.count)
        self._rights = right_start, right[by_left], gap[by_left]
        self._lefts = left_start, left[by_right], gap[by_right]
        self._order = np.empty(self.count, np.int64)
        _sort_across(right_start, right[by_left], np.diff(left_start), self._order)
        wanted = np.full(self.count, np.nan)
        if wishes:
            wanted[self.of] = wishes.axis
            wanted[self.of[wishes.firm]] = wishes.axis[wishes.firm]
        axis = np.full(self.count, np.nan)
        axis[self.main] = np.nan_to_num(wanted[self.main])
        _push(self._order, *self._lefts, wanted, axis, 1.0)
        _push(self._order[::-1].copy(), *self._rights, wanted, axis, -1.0)
        return axis

    def relax(
        self, axis: Array, layers: Layers, weight: Array, shift: Array, wishes: Wishes | None
    ) -> None:
        """Let runs slide, within the room they have, towards what they are linked to."""
        upper, lower = self.of[layers.upper], self.of[layers.lower]
        bent = np.flatnonzero(upper != lower)
        offset = (layers.link_offset - shift[layers.upper])[bent]
        start, order = grouped(np.concatenate((upper[bent], lower[bent])), self.count)
        pulls = (
            np.concatenate((lower[bent], upper[bent]))[order],
            np.concatenate((-offset, offset))[order],
            np.tile(weight[bent], 2)[order],
        )
        fixed = np.arange(self.count) == self.main
        if wishes:
            fixed[self.of[wishes.firm]] = True
        movable = self._order[~fixed[self._order]]
        for _ in range(_RELAXATIONS):
            movable = movable[::-1].copy()
            _slide(movable, *self._lefts, *self._rights, start, *pulls, axis)


@loop
def _sort_across(start: Array, right: Array, waiting: Array, order: Array) -> None:
    count = 0
    for run in range(len(order)):
        if not waiting[run]:
            order[count] = run
            count += 1
    for done in range(len(order)):
        for index in range(start[order[done]], start[order[done] + 1]):
            waiting[right[index]] -= 1
            if not waiting[right[index]]:
                order[count] = right[index]
                count += 1


@loop
def _push(
    order: Array, start: Array, other: Array, gap: Array, wanted: Array, axis: Array, side: float
) -> None:
    """Place the runs that lean on placed ones. The second pass, to the left, places all others."""
    for run in order:
        if axis[run] == axis[run]:
            continue
        least = -np.inf
        for index in range(start[run], start[run + 1]):
            if side * axis[other[index]] + gap[index] > least:
                least = side * axis[other[index]] + gap[index]
        if least > -np.inf or side < 0:
            if side * wanted[run] > least:
                least = side * wanted[run]
            axis[run] = side * least if least > -np.inf else 0.0


@loop
def _slide(
    order: Array,
    left_start: Array,
    left: Array,
    left_gap: Array,
    right_start: Array,
    right: Array,
    right_gap: Array,
    start: Array,
    other: Array,
    offset: Array,
    weight: Array,
    axis: Array,
) -> None:
    for run in order:
        low, high = -np.inf, np.inf
        for index in range(left_start[run], left_start[run + 1]):
            low = max(low, axis[left[index]] + left_gap[index])
        for index in range(right_start[run], right_start[run + 1]):
            high = min(high, axis[right[index]] - right_gap[index])
        first, last = start[run], start[run + 1]
        cheapest = np.inf
        for choice in range(first, last, (last - first) // 8 + 1):
            tried, cost = min(max(axis[other[choice]] + offset[choice], low), high), 0.0
            for index in range(first, last):
                apart = abs(axis[other[index]] + offset[index] - tried)
                cost += weight[index] * (apart + 60.0 if apart else 0.0)  # a bend costs too
            if cost + abs(tried) * 0.01 < cheapest:
                cheapest, axis[run] = cost + abs(tried) * 0.01, tried
