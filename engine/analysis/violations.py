"""Finds what a format forbids though no shape rule trips over it.

A runtime checks a whole model as it loads it: a branch that is never taken and a function that is
never called, and element types that Opscope could compute with but the operator does not list.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.registry import dialect
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node


def find_violations(analysis: Analysis) -> dict[Node, str]:
    """Each node's first. A function's nodes are analysed once for each call, but named once."""
    found: dict[int, tuple[Node, str]] = {}
    for node, fault in (*_structural(analysis), *_typed(analysis)):
        found.setdefault(node.id, (node, fault))
    return dict(found.values())


def _typed(analysis: Analysis) -> Iterator[tuple[Node, str]]:
    for scope in analysis.nested():
        nodes, dtype_of = scope.graph.nodes, partial(_element_type, scope)
        for node_id, state in scope.states.items():
            if state.blocked_by is None and node_id not in scope.invalid:
                node = nodes[node_id]
                if fault := dialect(node.op.dialect).violation(node, dtype_of):
                    yield node, fault


def _element_type(scope: Analysis, name: str) -> object:
    fact = scope.facts.get(name) or (scope.fact(name) if name else None)
    return fact.layout.dtype if fact and not fact.layout.container else None


def _structural(analysis: Analysis) -> Iterator[tuple[Node, str]]:
    model, graph = analysis.model, analysis.graph
    for function in model.functions.values():
        yield from _within(function.body, lambda _: False)
    for node in graph.nodes.values():
        if node.subgraphs:
            yield from _bodies(node, graph.defines)


def _within(graph: Graph, is_outer: Callable[[str], bool]) -> Iterator[tuple[Node, str]]:
    def is_known(name: str) -> bool:
        return not name or graph.defines(name) or is_outer(name)

    for node in graph.nodes.values():
        if missing := next((name for name in node.inputs if not is_known(name)), None):
            yield node, f"it reads '{missing}', which nothing produces"
        elif fault := dialect(node.op.dialect).violation(node, lambda _: None):
            yield node, fault
        yield from _bodies(node, is_known)


def _bodies(holder: Node, is_outer: Callable[[str], bool]) -> Iterator[tuple[Node, str]]:
    for key, body in holder.subgraphs.items():
        yield from _within(body, is_outer)
        for name in body.outputs:
            if not body.defines(name) and not is_outer(name):
                yield holder, f"nothing produces '{name}', an output of its {key}"
