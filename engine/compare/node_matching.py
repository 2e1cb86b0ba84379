"""Pairs the nodes of two graphs: by name, then by their weights, then by where they stand."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from opscope.engine.compare.graph_index import WEIGHTED, GraphIndex
from opscope.engine.compare.weight_prints import pairs_by_weights
from opscope.engine.graph.node import Node

# Converters add and drop these freely, so they put no distance between two nodes.
_SEE_THROUGH = frozenset(("quantiser", "identity", "cast", "reorder", "dropout", "transpose"))
_FARTHEST = 16  # nodes that one side may have where the other has none, such as a spelled-out GELU
_MOST_VISITED = 400


class NodeMatch:
    """`pairs` and `inputs` map the first graph's node ids and input names to the second's."""

    def __init__(self, first: GraphIndex, second: GraphIndex) -> None:
        self.first, self.second = first, second
        self.pairs: dict[int, Node] = {}
        self.taken: set[int] = set()
        self.inputs = pair_names(
            list(first.graph.required_inputs), list(second.graph.required_inputs)
        )
        self._by_name()
        if len(self.pairs) < len(first.nodes) and len(self.taken) < len(second.nodes):
            self._futures = _futures(first), _futures(second)
            for node, twin in pairs_by_weights(first, second):
                self._pair(node, twin)
            self._upstream(chains_only=True)
            self._downstream()
            self._upstream(chains_only=False)

    def _pair(self, node: Node, twin: Node) -> None:
        if node.id not in self.pairs and twin.id not in self.taken:
            self.pairs[node.id] = twin
            self.taken.add(twin.id)

    def _by_name(self) -> None:
        named = {node.name: node for node in self.second.nodes if node.name == node.label}
        for node in self.first.nodes:
            twin = named.get(node.name) if node.name == node.label else None
            if twin and (twin.outputs == node.outputs or self._alike(node, twin)):
                self._pair(node, twin)
        for node in self.first.nodes:
            twin = self.second.graph.producer(next(iter(node.outputs), ""))
            if twin and self.second.kind(twin) == self.first.kind(node):
                self._pair(node, twin)

    def _alike(self, node: Node, twin: Node) -> bool:
        sizes = _size(self.first, node), _size(self.second, twin)
        return self.first.kind(node) == self.second.kind(twin) and (
            None in sizes or sizes[0] == sizes[1]
        )

    def _upstream(self, chains_only: bool) -> None:
        """What feeds the same slot of two paired nodes, and is of one kind, is paired too."""
        first, second = self.first, self.second
        for node in reversed(first.nodes):
            twin = self.pairs.get(node.id)
            if twin is None or len(node.inputs) != len(twin.inputs):
                continue
            for name, other in zip(node.inputs, twin.inputs, strict=True):
                a, b = first.graph.producer(name), second.graph.producer(other)
                is_constant = name in first.constants or other in second.constants
                if not a or not b or is_constant or not self._alike(a, b):
                    continue
                forks = len(first.users(a)), len(second.users(b)), len(first.data_inputs(node))
                if not chains_only or forks == (1, 1, 1):
                    self._pair(a, b)

    def _downstream(self) -> None:
        """Look for each node's twin just past the twin of its nearest paired ancestor."""
        first = self.first
        # For each tensor: where to start looking, how recently that was, and the distance since.
        leads: dict[str, tuple[int, Sequence[str], int]] = {
            name: (-1, (other,), 0) for name, other in self.inputs.items()
        }
        for position, node in enumerate(first.nodes):
            known = [leads[name] for name in first.data_inputs(node) if name in leads]
            lead = max(known, key=lambda lead: (lead[0], lead[2]), default=None)
            if lead and node.id not in self.pairs and lead[2] <= _FARTHEST:
                scored = (
                    (self._score(node, twin, lead[2], distance), twin)
                    for twin, distance in self._candidates(lead[1])
                    if self.second.kind(twin) == self.first.kind(node)
                )
                best = max(
                    (entry for entry in scored if entry[0]), key=lambda e: e[0], default=None
                )
                if best:
                    self._pair(node, best[1])
            if twin := self.pairs.get(node.id):
                leads.update(dict.fromkeys(node.outputs, (position, twin.outputs, 0)))
            elif lead:
                leads.update(
                    dict.fromkeys(node.outputs, (*lead[:2], lead[2] + _length(first, node)))
                )

    def _candidates(self, names: Sequence[str]) -> Iterator[tuple[Node, int]]:
        """The second graph's unpaired nodes behind these tensors, with their distances."""
        queue, seen = [(name, 0) for name in names], set()
        for name, distance in queue:
            for node in self.second.graph.readers(name):
                if node.id not in seen and node.id not in self.taken:
                    seen.add(node.id)
                    yield node, distance
                    onward = distance + _length(self.second, node)
                    if onward <= _FARTHEST and len(seen) < _MOST_VISITED:
                        queue += [(output, onward) for output in node.outputs]

    def _score(self, node: Node, twin: Node, ours: int, theirs: int) -> tuple[Any, ...]:
        """Empty if the two cannot be twins; otherwise the higher the likelier."""
        first, second = self.first, self.second
        mine, its = first.data_inputs(node), second.data_inputs(twin)
        alike = self._alike(node, twin)
        if len(mine) != len(its) or (not alike and (ours or theirs)):
            return ()
        if ours and theirs and self.first.kind(node) not in WEIGHTED and len(mine) == 1:
            return ()  # an activation inside one side's fused block proves nothing
        if self.first.kind(node) in _SEE_THROUGH and not self.adjacent(mine[0], its[0]):
            return ()
        return (
            alike,
            -theirs,
            sum(map(self.adjacent, mine, its)),
            self._futures[0][node.id] == self._futures[1][twin.id],
            self._same_constants(node, twin),
            -second.graph.topology.rank[twin.id],
        )

    def adjacent(self, name: str, other: str) -> bool:
        """Whether two tensors come straight from paired nodes, or are paired inputs."""
        producer = self.first.graph.producer(name)
        if producer is None:
            return self.inputs.get(name) == other
        twin, port = self.pairs.get(producer.id), producer.outputs.index(name)
        return twin is not None and twin.outputs[port : port + 1] == (other,)

    def _same_constants(self, node: Node, twin: Node) -> int:
        same = sum(
            repr(value) == repr(twin.attributes.get(k)) for k, value in node.attributes.items()
        )
        for name, other in zip(node.inputs, twin.inputs, strict=False):
            a, b = self.first.analysis.fact(name), self.second.analysis.fact(other)
            same += bool(a and b and a.same_as(b))
        return same


def pair_names(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """By name, and the rest by position if as many are left on each side."""
    pairs = {name: name for name in ours if name in theirs}
    left, right = ([name for name in side if name not in pairs] for side in (ours, theirs))
    return pairs | (dict(zip(left, right, strict=True)) if len(left) == len(right) else {})


def _length(graph_index: GraphIndex, node: Node) -> int:
    kind = graph_index.kind(node)
    return 0 if kind in _SEE_THROUGH else _FARTHEST + 1 if kind in WEIGHTED else 1


def _size(graph_index: GraphIndex, node: Node) -> int | None:
    shape = graph_index.shape(next(iter(node.outputs), ""))
    return None if shape is None else math.prod(shape)


def _futures(graph_index: GraphIndex) -> dict[int, int]:
    """A hash of all that follows each node, which tells siblings such as Q, K and V apart."""
    futures: dict[int, int] = {}
    graph = graph_index.graph
    for node in reversed(graph_index.nodes):
        uses = sorted(
            (port, user.reads.index(name), futures.get(user.id, 0))
            for port, name in enumerate(node.outputs)
            for user in graph.readers(name)
        )
        ends = [graph.outputs.index(name) for name in node.outputs if name in graph.outputs]
        futures[node.id] = hash((graph_index.kind(node), *uses, *ends))
    return futures
