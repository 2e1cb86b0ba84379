"""One revision of a model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opscope.engine.errors import NotFoundError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.suggestions import suggestion


class Function(NamedTuple):
    """A graph that nodes call by its domain and type."""

    body: Graph
    defaults: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Model:
    """`dialect` and `opsets` (domain to version) say what a new node means.

    `source` is the reader's record of the file, which its writer patches. `metadata` is for
    display. `memories` holds the arrays attached to mutable buffers. `notes` are the reader's
    warnings. `properties` is the part of the metadata that can be edited, and is None if the
    format has no place for any.
    """

    graph: Graph
    dialect: str = "onnx"
    opsets: Mapping[str, int] = field(default_factory=dict)
    functions: Mapping[tuple[str, str], Function] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    memories: Mapping[str, Tensor] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    source: Any = None
    properties: Mapping[str, str] | None = None

    def walk(self) -> Iterator[tuple[Graph, Node]]:
        """Every node of the graph, its subgraphs and its functions."""
        yield from self.graph.walk()
        for function in self.functions.values():
            yield from function.body.walk()

    def locate(self, label: str) -> tuple[Graph, Node]:
        """The node that goes by this name, and the graph that holds it."""
        for graph, node in self.walk():
            if node.label == label:
                return graph, node
        raise self.no_node(label)

    def no_node(self, label: str) -> NotFoundError:
        """The error for a name that no node has."""
        nodes = [node for _, node in self.walk()]
        writers = [node.label for node in nodes if label in node.outputs]
        hint = suggestion(label, (node.label for node in nodes))
        hint = f"; that is a tensor, which '{writers[0]}' computes" if writers else hint
        return NotFoundError(f"no node is named '{label}'{hint}")

    def no_tensor(self, name: str) -> NotFoundError:
        """The error for a name that no tensor has."""
        nodes = [node for _, node in self.walk()]
        outputs = [output for node in nodes if node.label == name for output in node.outputs]
        known = [*self.graph.inputs, *self.graph.constants, *(n for x in nodes for n in x.outputs)]
        hint = (
            f"; that is a node, which computes '{outputs[0]}'"
            if outputs
            else suggestion(name, known)
        )
        return NotFoundError(f"no tensor is named '{name}'{hint}")
