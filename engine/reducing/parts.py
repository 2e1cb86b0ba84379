"""Cuts valid models out of a case. Where an edge is cut, its value in a run takes its place."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.dialects.registry import dialect
from opscope.engine.editing import rewiring
from opscope.engine.editing.pruning import RemoveUnused
from opscope.engine.editing.scopes import Scope, free_name
from opscope.engine.errors import OpscopeError, RunError
from opscope.engine.feeds.samples import complete_feeds
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.reducing.case import Case, Wait
from opscope.engine.runtime.frame import scopes_within


class UncuttableError(OpscopeError):
    """An edge cannot be cut: it is no plain tensor, or nothing tells its type."""


def case_of(
    model: Model,
    nodes: Iterable[Node],
    outputs: Sequence[str],
    constants: Mapping[str, Tensor],
    inputs: Mapping[str, Layout],
    values: Mapping[str, Any],
) -> Case:
    """The model with these in place of its graph. An input with no value gets sample data."""
    main, kept = model.graph, by_id(nodes)
    written = {name for node in kept.values() for name in node.outputs if main.defines(name)}
    declared = {name: layout for name, layout in main.declared.items() if name in written}
    graph = main.with_fields(
        nodes=kept, inputs=inputs, outputs=tuple(outputs), constants=constants, declared=declared
    )
    return _pruned(replace(model, graph=graph), values)


def _pruned(model: Model, values: Mapping[str, Any]) -> Case:
    model = RemoveUnused().apply(model)
    given = {name: value for name, value in values.items() if name in model.graph.inputs}
    return Case(model, complete_feeds(model, given)[0])


def layout_of(value: Any) -> Layout:
    if not isinstance(value, np.ndarray):
        raise UncuttableError("only a tensor can become an input")
    return Layout(value.dtype, value.shape)


class Parts:
    """It runs the case once. Behind a node that Opscope cannot run, cut edges get sample data."""

    def __init__(self, case: Case, wait: Wait) -> None:
        self.case, self.graph = case, case.model.graph
        self._machine = machine = case.machine()
        # The graph and the inputs of each node's first and last call.
        self._calls: dict[int, list[tuple[Graph, dict[str, Any]]]] = {}
        with suppress(RunError):
            while machine.node is not None:
                wait()
                frame = machine.frame
                if frame.parent is machine.root and not frame.position and not frame.pending:
                    given = {name: machine.tensor(name) for name in frame.graph.inputs}
                    self._calls.setdefault(frame.path[0], [])[1:] = [(frame.graph, given)]
                machine.step(enter=True)
        self.static = set(self.graph.constants) - case.feeds.keys()
        for node in self.graph.sorted_nodes():
            binding = case.analysis.binder.try_bind(node)
            if binding and binding.op.pure and self.static.issuperset(filter(None, node.reads)):
                self.static.update(filter(None, node.outputs))

    def is_static(self, node: Node) -> bool:
        """Whether it only works out a constant."""
        return not self.static.isdisjoint(node.outputs)

    def keeping(self, nodes: Iterable[Node], with_static: bool = False) -> Case:
        """These nodes of the main graph. `with_static` adds those that work out their constants."""
        graph, ids = self.graph, {node.id for node in nodes}
        for node_id in (waiting := list(ids)):
            for name in graph.nodes[node_id].reads:
                source = graph.producer(name)
                if source is None or source.id in ids:
                    continue
                if (with_static and name in self.static) or not self._can_cut(name):
                    ids.add(source.id)
                    waiting.append(source.id)
        kept = [node for node in graph.sorted_nodes() if node.id in ids]
        outputs = [name for node in kept for name in self._outputs(node, ids)]
        return self._closed(Graph(by_id(kept), outputs=tuple(outputs)), {})

    def bodies(self, node: Node) -> list[Case]:
        """Each graph that the node runs, as a model of its own; a loop's first and last turn."""
        calls = self._calls.get(node.id, [])
        called = [graph for graph, _ in calls]
        idle = [graph for graph in node.subgraphs.values() if graph not in called]
        found = []
        for graph, given in [*calls, *((graph, {}) for graph in idle)]:
            with suppress(UncuttableError):
                found.append(self._closed(graph, given))
        return found

    def hollowed(self, scope: Scope, nodes: Iterable[Node]) -> Case:
        """The whole case, with only these nodes of a subgraph. The others turn into constants."""
        graph, ids = scope.graph, {node.id for node in nodes}
        wanted = {*graph.outputs, *(name for i in ids for name in graph.nodes[i].reads)}
        constants, taken, added = dict(graph.constants), scope.tensor_names(), []
        for node in (node for node in graph.nodes.values() if node.id not in ids):
            for port, name in enumerate(node.outputs):
                if name and name in wanted:
                    held = name
                    if name in graph.outputs and dialect(scope.model.dialect).outputs_need_identity:
                        held = free_name(f"{name}_value", taken)
                        added.append(rewiring.identity(scope, held, name))
                    constants[held] = self._stand_in(graph, node, port)
        kept = [*added, *(node for node in graph.sorted_nodes() if node.id in ids)]
        model = scope.with_graph(graph.with_fields(nodes=by_id(kept), constants=constants))
        return _pruned(model, self.case.feeds)

    def _outputs(self, node: Node, ids: Set[int]) -> list[str]:
        """What the rest of the model read stays in sight, so a runtime may fuse no more than it
        did. A constant is the exception: it can be copied.
        """
        graph, names = self.graph, list(filter(None, node.outputs))
        readers = {name: set(graph.topology.readers.get(name, ())) for name in names}
        is_read = any(each & ids for each in readers.values())
        if is_read and self.is_static(node):
            return [name for name in names if name in graph.outputs]
        seen = [name for name in names if name in graph.outputs or readers[name] - ids]
        return seen or ([] if is_read else names[:1])

    def _closed(self, part: Graph, given: Mapping[str, Any]) -> Case:
        """A case of a graph that still reads tensors of the main one."""
        main, constants, values = self.graph, dict(part.constants), dict(given)
        inputs = {n: layout_of(given[n]) if n in given else x for n, x in part.inputs.items()}
        if any(layout.dtype is None for layout in inputs.values()):
            raise UncuttableError("the type of an input is unknown")
        for name in filter(main.defines, part.free_names):
            if name in main.constants:
                constants[name] = main.constants[name]
            if name in main.inputs:
                inputs[name] = main.inputs[name]
                values.update({name: self.case.feeds[name]} if name in self.case.feeds else {})
            if main.producer(name) is None:
                continue
            if (value := self._value(name)) is None:
                inputs[name] = self._expected(name)
            elif name in self.static and isinstance(value, np.ndarray):
                constants[name] = Tensor.of(value)
            else:
                inputs[name], values[name] = layout_of(value), value
        outputs = [name for name in dict.fromkeys(part.outputs) if part.producer(name)]
        if not outputs:
            raise UncuttableError("it computes nothing")
        return case_of(self.case.model, part.sorted_nodes(), outputs, constants, inputs, values)

    def _value(self, name: str) -> Any:
        slot = self._machine.root.slots.get(name)
        return slot and self._machine.own_copy(slot)

    def _expected(self, name: str) -> Layout:
        for layout in (self.case.analysis.layout(name), self.graph.declared.get(name)):
            if layout and layout.dtype is not None and layout.shape is not None:
                return Layout(layout.dtype, layout.shape, container=layout.container)
        raise UncuttableError(f"the layout of '{name}' is unknown")

    def _can_cut(self, name: str) -> bool:
        if slot := self._machine.root.slots.get(name):
            return slot[0].shape(slot[1]) is not None
        with suppress(UncuttableError):
            return not self._expected(name).container
        return False

    def _stand_in(self, graph: Graph, node: Node, port: int) -> Tensor:
        """Its value in the last call, or zeros if it never ran."""
        for scope in scopes_within(self._machine.root.scope):
            if (result := scope.results.get(node.id)) is not None:
                layout_of(value := self._machine.own_copy((result, port)))
                return Tensor.of(value)
        name, inner = node.outputs[port], self.case.analysis.nested()
        layouts = [each.layout(name) for each in inner if node.id in each.graph.nodes]
        for layout in (*layouts, graph.declared.get(name)):
            if layout and layout.dtype is not None and not layout.container:
                sizes = [size if isinstance(size, int) else 1 for size in layout.shape or ()]
                return Tensor.of(np.zeros(sizes, layout.dtype))
        raise UncuttableError(f"the type of '{name}' is unknown")
