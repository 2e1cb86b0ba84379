"""The edits that program nodes make."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from opscope.engine.editing.base import Call, Edit, change_graph
from opscope.engine.errors import EditError, NotFoundError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Padding
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node


def without_dangling(graph: Graph, tensor: str) -> Graph:
    """Drop the tensor's source if it has no users, no dependencies and is no output.

    It never cascades: a dead branch waits for trimming.
    """
    node = graph.producer(tensor)
    names = node.outputs if node else (tensor,)
    if any(name in graph.topology.readers or name in graph.outputs for name in names):
        return graph
    if node:
        kept = {i: other for i, other in graph.nodes.items() if other is not node}
        return graph if any(node.reads) else graph.with_fields(nodes=kept)
    if not graph.defines(tensor):
        return graph
    return graph.with_fields(
        inputs={name: layout for name, layout in graph.inputs.items() if name != tensor},
        constants={name: value for name, value in graph.constants.items() if name != tensor},
    )


def _with_node(model: Model, label: str, **changes: Any) -> Model:
    holder, node = model.locate(label)
    return change_graph(model, holder, lambda graph: graph.with_nodes([replace(node, **changes)]))


@dataclass(frozen=True)
class SetDependencies(Edit):
    """Give a node other inputs, and offer each producer that it lets go for removal."""

    node: str
    inputs: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"Change the dependencies of {self.node}"

    def call(self) -> Call:
        return Call("set_inputs", (self.inputs,), self.node)

    def apply(self, model: Model) -> Model:
        holder, node = model.locate(self.node)
        self._check(holder, node, is_main=holder is model.graph)

        def change(graph: Graph) -> Graph:
            graph = graph.with_nodes([replace(node, inputs=self.inputs)])
            for name in dict.fromkeys(node.inputs):
                # A subgraph's inputs are matched by position, so they stay.
                if name and (holder is model.graph or name not in graph.inputs):
                    graph = without_dangling(graph, name)
            return graph

        return change_graph(model, holder, change)

    def _check(self, graph: Graph, node: Node, is_main: bool) -> None:
        downstream = graph.topology.descendants([node.id])
        for name in set(self.inputs) - {*node.inputs, ""}:
            if graph.topology.producer.get(name) in downstream:
                raise EditError(f"'{name}' depends on '{node.label}', so that would make a cycle")
            if is_main and not graph.defines(name):
                raise NotFoundError(f"no tensor is named '{name}'")


@dataclass(frozen=True)
class RemoveDangling(Edit):
    node: str
    tensor: str

    @property
    def title(self) -> str:
        return f"Remove {self.tensor}"

    def call(self) -> Call:
        return Call("remove_if_dangling", (), self.node)

    def apply(self, model: Model) -> Model:
        return replace(model, graph=without_dangling(model.graph, self.tensor))


@dataclass(frozen=True)
class SetOutputPadding(Edit):
    node: str
    lower: tuple[int, ...]
    upper: tuple[int, ...]
    fill: float = 0.0

    @property
    def title(self) -> str:
        return f"Pad the output of {self.node}"

    def call(self) -> Call:
        return Call("set_output_padding", (self.lower, self.upper, self.fill), self.node)

    def apply(self, model: Model) -> Model:
        if min((*self.lower, *self.upper), default=0) < 0:
            raise EditError("padding cannot be negative")
        return _with_node(
            model, self.node, output_padding=Padding(self.lower, self.upper, self.fill)
        )


@dataclass(frozen=True)
class SetMemoryDependencies(Edit):
    node: str
    names: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"Change the memory dependencies of {self.node}"

    def call(self) -> Call:
        return Call("add_memory_dependencies", (self.names,), self.node)

    def apply(self, model: Model) -> Model:
        return _with_node(model, self.node, memory_dependencies=frozenset(self.names))
