"""Lists what pins a model's sizes, and works out the model in which nothing does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.invalidate import invalidate
from opscope.engine.analysis.pinned.batch import Batch, opened_sizes, with_values
from opscope.engine.analysis.pinned.choices import Choices
from opscope.engine.analysis.pinned.conditions import Finding, live_scopes, pinned_nodes
from opscope.engine.analysis.pinned.draft import Draft, taken_names, with_drafts
from opscope.engine.analysis.pinned.fixes import Fixer
from opscope.engine.analysis.pinned.flow import Flow
from opscope.engine.graph.dims import Expr, symbols_of
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node

_MOST_ATTEMPTS = 6


class Unpinned(NamedTuple):
    """`values` are the sizes that the model was tied to, and `changed` its nodes as they were."""

    model: Model | None
    changed: tuple[Node, ...] = ()
    values: Mapping[str, int] = {}
    obstacle: str = ""  # why there is no model


def survey(
    analysis: Analysis, batch: Batch | None, strict: bool
) -> tuple[list[Finding], Flow | None]:
    """One finding for each node at fault, in execution order within each graph."""
    flow = batch and Flow(batch.size, strict)
    found: dict[int, Finding] = {}
    for scope in live_scopes(analysis):
        here = list(flow.follow(scope)) if flow else []
        for finding in pinned_nodes(scope, batch and batch.size):
            places = [flow.place(scope, name) for name in finding.node.inputs] if flow else []
            here.append(next((p.swallowed for p in places if p and p.swallowed), finding))
        here.sort(key=lambda x: (scope.graph.topology.rank[x.node.id], x.condition is None))
        # Behind a node that misplaces the batch, a fault may be only its consequence.
        topology = scope.graph.topology
        pinned = {x.node.id for x in here if x.condition}
        misplacing = {x.node.id for x in here} - pinned
        behind = topology.descendants(user for i in misplacing for user in topology.users[i])
        for finding in here:
            if finding.node.id not in behind:
                found.setdefault(finding.node.id, finding)
    return list(found.values()), flow


def unpin(analysis: Analysis, batch: Batch | None, symbols: frozenset[str]) -> Unpinned:
    """`analysis` is symbolic. One fault hides the next, so it goes on until none is left."""
    choices, results = Choices(), list[Unpinned]()
    for _ in range(_MOST_ATTEMPTS):
        result, graph, failed = _attempt(analysis, batch, symbols, choices)
        if result.model:
            return result
        results.append(result)
        if not choices.revise(graph, failed):
            break
    return results[0]


def _attempt(
    start: Analysis, batch: Batch | None, symbols: frozenset[str], choices: Choices
) -> tuple[Unpinned, Graph, Node | None]:
    """With the graph that it got to, and the node of it that stood in the way."""
    values = opened_sizes(start.model, start.opened)
    fixer = Fixer(batch, None, values, taken_names(start.model), choices)
    frees_batch = batch is not None and batch.size.text in symbols
    analysis, changed = start, dict[int, Node]()
    tries: dict[int, int] = {}
    ordered: set[str] = set()
    while True:
        findings, fixer.flow = survey(analysis, batch, frees_batch)
        findings = [finding for finding in findings if finding.symbols & symbols]
        if not findings:
            break
        for finding in findings if not changed else ():
            if finding.condition and finding.condition.roots:
                name, roots = min(finding.symbols), finding.condition.roots
                values[name] = values[name] if values.get(name, 0) in roots else roots[0]
                break
        if batch and frees_batch:
            values.setdefault(batch.size.text, 1)
        drafts: dict[int, Draft] = {}
        for finding in findings:
            draft = fixer.fix(finding)
            if not draft or draft.node.id in drafts or finding.output in ordered:
                continue
            if finding.output or tries.get(draft.node.id, 0) < 2:
                drafts[draft.node.id] = draft
                ordered.update(filter(None, [finding.output]))
        if not drafts:
            node = findings[0].node
            obstacle = f"{node.type} '{node.label}' {findings[0].text}"
            return Unpinned(None, obstacle=obstacle), analysis.graph, node
        for node_id, draft in drafts.items():
            changed.setdefault(node_id, draft.scope.graph.nodes[node_id])
            tries[node_id] = tries.get(node_id, 0) + 1
        analysis, _ = invalidate(analysis, with_drafts(analysis.model, drafts))
    obstacle = _obstacle(start, analysis, values, symbols) if changed else "nothing can be changed"
    model = None if obstacle else _with_open_outputs(analysis, symbols)
    return Unpinned(model, tuple(changed.values()), values, obstacle), analysis.graph, None


def _obstacle(
    start: Analysis, now: Analysis, values: Mapping[str, int], symbols: frozenset[str]
) -> str:
    """Numbers show the faults that unknown ranks and sizes hide from the symbols."""
    larger = {name: size * 3 if name in symbols else size for name, size in values.items()}
    before, _ = invalidate(start, with_values(start.model, values))
    for sizes in (values, larger):
        after, _ = invalidate(now, with_values(now.model, sizes))
        for node_id, state in after.states.items():
            old = before.states.get(node_id)
            if state.error and not (old and old.error):
                return f"'{after.graph.nodes[node_id].label}' fails: {state.error}"
    return ""


def _with_open_outputs(analysis: Analysis, symbols: frozenset[str]) -> Model:
    """A stored size that is a number goes, if it now follows a symbol."""
    graph, declared = analysis.graph, dict(analysis.graph.declared)
    for name, stored in graph.declared.items():
        found = analysis.layout(name)
        sizes = [size for size in (found and found.shape) or () if isinstance(size, Expr)]
        if found and stored.shape is not None and any(symbols_of(x) & symbols for x in sizes):
            declared[name] = stored._replace(shape=found.shape)
    return replace(analysis.model, graph=graph.with_fields(declared=declared))
