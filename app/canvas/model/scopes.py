"""Chooses the modules that are worth a group."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from opscope.engine.provenance.modules import modules_of
from opscope.engine.provenance.scopes import Lineage, Scope

if TYPE_CHECKING:
    from opscope.engine.graph.graph import Graph
    from opscope.engine.graph.node import Node

_WRAPPER_SHARE = 0.75  # a module with this much of the graph is shown by its parts
_FEWEST_PARTS = 3
_FEWEST_LOOSE = 6


def nodes_by_scopes(graph: Graph) -> dict[Lineage, list[Node]]:
    """The nodes in the order of execution, under the modules around them that tell something."""
    modules, nodes = modules_of(graph), graph.sorted_nodes()
    lineages = modules.lineages
    if not lineages:
        return {(): nodes}
    counts = Counter(modules.own.values())  # nodes that only joined a module make no group of it
    sizes: Counter[Lineage] = Counter()
    for lineage, count in counts.items():
        for depth in range(1, len(lineage) + 1):
            sizes[lineage[:depth]] += count
    wrappers = _wrappers(sizes, counts, len(nodes) - (len(lineages) - len(modules.own)))
    has_groups = sum(n > 1 for path, n in sizes.items() if path not in wrappers) >= _FEWEST_PARTS

    def telling(lineage: Lineage) -> Lineage:
        inner = [lineage[:n] for n in range(1, len(lineage) + 1) if lineage[:n] not in wrappers]
        kept = tuple(path[-1] for path in inner if sizes[path] > 1)
        # Among the main parts, even a module of one node has a name worth showing: the head.
        return kept or tuple(p[-1] for p in inner[:1] if has_groups and p[-1].is_pytorch)

    shown = {lineage: telling(lineage) for lineage in set(lineages.values())} | {(): ()}
    placed = {node.id: shown[lineages.get(node.id, ())] for node in nodes}
    if has_groups and any(lineage and lineage[0].is_pytorch for lineage in counts):
        placed |= _loose_stretches(graph, placed)
    found: dict[Lineage, list[Node]] = {}
    for node in nodes:
        found.setdefault(placed[node.id], []).append(node)
    return found


def _wrappers(sizes: Counter[Lineage], own: Counter[Lineage], total: int) -> set[Lineage]:
    """The model itself, and modules such as an encoder that is little but a list of layers."""
    parts = Counter(path[:-1] for path, size in sizes.items() if size > 1)
    found = {path for path, size in sizes.items() if size == total or not path[-1].name}
    for path, size in sizes.items():
        is_mostly_parts = parts[path] >= _FEWEST_PARTS and own[path] < size / 2
        if size >= total * _WRAPPER_SHARE and is_mostly_parts:
            found.update(path[:depth] for depth in range(1, len(path) + 1))
    return found


def _loose_stretches(graph: Graph, placed: dict[int, Lineage]) -> dict[int, Lineage]:
    """Gathers what the model's own `forward` does between its modules, such as making masks."""
    latest: dict[int, int] = {}  # the last main part that each node waits for
    parts: dict[Scope, int] = {}
    stretches: dict[int, list[int]] = {}
    for node_id, lineage in placed.items():
        if lineage:
            latest[node_id] = parts.setdefault(lineage[0], len(parts))
        else:
            before = (latest.get(i, -1) for i in graph.topology.dependencies[node_id])
            latest[node_id] = max(before, default=-1)
            stretches.setdefault(latest[node_id], []).append(node_id)
    gathered: dict[int, Lineage] = {}
    for number, ids in enumerate((x for x in stretches.values() if len(x) >= _FEWEST_LOOSE), 1):
        title = "forward()" if number == 1 else f"forward() {number}"
        gathered |= dict.fromkeys(ids, (Scope("", title),))
    return gathered
