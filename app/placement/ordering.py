"""Orders each layer so that few links cross."""

from __future__ import annotations

import numpy as np

from opscope.app.placement.loops import loop
from opscope.app.placement.network import Array
from opscope.app.placement.ranking import Layers

_ROUNDS = 4


def places_in(members: Array) -> Array:
    place = np.empty_like(members)
    place[members] = np.arange(len(members))
    return place


def order_layers(layers: Layers) -> Array:
    """The vertices, layer by layer: the best order met in sweeps from two depth-first starts."""
    # A card's outputs leave it in their order, which breaks ties between their readers.
    bias = np.tanh(layers.link_offset / 500) * 0.4
    downward = (layers.up_start, layers.above, bias[layers.up_links], 1)
    upward = (layers.down_start, layers.below, np.zeros(len(bias)), -1)
    scratch, tree = np.zeros(layers.count), np.zeros(layers.count + 1, np.int64)
    best, fewest = np.arange(layers.count), np.inf
    for first, second in ((downward, upward), (upward, downward)):
        members = _depth_first_order(layers, first[3])
        place = places_in(members)
        for _ in range(_ROUNDS):
            for side in (second, first):
                _sweep(layers.layer_start, members, place, scratch, *side)
            _swap_neighbours(layers.layer_start, members, place, *downward[:2], *upward[:2])
            found = _count_crossings(layers.layer_start, members, place, *upward[:2], tree)
            if found >= fewest and _ > 0:
                break
            if found < fewest:
                best, fewest = members.copy(), found
            if not fewest:
                return best
    return best


def _depth_first_order(layers: Layers, direction: int) -> Array:
    start, following = (
        (layers.down_start, layers.below) if direction > 0 else (layers.up_start, layers.above)
    )
    roots = np.argsort(layers.layer * direction, kind="stable")
    visited = np.full(layers.count, -1, np.int64)
    _visit(roots, start, following, visited, np.empty(len(following) + 1, np.int64))
    return layers.sorted_by(visited)


@loop
def _visit(roots: Array, start: Array, following: Array, visited: Array, stack: Array) -> None:
    clock = 0
    for root in roots:
        stack[0], depth = root, 1
        while depth:
            depth -= 1
            vertex = stack[depth]
            if visited[vertex] < 0:
                visited[vertex] = clock
                clock += 1
                for link in range(start[vertex + 1] - 1, start[vertex] - 1, -1):
                    stack[depth] = following[link]
                    depth += 1


@loop
def _sweep(
    layer_start: Array,
    members: Array,
    place: Array,
    key: Array,
    start: Array,
    other: Array,
    bias: Array,
    direction: int,
) -> None:
    """Sort each layer by the mean place of its neighbours in the layer before."""
    count = len(layer_start) - 1
    for step in range(1, count):
        layer = step if direction > 0 else count - 1 - step
        first, last = layer_start[layer], layer_start[layer + 1]
        if last - first < 2:
            continue
        mean = -1.0
        for index in range(first, last):
            vertex = members[index]
            if start[vertex] < start[vertex + 1]:  # or else it stays beside its predecessor
                total = 0.0
                for link in range(start[vertex], start[vertex + 1]):
                    total += place[other[link]] + bias[link]
                mean = total / (start[vertex + 1] - start[vertex])
            key[vertex] = mean
        for index in range(first + 1, last):
            vertex, slot = members[index], index
            while slot > first and key[members[slot - 1]] > key[vertex]:
                members[slot] = members[slot - 1]
                slot -= 1
            members[slot] = vertex
        for index in range(first, last):
            place[members[index]] = index


@loop
def _swap_neighbours(
    layer_start: Array,
    members: Array,
    place: Array,
    up_start: Array,
    above: Array,
    down_start: Array,
    below: Array,
) -> None:
    for layer in range(len(layer_start) - 1):
        first, last = layer_start[layer], layer_start[layer + 1]
        index = first
        while index < last - 1:
            left, right, gain = members[index], members[index + 1], 0
            for start, other in ((up_start, above), (down_start, below)):
                for a in range(start[left], start[left + 1]):
                    for b in range(start[right], start[right + 1]):
                        apart = place[other[a]] - place[other[b]]
                        gain += (apart > 0) - (apart < 0)
            if gain > 0:
                members[index], members[index + 1] = right, left
                place[right], place[left] = index, index + 1
            index += -1 if gain > 0 and index > first else 1


@loop
def _count_crossings(
    layer_start: Array, members: Array, place: Array, start: Array, below: Array, tree: Array
) -> int:
    """`tree` is a Fenwick tree of the links that have ended at each place of the next layer."""
    total = 0
    for layer in range(len(layer_start) - 2):
        end, size = layer_start[layer + 2], layer_start[layer + 2] - layer_start[layer + 1]
        for index in range(size + 1):
            tree[index] = 0
        for index in range(layer_start[layer], layer_start[layer + 1]):
            vertex = members[index]
            for link in range(start[vertex], start[vertex + 1]):
                at = end - place[below[link]] - 1
                while at > 0:
                    total += tree[at]
                    at -= at & -at
            for link in range(start[vertex], start[vertex + 1]):
                at = end - place[below[link]]
                while at <= size:
                    tree[at] += 1
                    at += at & -at
    return total
