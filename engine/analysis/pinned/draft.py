"""Changes to one graph that make a node's sizes follow those of a tensor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.repairs import fresh_name
from opscope.engine.dialects.size_nodes import Step, order_attribute, spell, takes_axis_as_input
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.dims import Dim
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor

_MOST_SEARCHED = 5000


class Draft:
    """The replacement for one node. Raises `UnsupportedError` where the file cannot say it.

    `near` names tensors to take sizes from, before the node's own ancestors. `added` come before
    the node, and `following` after it.
    """

    def __init__(self, scope: Analysis, node: Node, taken: set[str]) -> None:
        self.scope, self.node, self._taken = scope, node, taken
        self.near: Sequence[str] = ()
        self.added: list[Node] = []
        self.following: list[Node] = []
        self.constants: dict[str, Tensor] = {}

    def constant(self, values: object, dtype: object = np.int64) -> str:
        name = fresh_name(f"{self.node.label}/sizes", self._taken)
        self.constants[name] = Tensor.of(np.array(values, dtype))  # type: ignore[call-overload]
        return name

    def add(self, step: Step, *inputs: str, order: Sequence[int] = ()) -> str:
        self.added.append(self._made(step, inputs, order))
        return self.added[-1].name

    def pass_on(self, output: str, step: Step, *inputs: str, order: Sequence[int] = ()) -> None:
        """Puts a step between the tensor `output` and the node that has made it so far."""
        inner = fresh_name(f"{self.node.label}/items", self._taken)
        self.node, *self.following = (
            replace(node, outputs=tuple(inner if x == output else x for x in node.outputs))
            for node in (self.node, *self.following)
        )
        made = self._made(step, (inner, *inputs), order)
        self.following.append(replace(made, outputs=(output,)))

    def _made(self, step: Step, inputs: tuple[str, ...], order: Sequence[int]) -> Node:
        key, attributes = spell(step, self.node.op, self.scope.model.opsets.get("", 1))
        if takes_axis_as_input(key):
            inputs = (*inputs, self.constant(0))
        if order and (attribute := order_attribute(key)):
            attributes[attribute] = tuple(order)
        elif order:
            inputs = (*inputs, self.constant(order))
        name = fresh_name(f"{self.node.label}/{step}", self._taken)
        return Node(key, name, name, inputs, (name,), attributes)

    def sizes(self, sizes: Sequence[Dim]) -> str:
        """A tensor that lists them."""
        parts: list[str] = []
        for is_number, group in groupby(sizes, lambda size: isinstance(size, int)):
            run = list(group)
            parts += [self.constant(run)] if is_number else map(self._measured, run)
        return parts[0] if len(parts) == 1 else self.add("join", *parts)

    def _measured(self, size: Dim) -> str:
        for name in self._visible():
            layout = self.scope.layout(name)
            if layout and layout.shape and size in layout.shape and not layout.container:
                axis = self.constant([layout.shape.index(size)])
                return self.add("take", self.add("sizes", name), axis)
        raise UnsupportedError(f"no tensor before it has the size {size}")

    def _visible(self) -> Iterator[str]:
        graph = self.scope.graph
        yield from self.near
        names, seen = list(self.node.inputs), set(self.node.inputs)
        for name in names:
            yield name
            if (node := graph.producer(name)) and len(names) < _MOST_SEARCHED:
                names += [read for read in node.inputs if read not in seen]
                seen.update(node.inputs)
        yield from (*graph.required_inputs, *graph.free_names)

    def read(self, slot: int, name: str) -> None:
        inputs = (*self.node.inputs[:slot], name, *self.node.inputs[slot + 1 :])
        self.node = replace(self.node, inputs=inputs)


def taken_names(model: Model) -> set[str]:
    names = {*model.graph.inputs, *model.graph.constants}
    for graph in {id(graph): graph for graph, _ in model.walk()}.values():
        names.update(graph.inputs, graph.constants, graph.topology.producer)
        names.update(name for node in graph.nodes.values() for name in (node.name, node.label))
    return names


def with_drafts(model: Model, drafts: dict[int, Draft]) -> Model:
    """`drafts` is keyed by node id. What only the old nodes read goes."""
    functions = {k: f._replace(body=_changed(f.body, drafts)) for k, f in model.functions.items()}
    functions_now = model.functions if functions == model.functions else functions
    return replace(model, graph=_changed(model.graph, drafts), functions=functions_now)


def _changed(graph: Graph, drafts: dict[int, Draft]) -> Graph:
    nodes, constants, released = list[Node](), dict(graph.constants), list[str]()
    for node in graph.nodes.values():
        subgraphs = {key: _changed(inner, drafts) for key, inner in node.subgraphs.items()}
        if draft := drafts.get(node.id):
            released += node.inputs
            nodes += (*draft.added, draft.node, *draft.following)
            constants.update(draft.constants)
            continue
        if subgraphs != node.subgraphs:
            released += node.reads
            node = replace(node, subgraphs=subgraphs)
        nodes.append(node)
    if nodes == list(graph.nodes.values()):
        return graph
    graph = graph.with_fields(nodes=by_id(nodes), constants=constants)
    readers = {name: len(ids) for name, ids in graph.topology.readers.items()}
    kept, gone = by_id(graph.sorted_nodes()), set[str]()
    for name in released:
        producer = graph.producer(name)
        made = producer.outputs if producer else (name,)
        if name in gone or any(readers.get(x) or x in graph.outputs for x in made):
            continue
        if producer or name in constants:
            gone.update(made)
        if producer:
            del kept[producer.id]
            for read in filter(None, producer.reads):
                readers[read] -= 1
                released.append(read)
    return graph.with_fields(
        nodes=kept,
        constants={name: x for name, x in constants.items() if name not in gone},
        inputs={name: x for name, x in graph.inputs.items() if name not in gone},
        declared={name: x for name, x in graph.declared.items() if name not in gone},
    )
