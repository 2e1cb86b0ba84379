"""Adding, removing and changing nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from opscope.engine.dialects.base import OpSpec
from opscope.engine.dialects.registry import dialect, spec_of
from opscope.engine.editing import operators, rewiring
from opscope.engine.editing.base import Edit, Recorded, count_of
from opscope.engine.editing.operators import find_operator, importing, new_node, new_outputs
from opscope.engine.editing.parsing import attribute_value
from opscope.engine.editing.scopes import (
    Scope,
    find_node,
    find_nodes,
    find_tensor,
    free_name,
    scope_named,
)
from opscope.engine.editing.values import constant_in
from opscope.engine.editing.wiring import check_readable, find_slot, sorted_around
from opscope.engine.errors import EditError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node

_MOST_OUTPUTS = 4096


@dataclass(frozen=True)
class AddNode(Edit):
    type: str
    inputs: tuple[str, ...] = ()
    attributes: Mapping[str, Any] | None = None
    name: str | None = None
    graph: str = ""

    recorded_as = Recorded("add_node", ("type", "inputs", "attributes", "name", "graph"))

    @property
    def title(self) -> str:
        return f"Add {self.name or self.type}"

    def apply(self, model: Model) -> Model:
        scope = scope_named(model, self.graph)
        node = new_node(scope, find_operator(scope, self.type), self.name, self.attributes)
        for tensor in filter(None, self.inputs):
            check_readable(scope, tensor)
        node = replace(node, inputs=self.inputs + node.inputs[len(self.inputs) :])
        return importing(sorted_around(scope.with_nodes(node), node.label), node.op)


@dataclass(frozen=True)
class InsertNode(Edit):
    """Put a node on a tensor's way to all its readers, or on one edge.

    That edge leads to `reader`, and to its input `slot` if it reads the tensor twice. With a `slot`
    and no `reader`, it leads to that output of the graph.
    """

    type: str
    tensor: str
    reader: str | None = None
    slot: int | str | None = None
    attributes: Mapping[str, Any] | None = None
    name: str | None = None
    graph: str = ""

    recorded_as = Recorded(
        "insert_node", ("type", "tensor", "reader", "slot", "attributes", "name", "graph")
    )

    @property
    def title(self) -> str:
        return f"Insert {self.name or self.type} after {self.tensor}"

    def apply(self, model: Model) -> Model:
        reader = None
        if self.reader is None:
            scope = find_tensor(model, self.tensor, self.graph)
        else:
            scope, reader = find_node(model, self.reader)
        spec = find_operator(scope, self.type)
        if not spec.inputs or not spec.outputs:
            raise EditError(f"{spec.key.type} needs an input and an output to go on an edge")
        node = new_node(scope, spec, self.name, self.attributes)
        node = replace(node, inputs=rewiring.with_item(node.inputs, 0, self.tensor))
        graph = self._before(scope, reader, node) if reader else self._after(scope, node)
        return importing(scope.with_graph(rewiring.in_order(graph)), node.op)

    def _before(self, scope: Scope, reader: Node, node: Node) -> Graph:
        if self.slot is None:
            edited = rewiring.reading(reader, {self.tensor: node.outputs[0]})
            is_edge = self.tensor in reader.reads
        else:
            slot = find_slot(scope, reader, self.slot)
            inputs = rewiring.with_item(reader.inputs, slot, node.outputs[0])
            edited = replace(reader, inputs=inputs)
            is_edge = reader.inputs[slot : slot + 1] == (self.tensor,)
        if not is_edge:
            raise EditError(f"'{reader.label}' does not read '{self.tensor}' there")
        return scope.graph.with_nodes([edited, node])

    def _after(self, scope: Scope, node: Node) -> Graph:
        graph, tensor, result = scope.graph, self.tensor, node.outputs[0]
        to_all = self.slot is None
        if not to_all and tensor not in graph.outputs:
            raise EditError(f"'{tensor}' is not an output; name the reader whose edge is meant")
        if tensor in graph.outputs and graph.producer(tensor):
            # The output keeps its name, so that whoever calls the model still finds it.
            earlier = free_name(f"{tensor}_before", scope.tensor_names() | set(node.outputs))
            graph = rewiring.rename_sources(graph, {tensor: earlier})
            graph = graph if to_all else rewiring.redirect(graph, {tensor: earlier})
            inputs, outputs = (earlier, *node.inputs[1:]), (tensor, *node.outputs[1:])
            return graph.with_nodes([replace(node, inputs=inputs, outputs=outputs)])
        graph = rewiring.redirect(graph, {tensor: result}) if to_all else graph
        outputs = tuple(result if name == tensor else name for name in graph.outputs)
        return graph.with_nodes([node]).with_fields(outputs=outputs)


@dataclass(frozen=True)
class DeleteNodes(Edit):
    """Whatever read their outputs becomes a problem, so that nothing is lost unnoticed."""

    nodes: tuple[str, ...]

    recorded_as = Recorded("delete_nodes", ("nodes",))

    @property
    def title(self) -> str:
        return f"Delete {count_of(self.nodes)}"

    def apply(self, model: Model) -> Model:
        for found, nodes in find_nodes(model, self.nodes):
            scope = scope_named(model, found.name)
            model = scope.with_graph(rewiring.without_nodes(scope.graph, {n.id for n in nodes}))
        return model


@dataclass(frozen=True)
class BypassNodes(Edit):
    """Remove each, and give its readers its first input that is not a constant."""

    nodes: tuple[str, ...]

    recorded_as = Recorded("bypass_nodes", ("nodes",))

    @property
    def title(self) -> str:
        return f"Bypass {count_of(self.nodes)}"

    def apply(self, model: Model) -> Model:
        for _, nodes in find_nodes(model, self.nodes):
            for label in (node.label for node in nodes):
                scope, node = find_node(model, label)
                model = scope.with_graph(_bypassed(scope, node))
        return model


def _bypassed(scope: Scope, node: Node) -> Graph:
    graph = scope.graph
    homes = {name: home for name in node.inputs if (home := scope.defining(name))}
    data = [name for name, home in homes.items() if constant_in(home, name) is None] or [*homes]
    used = [name for name in node.outputs if name in graph.outputs or graph.readers(name)]
    if not data:
        raise EditError(f"'{node.label}' has no input to pass on")
    if len(used) > 1:
        raise EditError(f"'{node.label}' cannot be bypassed: {len(used)} of its outputs are in use")
    if not used:
        return rewiring.without_nodes(graph, {node.id})
    source, result = data[0], used[0]
    graph = rewiring.redirect(graph, {result: source})
    if result not in graph.outputs:
        return rewiring.without_nodes(graph, {node.id})
    if graph.producer(source) and source not in graph.outputs:  # the output keeps its name
        graph = rewiring.without_nodes(graph, {node.id})
        declared = rewiring.omit(graph.declared, {source})
        renamed = rewiring.rename(graph.with_fields(declared={}), {source: result})
        return renamed.with_fields(declared=declared)
    if dialect(scope.model.dialect).outputs_need_identity:
        graph = graph.with_nodes([rewiring.identity(scope, source, result)])
        return rewiring.without_nodes(graph, {node.id})
    outputs = dict.fromkeys(source if name == result else name for name in graph.outputs)
    return rewiring.without_nodes(graph.with_fields(outputs=tuple(outputs)), {node.id})


@dataclass(frozen=True)
class ChangeType(Edit):
    """It keeps the edges and attributes that the new operator also has."""

    node: str
    type: str

    recorded_as = Recorded("change_type", ("node", "type"))

    @property
    def title(self) -> str:
        return f"Change {self.node} to {self.type}"

    def apply(self, model: Model) -> Model:
        scope, node = find_node(model, self.node)
        spec = find_operator(scope, self.type)
        inputs, outputs = node.inputs, node.outputs
        if not any(port.variadic for port in spec.inputs):
            inputs = inputs[: len(spec.inputs)]
        if not any(port.variadic for port in spec.outputs):
            outputs = outputs[: len(spec.outputs)]
        empty = operators.empty_subgraphs(spec)
        edited = replace(
            node,
            op=spec.key,
            inputs=inputs + ("",) * (operators.required_inputs(spec) - len(inputs)),
            outputs=_outputs(scope, node, outputs, operators.required_outputs(spec)),
            attributes=_fitting_attributes(node, spec),
            subgraphs={key: node.subgraphs.get(key, graph) for key, graph in empty.items()},
        )
        graph = rewiring.without_unread_constants(scope.graph.with_nodes([edited]), node.inputs)
        return importing(scope.with_graph(graph), spec.key)


def _fitting_attributes(node: Node, spec: OpSpec) -> dict[str, Any]:
    specs = {attribute.name: attribute for attribute in spec.attributes}
    kept = {}
    for name in filter(specs.__contains__, node.attributes):
        try:
            kept[name] = attribute_value(node.attributes[name], specs[name])
        except EditError:
            continue  # the same name with another meaning
    return kept


@dataclass(frozen=True)
class SetOutputCount(Edit):
    """For an operator with optional outputs, or with any number of them."""

    node: str
    count: int

    recorded_as = Recorded("set_output_count", ("node", "count"))

    @property
    def title(self) -> str:
        return f"Set the number of outputs of {self.node}"

    def apply(self, model: Model) -> Model:
        scope, node = find_node(model, self.node)
        least, most = output_range(model, node)
        if not least <= self.count <= most:
            allowed = least if least == most else f"{least} to {most}"
            raise EditError(f"the number of outputs of {node.type} is {allowed}")
        outputs = _outputs(scope, node, node.outputs[: self.count], self.count)
        return scope.with_nodes(replace(node, outputs=outputs))


def output_range(model: Model, node: Node) -> tuple[int, int]:
    spec = spec_of(node, model)
    if spec is None:
        return 1, _MOST_OUTPUTS
    is_open_ended = any(port.variadic for port in spec.outputs)
    return operators.required_outputs(spec), _MOST_OUTPUTS if is_open_ended else len(spec.outputs)


def _outputs(scope: Scope, node: Node, kept: tuple[str, ...], count: int) -> tuple[str, ...]:
    return new_outputs(node.name or node.type.lower(), kept, count, scope.tensor_names())
