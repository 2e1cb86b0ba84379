"""Making a model of a subgraph or a function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.trace import Rewrite
from opscope.engine.editing.base import Recorded, WholeModelEdit
from opscope.engine.editing.boundaries import layout_of
from opscope.engine.editing.opsets import require_onnx
from opscope.engine.editing.scopes import Scope, all_scopes, scope_named
from opscope.engine.editing.values import constant_in
from opscope.engine.errors import EditError, NotFoundError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model

_MOST_NAMED = 8


@dataclass(frozen=True)
class LiftGraph(WholeModelEdit):
    """What it read from around it becomes inputs, or is copied if it is constant."""

    graph: str

    recorded_as = Recorded("lift_graph", ("graph",))
    is_comparable = False

    @property
    def title(self) -> str:
        return f"Lift out {self.graph}"

    def explained(self, model: Model) -> tuple[Model, Sequence[Rewrite]]:
        require_onnx(model, "can have a subgraph lifted out")
        if self.graph not in (names := liftable(model)):
            some = ", ".join(names[:_MOST_NAMED]) or "none"
            raise NotFoundError(f"no subgraph or function is named '{self.graph}'; it has {some}")
        scope, analysis = scope_named(model, self.graph), Analysis(model).settled()[0]
        # A function is lifted as its first call sees it, with that call's attributes.
        ids = scope.graph.nodes.keys()
        seen = next((each for each in analysis.nested() if ids & each.graph.nodes.keys()), None)
        graph = seen.graph if seen else scope.graph
        constants, inputs, rewrites = dict(graph.constants), {}, []
        for name in (*graph.required_inputs, *graph.free_names):
            if (home := scope.defining(name)) is None:
                raise EditError(f"nothing produces '{name}', which it reads")
            if (tensor := constant_in(home, name)) is not None:
                constants[name] = tensor
                continue
            inputs[name] = _input_layout(seen or analysis, home, name)
            if home is not scope:
                rewrites.append(
                    Rewrite("input", f"'{name}' came from outside, and is now an input")
                )
        stored = {name: graph.declared[name] for name in graph.outputs if name in graph.declared}
        main = model.graph
        lifted = Graph(
            graph.nodes, inputs, graph.outputs, constants, stored, main.name, main.origin
        )
        gone = tuple(node.label for node in main.nodes.values())
        rewrites.append(Rewrite("lift", f"only {self.graph} is kept", gone))
        return _with_called_functions(replace(model, graph=lifted)), rewrites


def _input_layout(analysis: Analysis, home: Scope, name: str) -> Layout:
    found, stated = analysis.layout(name), home.graph.inputs.get(name)
    known = [x for x in (found, stated) if x and x.dtype is not None and x.shape is not None]
    if known:
        home = replace(home, graph=Graph(declared={name: known[0]}))
    return layout_of(analysis, home, name)


def _with_called_functions(model: Model) -> Model:
    callers, called = [model.graph], set[tuple[str, str]]()
    for caller in callers:
        keys = {(node.op.domain, node.type) for _, node in caller.walk()} & model.functions.keys()
        callers += [model.functions[key].body for key in keys - called]
        called |= keys
    if len(called) == len(model.functions):
        return model
    return replace(model, functions={k: f for k, f in model.functions.items() if k in called})


def liftable(model: Model) -> list[str]:
    return [scope.name for scope in all_scopes(model) if not scope.is_main]
