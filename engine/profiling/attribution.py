"""Maps a runtime's kernels back to the nodes that they were made from.

Runtimes build their kernels' names from those of nodes, so each node is given a mark as its name.
A fused kernel seldom names all of its nodes; the rest are found along the edges.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from opscope.engine.analysis.costs import Accountant, total
from opscope.engine.compare.graph_index import GraphIndex
from opscope.engine.compare.runtimes.record import Kernel
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.profiling.profile import NodeTime

_MARK = re.compile(r"opscope(\d+)node")
_HEAVY = ("convolution", "matrix", "attention", "recurrent")


def marked(model: Model) -> Model:
    def mark(graph: Graph) -> Graph:
        return graph.with_nodes(
            replace(
                node,
                name=f"opscope{node.id}node",
                label=f"opscope{node.id}node",
                subgraphs={key: mark(inner) for key, inner in node.subgraphs.items()},
            )
            for node in graph.nodes.values()
        )

    functions = {key: each._replace(body=mark(each.body)) for key, each in model.functions.items()}
    return replace(model, graph=mark(model.graph), functions=functions or model.functions)


class Attribution:
    """`times` has every node. Kernels go by their position."""

    def __init__(self, index: GraphIndex, kernels: Sequence[Kernel]) -> None:
        self._index, self._kernels = index, kernels
        walked = list(index.analysis.model.walk())
        self._nodes = {node.id: node for _, node in walked}
        self._producers = {n: node for _, node in reversed(walked) for n in node.outputs if n}
        self._owners: dict[int, int] = {}  # the kernel of each node
        self._named = [self._named_by(kernel) for kernel in kernels]
        self._claim_named()
        for graph in dict.fromkeys(graph for graph, _ in walked):
            self._claim_absorbed(graph)
        self.times = {node.id: NodeTime(node) for node in self._nodes.values()}
        self.unassigned_seconds = 0.0
        self._share_out()

    def _named_by(self, kernel: Kernel) -> list[Node]:
        ids = (int(found) for text in kernel.sources for found in _MARK.findall(text))
        nodes = [self._nodes[i] for i in ids if i in self._nodes]
        nodes += [self._producers[name] for name in kernel.computes if name in self._producers]
        return list(dict.fromkeys(nodes))

    def _claim_named(self) -> None:
        """A node that several kernels name is the slowest one's."""
        slowest = sorted(range(len(self._kernels)), key=lambda k: -median(self._kernels[k].seconds))
        for k in slowest:
            for node in self._named[k]:
                self._owners.setdefault(node.id, k)
        for k, kernel in enumerate(self._kernels):
            written = [self._producers[n] for n in kernel.writes if n in self._producers]
            # A step that only converts a result writes it too, but is not what computed it.
            if self._named[k] or not self._follows_a_fusion(kernel):
                for node in written:
                    self._owners.setdefault(node.id, k)

    def _follows_a_fusion(self, kernel: Kernel) -> bool:
        graph = self._index.graph
        is_known = [name in self._producers or graph.defines(name) for name in kernel.reads]
        return len(is_known) == 1 and not is_known[0]

    def _claim_absorbed(self, graph: Graph) -> None:
        owners, topology = self._owners, graph.topology
        edges = {name for kernel in self._kernels for name in (*kernel.reads, *kernel.writes)}
        if not any(i in owners for i in graph.nodes):
            return  # it never ran
        is_main = graph is self._index.graph
        nodes = [n for n in graph.sorted_nodes() if not (is_main and self._index.is_static(n))]
        for node in filter(self._is_heavy, nodes):  # no kernel takes in a later heavy node unnamed
            path = [node.id]
            while path[-1] not in owners and len(users := set(topology.users[path[-1]])) == 1:
                path += users
            if path[-1] in owners:
                owners.update(dict.fromkeys(path, owners[path[-1]]))
        for node in nodes:
            inner = [graph.producer(name) for name in node.inputs if name not in edges]
            before = [each.id for each in inner if each and each.id in owners]
            if node.id not in owners and before:
                owners[node.id] = owners[max(before, key=topology.rank.__getitem__)]
        for node in reversed(nodes):
            after = [i for i in topology.users[node.id] if i in owners]
            if node.id not in owners and after and node.inputs and edges.isdisjoint(node.outputs):
                owners[node.id] = owners[after[0]]

    def _share_out(self) -> None:
        members: dict[int, list[Node]] = defaultdict(list)
        for node_id, node in self._nodes.items():
            if node_id in self._owners:
                members[self._owners[node_id]].append(node)
        leaders: dict[int, Node] = {}
        for k, nodes in members.items():
            kernel, weights = self._kernels[k], self._weights(self._kernels[k], nodes)
            leader = leaders[k] = nodes[weights.index(max(weights))]
            for node, weight in zip(nodes, weights, strict=True):
                seconds = max(0.0, median(kernel.seconds)) * weight / sum(weights)
                fused_into = None if weight else leader.label
                self.times[node.id] = NodeTime(node, seconds, kernel.type, fused_into)
        writers = {name: n for k, n in leaders.items() for name in self._kernels[k].writes}
        readers = {name: n for k, n in leaders.items() for name in self._kernels[k].reads}
        for k, kernel in enumerate(self._kernels):
            if k not in members:
                beside = [
                    *(leaders[self._owners[node.id]] for node in self._named[k]),
                    *(readers[name] for name in kernel.writes if name in readers),
                    *(writers[name] for name in kernel.reads if name in writers),
                ]
                self._add(kernel, beside, is_added=not self._named[k])

    def _add(self, kernel: Kernel, beside: list[Node], is_added: bool) -> None:
        seconds = max(0.0, median(kernel.seconds))
        beside += [self._nodes[i] for i in map(int, _MARK.findall(kernel.name)) if i in self._nodes]
        beside += [self._producers[name] for name in kernel.writes if name in self._producers]
        if not beside:
            self.unassigned_seconds += seconds
            return
        old = self.times[beside[0].id]
        self.times[old.node.id] = old._replace(
            seconds=old.seconds + seconds, added_seconds=old.added_seconds + seconds * is_added
        )

    def _weights(self, kernel: Kernel, nodes: list[Node]) -> list[float]:
        """By multiply-adds; else all to the node that the kernel is; else evenly."""
        if any(map(self._is_heavy, nodes)):
            return [self._work(node) if self._is_heavy(node) else 0.0 for node in nodes]
        same = [float(node.type == kernel.type) for node in nodes]
        return same if any(same) else [1.0] * len(nodes)

    def _is_heavy(self, node: Node) -> bool:
        binding = self._index.analysis.binder.try_bind(node)
        return binding is not None and binding.op.family in _HEAVY

    def _work(self, node: Node) -> float:
        analysis = self._index.analysis
        if node.id not in analysis.graph.nodes:
            return 1.0
        costs = Accountant(analysis, analysis, [analysis.graph]).costs_of([node])
        work = total(costs.multiply_adds)
        return max(1.0, work) if isinstance(work, int) else 1.0
