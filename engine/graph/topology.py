"""Who produces and who reads each tensor. It holds ids, so revisions wired alike share one."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping

import networkx as nx

from opscope.engine.graph.node import Node


class Topology:
    """`order` is the file's own wherever the file is sorted.

    Nodes on or behind a cycle are `unordered` and come last.
    """

    def __init__(self, nodes: Mapping[int, Node]) -> None:
        self.producer: dict[str, int] = {}
        self.readers: dict[str, list[int]] = {}  # one entry for each edge
        self.dependencies: dict[int, list[int]] = {}
        self.users: dict[int, list[int]] = {node_id: [] for node_id in nodes}
        for node in nodes.values():
            for name in node.outputs:
                if name:
                    self.producer.setdefault(name, node.id)
        self.is_sorted = True
        for node in nodes.values():
            sources = []
            for name in node.reads:
                if name:
                    self.readers.setdefault(name, []).append(node.id)
                    if (source := self.producer.get(name)) is not None:
                        sources.append(source)
                        self.users[source].append(node.id)
                        self.is_sorted &= source in self.dependencies
            self.dependencies[node.id] = sources
        self.order = list(nodes) if self.is_sorted else self._sort(list(nodes))
        self.unordered = frozenset(nodes.keys() - set(self.order))
        self.order += [node_id for node_id in nodes if node_id in self.unordered]
        self.rank = {node_id: index for index, node_id in enumerate(self.order)}

    def _sort(self, ids: list[int]) -> list[int]:
        position = {node_id: index for index, node_id in enumerate(ids)}
        waiting = {node_id: len(sources) for node_id, sources in self.dependencies.items()}
        ready = [position[node_id] for node_id in ids if not waiting[node_id]]
        order = []
        while ready:
            order.append(node_id := ids[heapq.heappop(ready)])
            for user in self.users[node_id]:
                waiting[user] -= 1
                if not waiting[user]:
                    heapq.heappush(ready, position[user])
        return order

    def ancestors(self, ids: Iterable[int]) -> set[int]:
        """The nodes and all that they depend on."""
        return _reach(ids, self.dependencies)

    def descendants(self, ids: Iterable[int]) -> set[int]:
        """The nodes and all that depends on them."""
        return _reach(ids, self.users)

    def on_cycles(self) -> set[int]:
        graph = self.to_networkx(self.unordered)
        loops = (group for group in nx.strongly_connected_components(graph) if len(group) > 1)
        return set(nx.nodes_with_selfloops(graph)).union(*loops)

    def to_networkx(self, ids: Iterable[int] | None = None) -> nx.DiGraph:
        graph = nx.DiGraph()
        graph.add_nodes_from(self.order if ids is None else ids)
        graph.add_edges_from([(a, b) for a in graph for b in self.users[a] if b in graph])
        return graph


def _reach(start: Iterable[int], links: Mapping[int, list[int]]) -> set[int]:
    seen = set(start)
    stack = list(seen)
    while stack:
        for other in links[stack.pop()]:
            if other not in seen:
                seen.add(other)
                stack.append(other)
    return seen
