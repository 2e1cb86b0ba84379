"""Removing what is unused, and extracting a part of a model."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.registry import Binder
from opscope.engine.editing import rewiring
from opscope.engine.editing.base import Edit, Recorded
from opscope.engine.editing.boundaries import cut_at, layout_of, lead_out
from opscope.engine.editing.scopes import find_tensor, scope_named
from opscope.engine.errors import EditError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.signatures import other_signatures
from opscope.engine.ops.control.explicit import Initialiser


@dataclass(frozen=True)
class RemoveUnused(Edit):
    """The nodes, constants, inputs and functions that no output depends on."""

    recorded_as = Recorded("remove_unused")

    @property
    def title(self) -> str:
        return "Remove what is unused"

    def apply(self, model: Model) -> Model:
        return _pruned(model)


@dataclass(frozen=True)
class Extract(Edit):
    """Keep the part between these tensors. With no inputs or no outputs, the model's own serve."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    graph: str = ""

    recorded_as = Recorded("extract", ("inputs", "outputs", "graph"))

    @property
    def title(self) -> str:
        start = f" from {', '.join(self.inputs)}" if self.inputs else ""
        end = f" up to {', '.join(self.outputs)}" if self.outputs else ""
        return f"Extract the part{start}{end}"

    def apply(self, model: Model) -> Model:
        starts = {name: find_tensor(model, name, self.graph) for name in self.inputs}
        ends = {name: find_tensor(model, name, self.graph).name for name in self.outputs}
        cuts = {n: scope for n, scope in starts.items() if n not in scope.graph.required_inputs}
        analysis = Analysis(model).settled()[0] if cuts else Analysis(model)
        layouts = {name: layout_of(analysis, scope, name) for name, scope in cuts.items()}
        if ends:
            model = replace(model, graph=model.graph.with_fields(outputs=()))
        for name, home in ends.items():
            model = lead_out(scope_named(model, home), name)
        for name, scope in cuts.items():
            model = cut_at(scope_named(model, scope.name), name, layouts[name])
        model = _pruned(model)
        for name, scope in starts.items():
            if scope.is_main and name not in model.graph.inputs:
                raise EditError(f"none of the outputs depends on '{name}'")
        return model


def _pruned(model: Model) -> Model:
    if not model.graph.outputs:
        raise EditError("the model has no outputs, so all of it is unused; add one first")
    binder = Binder(model)
    graph = _live_part(model.graph, binder)
    unread = graph.inputs.keys() - graph.topology.readers.keys() - set(graph.outputs)
    graph = rewiring.without_sources(graph, unread) if unread else graph
    bodies: dict[tuple[str, str], Graph] = {}
    callers = [graph]
    for caller in callers:
        for key in {(node.op.domain, node.type) for _, node in caller.walk()}:
            if key in model.functions and key not in bodies:
                bodies[key] = _live_part(model.functions[key].body, binder)
                callers.append(bodies[key])
    functions = {k: f._replace(body=bodies[k]) for k, f in model.functions.items() if k in bodies}
    functions |= other_signatures(model)
    is_same = functions == model.functions
    return replace(model, graph=graph, functions=model.functions if is_same else functions)


def _live_part(graph: Graph, binder: Binder) -> Graph:
    """The same object if all of it is in use."""
    for node in [node for node in graph.nodes.values() if node.subgraphs and node.outputs]:
        subgraphs = {key: _live_part(inner, binder) for key, inner in node.subgraphs.items()}
        if subgraphs != node.subgraphs:
            graph = graph.with_nodes([replace(node, subgraphs=subgraphs)])
    graph = rewiring.without_nodes(graph, graph.nodes.keys() - _live_nodes(graph, binder))
    unread = graph.constants.keys() - graph.topology.readers.keys() - set(graph.outputs)
    return rewiring.without_sources(graph, unread) if unread else graph


def _live_nodes(graph: Graph, binder: Binder) -> set[int]:
    """No edge leads from a buffer's writer to its readers, yet they depend on it."""
    topology = graph.topology
    ops = {i: b.op for i, node in graph.nodes.items() if (b := binder.try_bind(node))}
    roots = {topology.producer[name] for name in graph.outputs if name in topology.producer}
    roots |= {i for i, node in graph.nodes.items() if not node.outputs and i not in ops}
    while True:
        live = topology.ancestors(roots)
        read = {ops[i].reads_state for i in live & ops.keys()} - {None}
        writers = {i for i, op in ops.items() if op.writes_state in read}
        writers |= {i for i, op in ops.items() if read and isinstance(op, Initialiser)}
        if writers <= live:
            return live
        roots |= writers
