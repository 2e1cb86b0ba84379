"""Repairs for a file's untidiness."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from opscope.engine.analysis.problem import Repair
from opscope.engine.graph.graph import by_id
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model


def update_stored_layouts(layouts: Mapping[str, Layout]) -> Repair:
    def change(model: Model) -> Model:
        declared = {**model.graph.declared, **layouts}
        return replace(model, graph=model.graph.with_fields(declared=declared))

    return Repair("Update the stored shapes", change)


def _sort_nodes(model: Model) -> Model:
    return replace(model, graph=model.graph.with_fields(nodes=by_id(model.graph.sorted_nodes())))


def _rename_nodes(model: Model) -> Model:
    nodes = model.graph.nodes.values()
    counts = Counter(node.name for node in nodes)
    taken = {name for _, node in model.walk() for name in (node.name, node.label)}
    renamed = []
    for node in nodes:
        if node.name and counts[node.name] > 1:
            name = fresh_name(node.name, taken)
            renamed.append(replace(node, name=name, label=name))
    return replace(model, graph=model.graph.with_nodes(renamed))


def fresh_name(stem: str, taken: set[str]) -> str:
    """`stem` with the first number that is free, which is then taken."""
    number = 1
    while (name := f"{stem}_{number}") in taken:
        number += 1
    taken.add(name)
    return name


SORT_NODES = Repair("Sort the nodes", _sort_nodes)
RENAME_NODES = Repair("Give each node a name of its own", _rename_nodes)
