"""Gives each edge a port, and each wire a track of its own between two layers."""

from __future__ import annotations

import numpy as np

from opscope.app.placement.loops import loop
from opscope.app.placement.network import (
    END_ALONG,
    Array,
    Layering,
    Network,
    Placement,
    grouped,
    starts_of,
)
from opscope.app.placement.positioning import Positions
from opscope.app.placement.ranking import Layers

PORT_PITCH, PORT_INSET = 16.0, 12.0
TRACK_PITCH = 8.0
ENTRY = 14.0  # the straight stretch before a port
_WIDEST_LABEL = 200.0  # beyond its card


def route(
    network: Network, layers: Layers, members: Array, at: Positions, breaks: Array
) -> Placement:
    """No piece runs on through the gaps after the layers in `breaks`."""
    cards, edges = layers.cards, len(network.edge_card)
    centre = at.axis - at.shift
    source = centre[layers.upper] + layers.link_offset
    target = at.axis[layers.lower]
    target[:edges] = _ports(network, source[:edges], centre[:cards], at.axis[:cards])
    level = layers.layer[layers.upper]
    track, tracks = _tracks(layers, level, source, target)
    height = np.zeros(len(tracks))
    np.maximum.at(height, layers.layer[:cards], network.along)
    gaps = network.label_band + tracks * TRACK_PITCH + ENTRY + 4 * (tracks > 0)
    top = np.concatenate(([0.0], np.cumsum(height + gaps)))
    leaving = (top[:-1] + height)[layers.layer]
    leaving[:cards] = top[layers.layer[:cards]] + network.along
    turn = top[level] + height[level] + network.label_band + 4 + track * TRACK_PITCH
    pieces = np.stack((source, leaving[layers.upper], turn, target, top[level + 1]), axis=1)

    # A stretch of lane that only runs straight on is drawn by the piece before it.
    runs_on = (layers.upper >= cards) & (layers.lower >= cards) & (source == target)
    runs_on &= (np.diff(layers.down_start)[layers.upper] == 1) & ~np.isin(level, breaks)
    stops = np.arange(layers.count)
    stops[layers.upper[runs_on]] = layers.count
    stops = np.minimum.accumulate(stops[::-1])[::-1]
    pieces[edges:, END_ALONG] = leaving[stops[cards:]]
    kept = np.flatnonzero(~runs_on)
    return Placement(
        centre[:cards],
        top[layers.layer[:cards]],
        np.searchsorted(breaks, layers.layer[:cards]),
        target[:edges],
        _label_room(network, layers, members, at),
        pieces[kept],
        layers.link_wire[kept],
        np.where(kept < edges, kept, -1),
        level[kept],
        Layering(layers.layer[:cards], at.axis[:cards], layers.lane_start, at.axis[cards:]),
    )


def _ports(network: Network, source: Array, centre: Array, axis: Array) -> Array:
    start, _ = grouped(network.edge_card, len(centre))
    order = np.lexsort((source, network.edge_card))
    reach = np.maximum(network.across / 2 - PORT_INSET, 0)
    spread, port = np.empty((2, len(order)))
    _spread_ports(start, source[order], centre - reach, centre + reach, axis, spread)
    port[order] = spread
    return port


@loop
def _spread_ports(
    start: Array, source: Array, low: Array, high: Array, axis: Array, port: Array
) -> None:
    """Ports lie in the order of their sources, and right beneath them where they can."""
    for card in range(len(axis)):
        first, last = start[card], start[card + 1] - 1
        if first > last:
            continue
        pitch = min(PORT_PITCH, (high[card] - low[card]) / max(last - first, 1))
        middle = first
        for edge in range(first, last + 1):
            if abs(source[edge] - axis[card]) < abs(source[middle] - axis[card]):
                middle = edge
        if source[middle] == axis[card]:  # crowd the others rather than bend a straight edge
            tight = (axis[card] - low[card]) / max(middle - first, 1)
            tight = min(tight, (high[card] - axis[card]) / max(last - middle, 1))
            pitch = min(pitch, max(tight, pitch * 0.6))
        for step in (1, -1):
            for edge in range(middle, last + 1 if step > 0 else first - 1, step):
                least = low[card] + (edge - first) * pitch
                most = high[card] - (last - edge) * pitch
                wanted = axis[card]
                if edge != middle:
                    beside = port[edge - step] + step * pitch
                    least, most = (beside, most) if step > 0 else (least, beside)
                    wanted = beside + step * pitch
                if low[card] <= source[edge] <= high[card]:
                    wanted = source[edge]
                port[edge] = min(max(wanted, least), most)


def _tracks(layers: Layers, level: Array, source: Array, target: Array) -> tuple[Array, Array]:
    """Each link's track, and how many tracks follow each layer. A wire's links share one."""
    count = len(layers.layer_start) - 1
    bent = np.flatnonzero(source != target)
    key = level[bent] * len(layers.lane_start) + layers.link_wire[bent]
    _, first, bus = np.unique(key, return_index=True, return_inverse=True)
    origin, bus_level = source[bent[first]], level[bent[first]]
    low, high = origin.copy(), origin.copy()
    np.minimum.at(low, bus, target[bent])
    np.maximum.at(high, bus, target[bent])
    # Of wires that head the same way, the foremost turns first, so that they do not cross.
    rightward = high - origin > origin - low
    order = np.lexsort((np.where(rightward, -origin, origin), rightward, bus_level))
    stacked, bus_track = np.zeros((2, len(order)), np.int64)
    start = starts_of(np.bincount(bus_level, minlength=count))
    _stack(start, low[order], high[order], origin[order], stacked)
    bus_track[order] = stacked
    track, tracks = np.zeros(len(level), np.int64), np.zeros(count, np.int64)
    track[bent] = bus_track[bus]
    np.maximum.at(tracks, bus_level, bus_track + 1)
    return track, tracks


@loop
def _stack(start: Array, low: Array, high: Array, origin: Array, track: Array) -> None:
    for level in range(len(start) - 1):
        first, last = start[level], start[level + 1]
        for bus in range(first, last):
            for other in range(first, bus):
                if low[bus] < high[other] + 6 and low[other] < high[bus] + 6:
                    track[bus] = max(track[bus], track[other] + 1)
        # A wire must have left a line before another comes down on it.
        for bus in range(first, last):
            for other in range(first, bus):
                if origin[bus] != origin[other] and (
                    origin[bus] == low[other] or origin[bus] == high[other]
                ):
                    for beneath in range(first, last):
                        if beneath != other:
                            track[other] = max(track[other], track[beneath] + 1)


def _label_room(network: Network, layers: Layers, members: Array, at: Positions) -> Array:
    """Up to the next lane, or half way to the next card or output."""
    low, high = at.axis - at.before, at.axis + at.after
    adjacent = np.flatnonzero(np.diff(layers.layer[members]) == 0)
    near, far = members[adjacent], members[adjacent + 1]
    free = np.minimum(low[far] - high[near], _WIDEST_LABEL)
    to_left, to_right = np.full((2, layers.count), _WIDEST_LABEL)
    to_left[far] = np.where(near < layers.cards, free / 2, free)
    to_right[near] = np.where(far < layers.cards, free / 2, free)
    card = network.wire_card
    room = np.stack(((low - to_left)[card], (high + to_right)[card]), axis=1)
    leaving = (at.axis - at.shift)[card] + network.wire_offset
    shared = np.flatnonzero(np.diff(card) == 0)
    room[shared, 1] = room[shared + 1, 0] = (leaving[shared] + leaving[shared + 1]) / 2
    return room
