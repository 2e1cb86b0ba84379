"""What every edit is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from opscope.engine.errors import NotFoundError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model


@dataclass(frozen=True)
class Edit(ABC):
    """A frozen record. Undo returns to the previous revision, so no edit has an inverse."""

    @property
    @abstractmethod
    def title(self) -> str:
        """Its name in the history."""

    @abstractmethod
    def apply(self, model: Model) -> Model:
        """Raises `EditError` or `NotFoundError` to refuse. A shape error is no reason to."""


def change_graph(model: Model, target: Graph, change: Callable[[Graph], Graph]) -> Model:
    """The model with one of its graphs changed, be it the main one, a subgraph or a function."""

    def rebuild(graph: Graph) -> Graph:
        if graph is target:
            return change(graph)
        for node in graph.nodes.values():
            for key, inner in node.subgraphs.items():
                if (changed := rebuild(inner)) is not inner:
                    subgraphs = {**node.subgraphs, key: changed}
                    return graph.with_nodes([replace(node, subgraphs=subgraphs)])
        return graph

    if (main := rebuild(model.graph)) is not model.graph:
        return replace(model, graph=main)
    for key, function in model.functions.items():
        if (body := rebuild(function.body)) is not function.body:
            return replace(model, functions={**model.functions, key: function._replace(body=body)})
    return model


def graph_defining(model: Model, tensor: str) -> Graph:
    if model.graph.defines(tensor):
        return model.graph
    inner = (graph for _, node in model.walk() for graph in node.subgraphs.values())
    for graph in (*inner, *(function.body for function in model.functions.values())):
        if graph.defines(tensor):
            return graph
    raise NotFoundError(f"no tensor is named '{tensor}'")
