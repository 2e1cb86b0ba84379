"""Carries an analysis over to another revision. Edits, undo and redo all come through here."""

from __future__ import annotations

import heapq
from collections.abc import Iterable

from opscope.engine.analysis.infer import Analysis, source_fact
from opscope.engine.analysis.trace import Event, Invalidation, Outcome, Trace
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node


def invalidate(old: Analysis, model: Model, settle: bool = True) -> tuple[Analysis, Trace]:
    """With `settle` off, the nodes that the wave reaches stay invalid until asked for."""
    new = old.copy()
    new.model, new.graph, new.binder = model, model.graph, old.binder.for_model(model)
    edited = _edited_nodes(old, new)
    wave = _Wave(new)
    sources = _update_sources(old.graph, new)
    for name, (before, after) in sources.items():
        readers = new.graph.topology.readers.get(name, [])
        new.dirty.update(readers)
        if before != after or wave.reaches_a_size(readers, edited):
            wave.spread(name)
    origins = [event for node in edited if (event := wave.start_at(node, old, edited))]
    settled = new.settle_in_place() if settle else []
    return new, Trace(sources, origins, wave.steps, settled)


def store_layout(
    old: Analysis, node: Node, layout: Layout | None, invalidate_users: bool
) -> tuple[Analysis, Trace]:
    """Put `layout` in the node's cache or, with None, recalculate it even if it is valid."""
    new, settled = old.settled(old.graph.topology.dependencies[node.id])
    before = new.layouts_of(node)
    if layout is None:
        new.recalculate(node)
    else:
        padding = (before[0].padding if before[0] else node.output_padding).merge(layout.padding)
        new.recalculate(node)
        new.facts[node.outputs[0]] = Fact(layout._replace(padding=padding))
        new.dirty.update([node.id, *new.graph.topology.users[node.id]])
    new.invalid.discard(node.id)
    event, wave = new.event(node, before), _Wave(new)
    if invalidate_users and event.outcome is not Outcome.UNCHANGED:
        wave.spread(*node.outputs)
    return new, Trace({}, [event], wave.steps, settled)


def _edited_nodes(old: Analysis, new: Analysis) -> dict[Node, None]:
    """The nodes whose own calculation may differ, producers first. Drops what was removed."""
    before, after = old.graph, new.graph
    if new.binder is not old.binder:
        ids = set(after.nodes)
    elif before.nodes is after.nodes:
        ids = set()
    else:
        ids = {i for i, node in after.nodes.items() if before.nodes.get(i) is not node}
    was, now = before.topology, after.topology
    if was is not now:
        for node_id in before.nodes.keys() - after.nodes.keys():
            new.states.pop(node_id, None)
            new.invalid.discard(node_id)
            new.dirty.discard(node_id)
        for name in was.producer.keys() - now.producer.keys():
            new.facts.pop(name, None)
        ids.update(
            i for i, ids_now in now.dependencies.items() if was.dependencies.get(i) != ids_now
        )
        ids.update(i for name, i in now.producer.items() if was.producer.get(name) != i)
        ids.update((was.unordered ^ now.unordered) & after.nodes.keys())
    if before.declared is not after.declared:
        ids.update(i for i, state in new.states.items() if state.unsupported)
    return dict.fromkeys(after.nodes[i] for i in sorted(ids, key=now.rank.__getitem__))


def _update_sources(before: Graph, new: Analysis) -> dict[str, tuple[Layout | None, Layout | None]]:
    after = new.graph
    names = [
        n for n in {**before.inputs, **after.inputs} if before.inputs.get(n) != after.inputs.get(n)
    ]
    if before.constants is not after.constants:
        every = {**before.constants, **after.constants}
        names += [n for n in every if before.constants.get(n) is not after.constants.get(n)]
    changes = {}
    for name in dict.fromkeys(names):
        previous = new.layout(name)
        if name in after.topology.producer:
            continue
        if after.defines(name):
            new.facts[name] = source_fact(after, name)
        else:
            new.facts.pop(name, None)
        changes[name] = previous, new.layout(name)
    return changes


class _Wave:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.topology = analysis, analysis.graph.topology
        self.steps: list[Invalidation] = []

    def start_at(self, node: Node, old: Analysis, edited: dict[Node, None]) -> Event | None:
        """Recalculate an edited node and, if that matters to its users, invalidate them."""
        analysis = self.analysis
        waiting = [i for i in self.topology.dependencies[node.id] if i in analysis.invalid]
        if waiting or node.id in analysis.invalid:
            analysis.dirty.add(node.id)
            for source in waiting:
                self.spread(*analysis.graph.nodes[source].outputs)
            self.spread(*node.outputs)
            return None
        before, state = old.layouts_of(node), analysis.states.get(node.id)
        differs = analysis.recalculate(node)
        event = analysis.event(node, before)
        if differs and (
            event.outcome is Outcome.CHANGED
            or state is None
            or state.summary != analysis.states[node.id].summary
            or self.reaches_a_size(self.topology.users[node.id], edited)
        ):
            self.spread(*node.outputs)
        return event

    def spread(self, *names: str) -> None:
        """Mark every valid reader of these tensors, and theirs, hop by hop."""
        nodes, invalid = self.analysis.graph.nodes, self.analysis.invalid
        frontier = [(name, 1) for name in names]
        for name, hop in frontier:
            for user in self.topology.readers.get(name, ()):
                if user not in invalid:
                    invalid.add(user)
                    self.steps.append(Invalidation(user, nodes[user].label, name, hop))
                    frontier += [(output, hop + 1) for output in nodes[user].outputs]

    def reaches_a_size(self, users: Iterable[int], edited: dict[Node, None]) -> bool:
        """Follow a change of small contents. If no layout depends on it, apply it with no wave.

        This is what tells a new Reshape target from a new bias.
        """
        analysis, rank = self.analysis, self.topology.rank
        trial = analysis.copy()
        queue = [(rank[i], i) for i in users]
        heapq.heapify(queue)
        while queue:
            node = trial.graph.nodes[heapq.heappop(queue)[1]]
            if node.id not in trial.dirty or node.id in trial.invalid or node in edited:
                continue
            before, state = trial.layouts_of(node), trial.states[node.id]
            if trial.recalculate(node):
                if (
                    before != trial.layouts_of(node)
                    or state.summary != trial.states[node.id].summary
                ):
                    return True
                for user in self.topology.users[node.id]:
                    heapq.heappush(queue, (rank[user], user))
        analysis.facts, analysis.states, analysis.dirty = trial.facts, trial.states, trial.dirty
        return False
