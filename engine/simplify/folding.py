"""Replacing chosen nodes with the values that they give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.trace import Rewrite
from opscope.engine.editing import rewiring
from opscope.engine.editing.base import Recorded, WholeModelEdit, count_of
from opscope.engine.editing.scopes import Scope, find_nodes, scope_named
from opscope.engine.errors import EditError
from opscope.engine.feeds.conform import conform_feeds
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.runtime.machine import Machine, RunOptions
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.store import Store


class NeedsFeedsError(EditError):
    def __init__(self, names: Sequence[str]) -> None:
        listed = ", ".join(f"'{name}'" for name in names)
        super().__init__(f"the value depends on {listed}; give the feeds to fold it at")
        self.names = names


@dataclass(frozen=True)
class FoldNodes(WholeModelEdit):
    """Whatever only they needed goes too. A value that depends on inputs is taken at `feeds`."""

    nodes: tuple[str, ...]
    feeds: Mapping[str, Any] | None = None

    recorded_as = Recorded("fold_nodes", ("nodes", "feeds"))

    @property
    def title(self) -> str:
        return f"Fold {count_of(self.nodes)}"

    def explained(self, model: Model) -> tuple[Model, Sequence[Rewrite]]:
        analysis, rewrites = Analysis(model).settled()[0], []
        # Innermost graphs come first, so that each is still there in its turn.
        for scope, nodes in find_nodes(model, self.nodes):
            part = _computing(analysis, scope, nodes)
            values = self._values(replace(analysis.model, graph=part))
            scope = scope_named(model, scope.name)
            graph = _folded(scope.graph, nodes, values)
            gone = tuple(n.label for i, n in scope.graph.nodes.items() if i not in graph.nodes)
            when = "at the given feeds" if part.inputs else "which is the same in every run"
            rewrites.append(Rewrite("fold", f"a constant holds the value, {when}", gone))
            model = scope.with_graph(graph)
        return model, rewrites

    def _values(self, part: Model) -> dict[str, Tensor]:
        given = {k: v for k, v in (self.feeds or {}).items() if k in part.graph.inputs}
        if missing := [name for name in part.graph.inputs if name not in given]:
            raise NeedsFeedsError(missing)
        analysis = Analysis(part).settled()[0]
        feeds, options = conform_feeds(part.graph, given), RunOptions(faults=analysis.faults)
        machine = Machine(part, analysis.binder, Store(), MutableBuffers(), feeds, options)
        machine.finish()
        values = machine.outputs()
        for name in (name for name, x in values.items() if not isinstance(x, np.ndarray)):
            raise EditError(f"'{name}' is not a tensor, so no constant can hold it")
        return {name: Tensor.of(value) for name, value in values.items()}


def inputs_behind(analysis: Analysis, labels: Sequence[str]) -> list[str]:
    """The model's inputs on whose values these nodes depend."""
    groups = find_nodes(analysis.model, labels)
    return list({name: None for group in groups for name in _computing(analysis, *group).inputs})


def _computing(analysis: Analysis, scope: Scope, nodes: Sequence[Node]) -> Graph:
    """A graph whose outputs are theirs. It starts at constants, known sizes and inputs."""
    outputs = tuple(name for node in nodes for name in node.outputs if name)
    seen = next((each for each in analysis.nested() if each.graph is scope.graph), analysis)
    needed: dict[int, Node] = {}
    inputs, constants, waiting = {}, {}, list(outputs)
    while waiting:
        if (home := scope.defining(name := waiting.pop())) is None:
            raise EditError(f"nothing produces '{name}'")
        fact, node = seen.fact(name), home.graph.producer(name)
        if name in home.graph.constants:
            constants[name] = home.graph.constants[name]
        elif node and fact and fact.is_numeric and len(node.outputs) == 1 and not home.function:
            constants[name] = Tensor.of(fact.content, fact.dtype)  # type: ignore[arg-type]
        elif node and node.id not in needed:
            needed[node.id] = node
            waiting += filter(None, node.reads)
        elif node is None and home.is_main:
            inputs[name] = home.graph.inputs[name]
        elif node is None:
            raise EditError(
                f"the value depends on '{name}', which differs each time {home.name} runs"
            )
    return rewiring.in_order(Graph(by_id(needed.values()), inputs, outputs, constants))


def _folded(graph: Graph, nodes: Sequence[Node], values: Mapping[str, Tensor]) -> Graph:
    topology, chosen = graph.topology, {node.id for node in nodes}
    gone = set(chosen)
    for node_id in sorted(topology.ancestors(chosen), key=lambda i: -topology.rank[i]):
        is_output = not set(graph.outputs).isdisjoint(graph.nodes[node_id].outputs)
        if not is_output and gone.issuperset(topology.users[node_id]):
            gone.add(node_id)
    ends = {name for node in nodes if not topology.users[node.id] for name in node.outputs}
    graph = rewiring.without_nodes(graph, gone)
    wanted = {*graph.topology.readers, *graph.outputs, *ends}
    kept = {name: tensor for name, tensor in values.items() if name in wanted}
    return graph.with_fields(constants={**graph.constants, **kept})
