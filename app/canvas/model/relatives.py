"""A selection's ancestors, its descendants, and the paths between its nodes."""

from __future__ import annotations

from typing import Literal, TypeAlias

from opscope.app.canvas.model.groups import Group
from opscope.app.marks import Selection

Relation: TypeAlias = Literal["ancestors", "descendants", "paths", "selection"]


def relatives(tree: Group, selection: Selection, relation: Relation) -> frozenset[int]:
    """Followed within the graph of the first node. The nodes around and inside come along."""
    nodes, tensor = selection
    if nodes:
        holder = tree.holder_of(nodes[0])
    else:
        holder = next((group for group in tree.walk() if group.graph.defines(tensor or "")), None)
    if holder is None:
        return frozenset()
    graph = holder.graph
    found = {node_id for node_id in nodes if node_id in graph.nodes}
    if tensor is not None and relation == "descendants":
        found = set(graph.topology.readers.get(tensor, ()))
    elif producer := graph.producer(tensor or ""):
        found = {producer.id}
    if relation == "ancestors":
        found = graph.topology.ancestors(found)
    elif relation == "descendants":
        found = graph.topology.descendants(found)
    elif relation == "paths":
        found = graph.topology.ancestors(found) & graph.topology.descendants(found)
    inside = [i for g in tree.walk() if g.owner and g.owner.id in found for i in g.node_ids]
    return frozenset(found.union(inside, (g.owner.id for g in holder.lineage if g.owner)))
