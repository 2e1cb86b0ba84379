"""Finds graphs, nodes and tensors in a model, and puts a changed graph back in its place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from opscope.engine.dialects.registry import dialect
from opscope.engine.errors import EditError, NotFoundError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node


@dataclass(frozen=True, eq=False)
class Scope:
    """One graph of one revision.

    `name` is "" for the main graph, the function's name for a function, and `NODE/ATTRIBUTE` for a
    subgraph, which `holder` in `parent` keeps under `attribute`.
    """

    model: Model
    graph: Graph
    name: str = ""
    function: tuple[str, str] | None = None
    parent: Scope | None = None
    holder: Node | None = None
    attribute: str = ""

    @property
    def root(self) -> Scope:
        """The main graph or the function that it lies in."""
        return self.parent.root if self.parent else self

    @property
    def is_main(self) -> bool:
        return self.parent is None and self.function is None

    def nested(self) -> Iterator[Scope]:
        """It and the subgraphs within it, outermost first."""
        found = [self]
        for scope in found:
            yield scope
            found += [
                Scope(self.model, graph, f"{node.label}/{key}", None, scope, node, key)
                for node in scope.graph.nodes.values()
                for key, graph in node.subgraphs.items()
            ]

    def defining(self, tensor: str) -> Scope | None:
        """Where the tensor that this graph knows by that name comes from."""
        if self.graph.defines(tensor):
            return self
        return self.parent.defining(tensor) if self.parent else None

    def with_graph(self, graph: Graph) -> Model:
        model = self.model
        graph = dialect(model.dialect).completed(self.graph, graph)
        if self.parent and self.holder:
            subgraphs = {**self.holder.subgraphs, self.attribute: graph}
            return self.parent.with_nodes(replace(self.holder, subgraphs=subgraphs))
        if self.function:
            function = model.functions[self.function]._replace(body=graph)
            return replace(model, functions={**model.functions, self.function: function})
        return replace(model, graph=graph)

    def with_nodes(self, *nodes: Node) -> Model:
        return self.with_graph(self.graph.with_nodes(nodes))

    def tensor_names(self) -> set[str]:
        """Those that a new tensor here cannot have, including names that are only read."""
        names: set[str] = set()
        for graph in (scope.graph for scope in self.root.nested()):
            topology = graph.topology
            names.update(topology.producer, topology.readers, graph.inputs, graph.constants)
            names.update(graph.outputs)
        return names


def all_scopes(model: Model) -> Iterator[Scope]:
    yield from Scope(model, model.graph).nested()
    uses = Counter(name for _, name in model.functions)
    for (domain, name), function in model.functions.items():
        title = name if uses[name] == 1 else f"{domain}.{name}"
        yield from Scope(model, function.body, title, (domain, name)).nested()


def scope_named(model: Model, name: str) -> Scope:
    for scope in all_scopes(model):
        if scope.name == name:
            return scope
    raise NotFoundError(f"no subgraph or function is named '{name}'")


def find_node(model: Model, label: str) -> tuple[Scope, Node]:
    graph, node = model.locate(label)
    return next(scope for scope in all_scopes(model) if scope.graph is graph), node


def find_nodes(model: Model, labels: Iterable[str]) -> list[tuple[Scope, list[Node]]]:
    """The nodes by graph, innermost graphs first."""
    wanted = dict.fromkeys(labels)
    groups = [
        (scope, [node for node in scope.graph.sorted_nodes() if node.label in wanted])
        for scope in all_scopes(model)
    ]
    found = {node.label for _, nodes in groups for node in nodes}
    if missing := [label for label in wanted if label not in found]:
        raise model.no_node(missing[0])
    if not found:
        raise EditError("no nodes were given")
    return [group for group in reversed(groups) if group[1]]


def find_tensor(model: Model, tensor: str, graph: str = "") -> Scope:
    """The scope that defines a tensor. `graph` is needed only if several subgraphs do."""
    if scope := scope_named(model, graph).defining(tensor):
        return scope
    found = [] if graph else [s for s in all_scopes(model) if s.graph.defines(tensor)]
    if len(found) > 1:
        names = ", ".join(f"'{scope.name}'" for scope in found)
        raise EditError(f"several graphs have a tensor '{tensor}'; name one of {names}")
    if not found:
        raise model.no_tensor(tensor)
    return found[0]


def readers_of(graph: Graph, tensor: str) -> list[Node]:
    """The nodes that have it as an input, those in subgraphs too."""
    found = []
    for node in dict.fromkeys(graph.readers(tensor)):
        found += [node] if tensor in node.inputs else []
        for inner in node.subgraphs.values():
            found += readers_of(inner, tensor) if tensor in inner.free_names else []
    return found


def node_names(model: Model) -> set[str]:
    return {name for _, node in model.walk() for name in (node.name, node.label)}


def free_name(wanted: str, taken: set[str]) -> str:
    """`wanted`, with a number if it needs one. It is then taken."""
    name, number = wanted, 0
    while name in taken:
        name = f"{wanted}_{(number := number + 1)}"
    taken.add(name)
    return name


def check_new_name(name: str, taken: set[str], what: str) -> None:
    if not isinstance(name, str) or not name.strip():
        raise EditError(f"a {what} needs a name")
    if name in taken:
        raise EditError(f"a {what} is already named '{name}'")
