"""A frozen graph. Edges are tensor names; a subgraph may read the names of the graphs around it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import Node
from opscope.engine.graph.scaling import Scaling
from opscope.engine.graph.tensor import Tensor
from opscope.engine.graph.topology import Topology


@dataclass(frozen=True, eq=False)
class Graph:
    """`nodes` is keyed by id, in the file's order.

    An input that also has a constant is optional: the constant is its default. `declared` holds
    the layouts that the file stores for outputs and inner tensors, which may be stale.
    `quantisation` says what the codes of a tensor stand for, in a format that has no nodes to say
    so. It may list tensors that edits have removed.
    """

    nodes: Mapping[int, Node] = field(default_factory=dict)
    inputs: Mapping[str, Layout] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    constants: Mapping[str, Tensor] = field(default_factory=dict)
    declared: Mapping[str, Layout] = field(default_factory=dict)
    name: str = ""
    origin: Any = None
    quantisation: Mapping[str, Scaling] = field(default_factory=dict)

    @cached_property
    def topology(self) -> Topology:
        return Topology(self.nodes)

    @cached_property
    def free_names(self) -> tuple[str, ...]:
        """The names that it reads and does not define."""
        wanted = dict.fromkeys([*self.topology.readers, *self.outputs])
        return tuple(name for name in wanted if name and not self.defines(name))

    @cached_property
    def lacks_contents(self) -> bool:
        return any(tensor.missing for tensor in self.constants.values())

    @property
    def required_inputs(self) -> dict[str, Layout]:
        return {name: layout for name, layout in self.inputs.items() if name not in self.constants}

    def defines(self, name: str) -> bool:
        return name in self.topology.producer or name in self.constants or name in self.inputs

    def producer(self, name: str) -> Node | None:
        node_id = self.topology.producer.get(name)
        return None if node_id is None else self.nodes[node_id]

    def readers(self, name: str) -> list[Node]:
        """The nodes that read a tensor, once for each edge."""
        return [self.nodes[node_id] for node_id in self.topology.readers.get(name, ())]

    def sorted_nodes(self) -> list[Node]:
        return [self.nodes[node_id] for node_id in self.topology.order]

    def walk(self) -> Iterator[tuple[Graph, Node]]:
        """Every node, those of subgraphs too, with the graph that holds it."""
        graphs = [self]
        for graph in graphs:
            for node in graph.nodes.values():
                yield graph, node
                graphs.extend(node.subgraphs.values())

    def with_nodes(self, nodes: Iterable[Node]) -> Graph:
        """A copy in which these nodes replace those of the same id; new ones come last."""
        updated, wired_alike = dict(self.nodes), True
        for node in nodes:
            old = updated.get(node.id)
            wired_alike &= old is not None and (old.reads, old.outputs) == (
                node.reads,
                node.outputs,
            )
            updated[node.id] = node
        graph = replace(self, nodes=updated)
        return self._share_topology(graph) if wired_alike else graph

    def with_fields(self, **changes: Any) -> Graph:
        """A copy with other inputs, outputs, constants, declared layouts or nodes."""
        graph = replace(self, **changes)
        return graph if "nodes" in changes else self._share_topology(graph)

    def _share_topology(self, graph: Graph) -> Graph:
        graph.__dict__["topology"] = self.topology
        return graph


def by_id(nodes: Iterable[Node]) -> dict[int, Node]:
    return {node.id: node for node in nodes}
