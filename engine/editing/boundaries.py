"""Edits of a graph's inputs and outputs.

Those of a subgraph or a function go by position, so the nodes that run it are edited too.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.registry import dialect
from opscope.engine.dialects.structure import BodyOutputs, body_outputs
from opscope.engine.editing import rewiring
from opscope.engine.editing.base import Edit, Recorded
from opscope.engine.editing.operators import new_outputs
from opscope.engine.editing.parsing import element_type, input_shape
from opscope.engine.editing.scopes import (
    Scope,
    check_new_name,
    find_node,
    find_tensor,
    free_name,
    scope_named,
)
from opscope.engine.editing.values import find_input
from opscope.engine.editing.wiring import check_readable
from opscope.engine.errors import EditError, NotFoundError
from opscope.engine.graph.dims import Expr, Unknown
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor

_PER_SCAN_OUTPUT = ("scan_output_axes", "scan_output_directions")


@dataclass(frozen=True)
class AddInput(Edit):
    name: str
    dims: tuple[int | str | None, ...]
    dtype: str = "float32"
    graph: str = ""

    recorded_as = Recorded("add_input", ("name", "dims", "dtype", "graph"))

    @property
    def title(self) -> str:
        return f"Add the input {self.name}"

    def apply(self, model: Model) -> Model:
        scope = scope_named(model, self.graph)
        check_new_name(self.name, scope.tensor_names(), "tensor")
        layout = Layout(element_type(self.dtype), input_shape(self.name, self.dims))
        return _with_input(scope, self.name, layout)


@dataclass(frozen=True)
class MakeInput(Edit):
    """Its readers get a new input of the model. What computed it stays, unused."""

    tensor: str
    graph: str = ""

    recorded_as = Recorded("make_input", ("tensor", "graph"))

    @property
    def title(self) -> str:
        return f"Make {self.tensor} an input"

    def apply(self, model: Model) -> Model:
        scope = find_tensor(model, self.tensor, self.graph)
        if self.tensor in scope.graph.required_inputs:
            raise EditError(f"'{self.tensor}' is already an input")
        return cut_at(
            scope, self.tensor, layout_of(Analysis(model).settled()[0], scope, self.tensor)
        )


@dataclass(frozen=True)
class RemoveInput(Edit):
    """One with a default value becomes a constant. The readers of any other become problems."""

    name: str
    graph: str = ""

    recorded_as = Recorded("remove_input", ("name", "graph"))

    @property
    def title(self) -> str:
        return f"Remove the input {self.name}"

    def apply(self, model: Model) -> Model:
        scope = find_input(model, self.name, self.graph)
        graph, slot = scope.graph, list(scope.graph.inputs).index(self.name)
        model = scope.with_graph(graph.with_fields(inputs=rewiring.omit(graph.inputs, {self.name})))
        for label in _callers(scope) if scope.function else ():
            outer, call = find_node(model, label)
            model = outer.with_nodes(replace(call, inputs=_without(call.inputs, slot)))
        return model


@dataclass(frozen=True)
class AddOutput(Edit):
    """A tensor of a subgraph or function is led out to the model's outputs, unless `local`."""

    tensor: str
    graph: str = ""
    local: bool = False

    recorded_as = Recorded("add_output", ("tensor", "graph", "local"))

    @property
    def title(self) -> str:
        return f"Make {self.tensor} an output"

    def apply(self, model: Model) -> Model:
        scope = find_tensor(model, self.tensor, self.graph)
        if scope.is_main and self.tensor in scope.graph.outputs and not self.graph:
            raise EditError(f"'{self.tensor}' is already an output")
        if not self.local:
            return lead_out(scope, self.tensor)
        scope = scope_named(model, self.graph) if self.graph else scope
        check_readable(scope, self.tensor)
        model = scope.with_graph(_with_output(scope, self.tensor))
        if scope.holder is None:
            return model
        outer, holder = find_node(model, scope.holder.label)
        count = len(scope.graph.outputs) + 1 - _skipped_outputs(holder)
        outputs = new_outputs(holder.name or "result", holder.outputs, count, outer.tensor_names())
        return outer.with_nodes(replace(holder, outputs=outputs))


@dataclass(frozen=True)
class ReplaceOutput(Edit):
    """Another tensor takes the output's place."""

    output: str
    tensor: str
    graph: str = ""

    recorded_as = Recorded("replace_output", ("output", "tensor", "graph"))

    @property
    def title(self) -> str:
        return f"Replace the output {self.output} with {self.tensor}"

    def apply(self, model: Model) -> Model:
        scope = _find_output(model, self.output, self.graph)
        check_readable(scope, self.tensor)
        if scope.is_main and self.tensor in scope.graph.outputs:
            raise EditError(f"'{self.tensor}' is already an output")
        graph, name = rewiring.as_own_output(scope, scope.graph, self.tensor)
        outputs = rewiring.with_item(graph.outputs, graph.outputs.index(self.output), name)
        return scope.with_graph(graph.with_fields(outputs=outputs))


@dataclass(frozen=True)
class RemoveOutput(Edit):
    name: str
    graph: str = ""

    recorded_as = Recorded("remove_output", ("name", "graph"))

    @property
    def title(self) -> str:
        return f"Remove the output {self.name}"

    def apply(self, model: Model) -> Model:
        scope = _find_output(model, self.name, self.graph)
        index = scope.graph.outputs.index(self.name)

        def shortened(graph: Graph) -> Graph:
            return graph.with_fields(outputs=_without(graph.outputs, index))

        if scope.holder and scope.parent:
            holder = scope.holder
            slot = index - _skipped_outputs(holder)
            if slot < _carried_count(holder):
                raise EditError(f"'{holder.label}' needs '{self.name}' for its next iteration")
            if len(holder.outputs) == 1:
                raise EditError(f"'{holder.label}' needs an output; delete the node instead")
            holder = _with_scan_lists(holder, lambda v: _without(v, slot - _carried_count(holder)))
            subgraphs = {key: shortened(graph) for key, graph in holder.subgraphs.items()}
            outputs = _without(holder.outputs, slot)
            return scope.parent.with_nodes(replace(holder, subgraphs=subgraphs, outputs=outputs))
        model = scope.with_graph(shortened(scope.graph))
        for label in _callers(scope):
            outer, call = find_node(model, label)
            model = outer.with_nodes(replace(call, outputs=_without(call.outputs, index)))
        return model


def layout_of(analysis: Analysis, scope: Scope, tensor: str) -> Layout:
    """The plain layout that an input in the tensor's place would have."""
    node = scope.graph.producer(tensor)
    found = (
        inner.layout(tensor)
        for inner in analysis.nested()
        # A call analyses a copy of the function's body, whose nodes keep their ids.
        if inner.graph is scope.graph or (node and node.id in inner.graph.nodes)
    )
    stored = scope.graph.constants.get(tensor)
    layouts = [*found, stored and stored.layout, scope.graph.declared.get(tensor)]
    typed = [layout for layout in layouts if layout and layout.dtype is not None]
    if not typed:
        raise EditError(f"the type of '{tensor}' is unknown; put right the problems before it")
    layout = next((layout for layout in typed if layout.shape is not None), typed[0])
    # A size such as (height + 1) // 2 would name sizes of inputs that may be gone.
    is_formula = [
        isinstance(dim, Expr) and not (dim.atom and dim.atom.kind == "symbol")
        for dim in layout.shape or ()
    ]
    unknown = Unknown(f"the input '{tensor}' leaves it open")
    shape = layout.shape and tuple(
        unknown if open_ else dim for dim, open_ in zip(layout.shape, is_formula, strict=True)
    )
    return Layout(layout.dtype, shape, container=layout.container)


def cut_at(scope: Scope, tensor: str, layout: Layout) -> Model:
    """Feed the tensor's readers from a new input of the model."""
    graph, taken, name = scope.graph, scope.tensor_names(), tensor
    if graph.producer(tensor):
        graph = rewiring.rename_sources(graph, {tensor: free_name(f"{tensor}_unused", taken)})
    graph = rewiring.without_sources(graph, {tensor})
    if not scope.is_main:
        is_shared = sum(inner.graph.defines(tensor) for inner in scope.root.nested()) > 1
        if is_shared or tensor in graph.outputs:
            name = free_name(f"{tensor}_input", taken)
            graph = rewiring.redirect(graph, {tensor: name})
        if tensor in graph.outputs:
            graph = graph.with_nodes([rewiring.identity(scope, name, tensor)])
    return _lead_in(scope_named(scope.with_graph(graph), scope.root.name), name, layout)


def _lead_in(root: Scope, name: str, layout: Layout) -> Model:
    _check_not_recursive(root)
    model = _with_input(root, name, layout)
    for label in _callers(root):
        outer, call = find_node(model, label)
        given = free_name(name, outer.tensor_names())
        inputs = rewiring.with_item(call.inputs, len(root.graph.inputs), given)
        model = outer.with_nodes(replace(call, inputs=inputs))
        model = _lead_in(scope_named(model, outer.root.name), given, layout)
    return model


def lead_out(scope: Scope, tensor: str) -> Model:
    """A loop stacks its iterations, a branch not taken gives an empty tensor, each call its own."""
    if scope.is_main:
        if tensor in scope.graph.outputs:
            return scope.model
        return scope.with_graph(_with_output(scope, tensor))
    _check_not_recursive(scope)
    model, count = scope.with_graph(_with_output(scope, tensor)), len(scope.graph.outputs)
    labels = [scope.holder.label] if scope.holder else _callers(scope)
    if not labels:
        raise EditError(f"nothing calls '{scope.name}', so '{tensor}' is never computed")
    for label in labels:
        outer, node = find_node(model, label)
        name = free_name(f"{label}/{tensor}" if scope.function else tensor, outer.tensor_names())
        if scope.holder:
            node = _yielding_one_more(outer, node, scope, tensor)
        slot = count - (_skipped_outputs(node) if scope.holder else 0)
        model = outer.with_nodes(
            replace(node, outputs=rewiring.with_item(node.outputs, slot, name))
        )
        model = lead_out(scope_named(model, outer.name), name)
    return model


def _yielding_one_more(outer: Scope, holder: Node, inner: Scope, tensor: str) -> Node:
    if holder.type not in dialect(holder.op.dialect).extensible_holders:
        raise EditError(f"a tensor cannot be led out of a {holder.type} node")
    if not (body_outputs(holder) or BodyOutputs()).branches:
        return _with_scan_lists(holder, lambda values: (*values, 0))
    layout = layout_of(Analysis(inner.model).settled()[0], inner, tensor)
    if layout.container:
        raise EditError(f"'{tensor}' is a {layout.container}, which the other branch cannot give")
    # A scalar has no empty form, so it is 0.
    nothing = Tensor.of(
        np.zeros((0,) * (1 if layout.shape is None else len(layout.shape))), layout.dtype
    )
    name = free_name(f"{tensor}_not_computed", outer.tensor_names())
    subgraphs = dict(holder.subgraphs)
    for key, graph in holder.subgraphs.items():
        if key != inner.attribute:
            graph = graph.with_fields(constants={**graph.constants, name: nothing})
            subgraphs[key] = _with_output(Scope(outer.model, graph, parent=outer), name)
    return replace(holder, subgraphs=subgraphs)


def _with_input(scope: Scope, name: str, layout: Layout) -> Model:
    layout = Layout(None, None) if scope.function else layout
    return scope.with_graph(scope.graph.with_fields(inputs={**scope.graph.inputs, name: layout}))


def _with_output(scope: Scope, tensor: str) -> Graph:
    graph, name = rewiring.as_own_output(scope, scope.graph, tensor)
    return graph.with_fields(outputs=(*graph.outputs, name))


def _find_output(model: Model, name: str, graph: str) -> Scope:
    scope = scope_named(model, graph)
    if name not in scope.graph.outputs and not graph:
        scope = find_tensor(model, name)
    if name not in scope.graph.outputs:
        raise NotFoundError(f"'{name}' is not an output")
    return scope


def _callers(scope: Scope) -> list[str]:
    nodes = (node for _, node in scope.model.walk()) if scope.function else ()
    return [node.label for node in nodes if (node.op.domain, node.type) == scope.function]


def _check_not_recursive(scope: Scope) -> None:
    """A way through every call of a function that calls itself would never end."""
    functions, reached = scope.model.functions, [scope.function] if scope.function else []
    for key in reached:
        called = {(node.op.domain, node.type) for _, node in functions[key].body.walk()}
        if scope.function in called:
            raise EditError(f"the function '{scope.name}' calls itself; put that right first")
        reached += (called & functions.keys()).difference(reached)


def _skipped_outputs(holder: Node) -> int:
    return (body_outputs(holder) or BodyOutputs()).skipped


def _carried_count(holder: Node) -> int:
    return (body_outputs(holder) or BodyOutputs()).carried


def _with_scan_lists(holder: Node, change: Callable[[tuple], tuple]) -> Node:
    lists = {k: change(holder.attributes[k]) for k in _PER_SCAN_OUTPUT if k in holder.attributes}
    return replace(holder, attributes={**holder.attributes, **lists})


def _without(items: tuple, index: int) -> tuple:
    return items[:index] + items[index + 1 :]
