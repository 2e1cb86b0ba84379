"""Puts each card in a layer, and gives each wire one lane through the layers that it crosses."""

from __future__ import annotations

import networkx as nx
import numpy as np

from opscope.app.placement.loops import loop
from opscope.app.placement.network import Array, Network, grouped, starts_of


def card_graph(network: Network) -> nx.DiGraph:
    graph = nx.DiGraph()
    graph.add_nodes_from(range(len(network.across)))
    sources = network.wire_card[network.edge_wire]
    graph.add_edges_from(zip(sources.tolist(), network.edge_card.tolist(), strict=True))
    return graph


def backward_edges(network: Network) -> Array:
    """The edges without which there is no cycle: within one, those against the cards' order."""
    sources = network.wire_card[network.edge_wire]
    backward = np.flatnonzero(sources >= network.edge_card)
    if not len(backward):
        return backward
    component = np.zeros(len(network.across), np.int64)
    for index, cards in enumerate(nx.strongly_connected_components(card_graph(network))):
        component[list(cards)] = index
    return backward[component[sources[backward]] == component[network.edge_card[backward]]]


def rank_cards(network: Network) -> Array:
    count = len(network.across)
    generations = list(nx.topological_generations(card_graph(network)))
    order = np.array([card for generation in generations for card in generation], np.int64)
    rank = np.empty(count, np.int64)
    rank[order] = np.repeat(np.arange(len(generations)), list(map(len, generations)))
    wire_start = starts_of(np.bincount(network.wire_card, minlength=count))
    reader_start, by_wire = grouped(network.edge_wire, len(network.wire_card))
    input_start, by_card = grouped(network.edge_card, count)
    readers, inputs = network.edge_card[by_wire], network.edge_wire[by_card]
    _sink(order, rank, wire_start, reader_start, readers)
    deepest = np.zeros((2, len(network.wire_card)), np.int64)
    _find_deepest(rank, reader_start, readers, deepest[0], deepest[1])
    _lift(order, rank, wire_start, network.wire_card, input_start, inputs, deepest[0], deepest[1])
    return np.unique(rank, return_inverse=True)[1]


@loop
def _sink(
    order: Array, rank: Array, wire_start: Array, reader_start: Array, readers: Array
) -> None:
    """Move each card down to just above its first reader."""
    for index in range(len(order) - 1, -1, -1):
        card = order[index]
        first, last = reader_start[wire_start[card]], reader_start[wire_start[card + 1]]
        if first < last:
            highest = rank[readers[first]]
            for edge in range(first + 1, last):
                highest = min(highest, rank[readers[edge]])
            rank[card] = highest - 1


@loop
def _find_deepest(
    rank: Array, reader_start: Array, readers: Array, deepest: Array, runner_up: Array
) -> None:
    for wire in range(len(deepest)):
        for edge in range(reader_start[wire], reader_start[wire + 1]):
            depth = rank[readers[edge]]
            runner_up[wire] = max(runner_up[wire], min(depth, deepest[wire]))
            deepest[wire] = max(deepest[wire], depth)


@loop
def _lift(
    order: Array,
    rank: Array,
    wire_start: Array,
    wire_card: Array,
    input_start: Array,
    inputs: Array,
    deepest: Array,
    runner_up: Array,
) -> None:
    """Move a card back up where that shortens more lanes than it lengthens."""
    for card in order:
        gain, ceiling = wire_start[card] - wire_start[card + 1], 0
        for edge in range(input_start[card], input_start[card + 1]):
            wire = inputs[edge]
            ceiling = max(ceiling, rank[wire_card[wire]] + 1)
            if runner_up[wire] < deepest[wire] == rank[card]:
                gain += 1
                ceiling = max(ceiling, runner_up[wire])
        if gain > 0:
            rank[card] = min(rank[card], ceiling)


class Layers:
    """Vertices are the cards, then a stretch of lane for each layer that a wire crosses.

    Links join neighbouring layers. The edges come first, in their order, then a link into each
    stretch of lane.
    """

    def __init__(self, network: Network, rank: Array) -> None:
        self.cards = len(rank)
        origin = rank[network.wire_card]
        end = origin + 1
        np.maximum.at(end, network.edge_wire, rank[network.edge_card])
        lengths = end - origin - 1
        self.lane_start = starts_of(lengths)
        self.lane_wire = np.repeat(np.arange(len(origin)), lengths)
        lanes = np.arange(len(self.lane_wire))
        lane_layer = lanes - self.lane_start[self.lane_wire] + origin[self.lane_wire] + 1
        self.layer = np.concatenate((rank, lane_layer))
        self.count = len(self.layer)
        self.layer_start = starts_of(np.bincount(self.layer))
        self.link_wire = wire = np.concatenate((network.edge_wire, self.lane_wire))
        self.lower = np.concatenate((network.edge_card, self.cards + lanes))
        depth = self.layer[self.lower] - origin[wire] - 1
        in_lane = self.cards + self.lane_start[wire] + depth - 1
        self.upper = np.where(depth == 0, network.wire_card[wire], in_lane)
        self.link_offset = np.where(depth == 0, network.wire_offset[wire], 0.0)
        self.up_start, self.up_links = grouped(self.lower, self.count)
        self.down_start, self.down_links = grouped(self.upper, self.count)
        self.above, self.below = self.upper[self.up_links], self.lower[self.down_links]

    def sorted_by(self, key: Array) -> Array:
        """The vertices, layer by layer."""
        return np.lexsort((key, self.layer))
