"""The layered placement, from ranks to routes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opscope.app.placement.network import (
    END_ALONG,
    START_ALONG,
    TRACK,
    Array,
    Layering,
    Network,
    Placement,
)
from opscope.app.placement.ordering import order_layers
from opscope.app.placement.positioning import position
from opscope.app.placement.ranking import Layers, backward_edges, rank_cards
from opscope.app.placement.routing import route
from opscope.app.placement.stability import Earlier, wishes_from
from opscope.app.placement.wrapping import choose_breaks, wrap


def place(network: Network, earlier: Earlier | None = None, aspect: float = 0.0) -> Placement:
    """Cards that `earlier` knows stay where they were, unless they must make room.

    With an `aspect`, the result is wrapped into columns to approach that across/along ratio.
    """
    if not len(network.across):
        none, no_index = np.zeros(0), np.zeros(0, np.int64)
        layering = Layering(no_index, none, np.zeros(1, np.int64), none)
        room, pieces = np.zeros((0, 2)), np.zeros((0, 5))
        return Placement(
            none, none, no_index, none, room, pieces, no_index, no_index, no_index, layering
        )
    backward = backward_edges(network)
    if not len(backward):
        return _place_acyclic(network, earlier, aspect)
    if earlier:
        new = np.full(len(backward), -1)
        card, wire = np.concatenate((earlier.card, new, new)), np.concatenate((earlier.wire, new))
        earlier = earlier._replace(card=card, wire=wire)
    placement = _place_acyclic(_with_turns(network, backward), earlier, aspect)
    return _without_turns(placement, network, backward)


def _place_acyclic(network: Network, earlier: Earlier | None, aspect: float) -> Placement:
    layers = Layers(network, rank_cards(network))
    wishes = wishes_from(earlier, network, layers) if earlier else None
    members = layers.sorted_by(wishes.axis) if wishes else order_layers(layers)
    breaks = np.zeros(0, np.int64)
    placement = route(
        network, layers, members, position(network, layers, members, wishes, breaks), breaks
    )
    if aspect and len(breaks := choose_breaks(network, layers, placement, aspect)):
        positions = position(network, layers, members, wishes, breaks)
        return wrap(network, route(network, layers, members, positions, breaks), breaks)
    return placement


def _with_turns(network: Network, backward: Array) -> Network:
    """Each backward edge becomes forward ones, with two cards of no size at which it turns.

    The upper feeds the edge's reader and the lower, which also reads the edge's wire.
    """
    count, cards = len(backward), len(network.across)
    upper, lower = cards + np.arange(count), cards + count + np.arange(count)
    returning = len(network.wire_card) + np.arange(count)
    edge_wire = np.concatenate((network.edge_wire, returning, network.edge_wire[backward]))
    edge_wire[backward] = returning
    across, along, weight = (np.pad(sizes, (0, 2 * count)) for sizes in network[:3])
    wires = np.concatenate((network.wire_card, upper)), np.pad(network.wire_offset, (0, count))
    edge_card = np.concatenate((network.edge_card, lower, lower))
    return Network(across, along, weight, *wires, edge_wire, edge_card, network.label_band)


def _without_turns(placement: Placement, network: Network, backward: Array) -> Placement:
    cards, wires, edges = len(network.across), len(network.wire_card), len(network.edge_card)
    pieces, count = placement.pieces.copy(), len(backward)
    # Trim the ends that stick out beyond the turns. The edges' pieces come first, in order.
    turning = pieces[edges : edges + 2 * count].reshape(2, count, 5)
    turning[:, :, END_ALONG] = turning[:, :, TRACK].max(axis=0)
    returning = np.flatnonzero(placement.piece_wire >= wires)
    upper = cards + placement.piece_wire[returning] - wires
    topmost = returning[placement.piece_level[returning] == placement.layering.rank[upper]]
    pieces[topmost, START_ALONG] = pieces[topmost, TRACK]
    real_wire = np.concatenate((np.arange(wires), network.edge_wire[backward]))
    return replace(
        placement,
        centre=placement.centre[:cards],
        start=placement.start[:cards],
        column=placement.column[:cards],
        port=placement.port[:edges],
        label_room=placement.label_room[:wires],
        pieces=pieces,
        piece_wire=real_wire[placement.piece_wire],
        piece_edge=np.where(placement.piece_edge < edges, placement.piece_edge, -1),
    )
