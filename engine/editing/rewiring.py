"""The changes to one graph that edits are made of."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import TypeVar

from opscope.engine.dialects.registry import dialect
from opscope.engine.dialects.structure import identity_key
from opscope.engine.editing.scopes import Scope, free_name
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.node import Node

T = TypeVar("T")


def redirect(graph: Graph, names: Mapping[str, str]) -> Graph:
    """Its nodes, and those of its subgraphs, read other tensors. Its outputs stay."""
    readers = dict.fromkeys(node for name in names for node in graph.readers(name))
    return graph.with_nodes(reading(node, names) for node in readers) if readers else graph


def reading(node: Node, names: Mapping[str, str]) -> Node:
    subgraphs = {}
    for key, inner in node.subgraphs.items():
        captured = {name: names[name] for name in inner.free_names if name in names}
        subgraphs[key] = rename(inner, captured) if captured else inner
    return replace(node, inputs=_mapped(node.inputs, names), subgraphs=subgraphs)


def rename(graph: Graph, names: Mapping[str, str]) -> Graph:
    """The graph with these tensors under new names, wherever it mentions them."""
    graph = rename_sources(redirect(graph, names), names)
    declared = _rekeyed(graph.declared, names)
    return graph.with_fields(outputs=_mapped(graph.outputs, names), declared=declared)


def rename_sources(graph: Graph, names: Mapping[str, str]) -> Graph:
    """What defines these tensors defines others. Their readers are left as they are."""
    producers = dict.fromkeys(filter(None, map(graph.producer, names)))
    graph = graph.with_nodes(replace(n, outputs=_mapped(n.outputs, names)) for n in producers)
    scales = {
        new: graph.quantisation[old] for old, new in names.items() if old in graph.quantisation
    }
    return graph.with_fields(
        inputs=_rekeyed(graph.inputs, names),
        constants=_rekeyed(graph.constants, names),
        quantisation={**graph.quantisation, **scales},
    )


def without_nodes(graph: Graph, ids: Set[int]) -> Graph:
    """The constants that only they read go with them."""
    if not ids:
        return graph
    gone = [graph.nodes[node_id] for node_id in ids]
    graph = graph.with_fields(nodes={i: n for i, n in graph.nodes.items() if i not in ids})
    written = {name for node in gone for name in node.outputs}.difference(graph.outputs)
    graph = graph.with_fields(declared=omit(graph.declared, written))
    return without_unread_constants(graph, (name for node in gone for name in node.reads))


def without_unread_constants(graph: Graph, candidates: Iterable[str]) -> Graph:
    unread = {
        name
        for name in candidates
        if name in graph.constants
        and name not in graph.topology.readers
        and name not in graph.outputs
    }
    return without_sources(graph, unread)


def without_sources(graph: Graph, names: Set[str]) -> Graph:
    """Without these inputs and constants."""
    return graph.with_fields(
        inputs=omit(graph.inputs, names),
        constants=omit(graph.constants, names),
        declared=omit(graph.declared, names - set(graph.outputs)),
    )


def in_order(graph: Graph) -> Graph:
    """With producers before their readers, so that an edit never leaves a graph unsorted."""
    if graph.topology.is_sorted:
        return graph
    return graph.with_fields(nodes=by_id(graph.sorted_nodes()))


def as_own_output(scope: Scope, graph: Graph, tensor: str) -> tuple[Graph, str]:
    """ONNX wants each output of a subgraph or function to come from a node of its own."""
    is_own = graph.producer(tensor) and tensor not in graph.outputs
    if scope.is_main or is_own or not dialect(scope.model.dialect).outputs_need_identity:
        return graph, tensor
    name = free_name(f"{tensor}_out", scope.tensor_names())
    return graph.with_nodes([identity(scope, tensor, name)]), name


def identity(scope: Scope, source: str, target: str) -> Node:
    labels = {node.label for _, node in scope.model.walk()}
    label = free_name(f"{target}_identity", labels)
    key = identity_key(scope.model)
    return Node(key, label, label, (source,), (target,))


def with_item(items: Sequence[str], index: int, item: str) -> tuple[str, ...]:
    """Slots before it that do not exist yet are left out."""
    padded = [*items, *[""] * (index + 1 - len(items))]
    padded[index] = item
    return tuple(padded)


def omit(entries: Mapping[str, T], names: Set[str]) -> Mapping[str, T]:
    if names.isdisjoint(entries):
        return entries
    return {name: value for name, value in entries.items() if name not in names}


def _mapped(items: Sequence[str], names: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(names.get(name, name) for name in items)


def _rekeyed(entries: Mapping[str, T], names: Mapping[str, str]) -> Mapping[str, T]:
    if names.keys().isdisjoint(entries):
        return entries
    kept = omit(entries, set(names.values()) - names.keys())
    return {names.get(name, name): value for name, value in kept.items()}
