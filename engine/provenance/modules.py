"""The module of each node of a graph."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Set
from functools import cache
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from opscope.engine.provenance.scopes import (
    Lineage,
    Scope,
    named_lineage,
    recorded_lineage,
    scoped_name,
)

if TYPE_CHECKING:  # the window loads this module at its start
    from opscope.engine.graph.graph import Graph
    from opscope.engine.graph.model import Model
    from opscope.engine.graph.node import Node

_LATER_CALL = re.compile(r"(.+)_[1-9]\d*")


class Modules:
    """`own` has the lineages that the file gives, by the nodes' ids.

    In `lineages`, each other node has joined the innermost module that holds all its readers.
    """

    def __init__(self, graph: Graph) -> None:
        self.own = _own_lineages(graph)
        self.lineages = dict(self.own)
        if 0 < len(self.own) < len(graph.nodes):
            users = graph.topology.users
            for node_id in reversed(graph.topology.order):
                if node_id not in self.own:
                    around = [self.lineages[u] for u in users[node_id] if u in self.lineages]
                    if around:
                        self.lineages[node_id] = shared_lineage(around)

    def lineage(self, node: Node) -> Lineage:
        return self.lineages.get(node.id, ())

    def name(self, node: Node) -> str | None:
        return (lineage[-1].name or None) if (lineage := self.lineage(node)) else None

    def caption(self, node: Node) -> str:
        """Such as "encoder.layer.2.output (BertOutput)", or nothing."""
        return caption(lineage[-1]) if (lineage := self.lineage(node)) else ""


_KNOWN: WeakKeyDictionary[Graph, Modules] = WeakKeyDictionary()


def modules_of(graph: Graph) -> Modules:
    if (known := _KNOWN.get(graph)) is None:
        known = _KNOWN[graph] = Modules(graph)
    return known


def lineages_in(model: Model) -> dict[int, Lineage]:
    """Those of the nodes of subgraphs and functions too."""
    graphs = dict.fromkeys(graph for graph, _ in model.walk())
    return {i: x for graph in graphs for i, x in modules_of(graph).lineages.items()}


def caption(scope: Scope) -> str:
    if scope.name and scope.class_name:
        return f"{scope.name} ({scope.class_name})"
    return scope.name or scope.class_name


def _own_lineages(graph: Graph) -> dict[int, Lineage]:
    own: dict[int, Lineage] = {}
    by_prefix: dict[str, list[int]] = {}
    names = set()
    for node in graph.nodes.values():
        if node.metadata and (lineage := recorded_lineage(node)):
            own[node.id] = lineage
        elif "/" in (name := scoped_name(node)):
            names.add(name)
            by_prefix.setdefault(name[: name.rindex("/") + 1], []).append(node.id)
    named = {}
    for prefix in by_prefix:
        # A converter names the parts of /conv/Conv such as /conv/Conv/WithoutBiases.
        is_part = prefix.startswith("/") and prefix[:-1] in names
        named[prefix] = named_lineage(prefix[:-1].rpartition("/")[0] + "/" if is_part else prefix)
    for prefix, lineage in _with_calls_merged(named, graph.constants.keys()).items():
        if lineage:
            own.update(dict.fromkeys(by_prefix[prefix], lineage))
    return own


def _with_calls_merged(named: Mapping[str, Lineage], constants: Set[str]) -> dict[str, Lineage]:
    """The TorchScript exporter names the second call of `relu` as `relu_1`.

    That is a module of its own if there is no `relu`, or if it has weights or modules under it.
    """
    names = {scope.name for lineage in named.values() for scope in lineage}
    holders = {scope.name for lineage in named.values() for scope in lineage[:-1]}

    @cache
    def weighted() -> set[str]:
        return {name.rpartition(".")[0] for name in constants}

    def merged(lineage: Lineage) -> Lineage:
        if not lineage or not (last := lineage[-1]).is_pytorch:
            return lineage
        call = _LATER_CALL.fullmatch(last.name)
        if not call or call[1] not in names or last.name in holders or last.name in weighted():
            return lineage
        return (*lineage[:-1], Scope(call[1], last.title.rpartition("_")[0]))

    return {prefix: merged(lineage) for prefix, lineage in named.items()}


def shared_lineage(lineages: Iterable[Lineage]) -> Lineage:
    shared, *others = lineages
    for other in others:
        while shared != other[: len(shared)]:
            shared = shared[:-1]
    return shared
