"""Edits that change a value and leave the wiring alone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from opscope.engine.analysis.diagnostics import contradict
from opscope.engine.dialects.base import AttributeSpec
from opscope.engine.dialects.registry import Binder, dialect, spec_of
from opscope.engine.editing.base import Edit, Recorded
from opscope.engine.editing.parsing import attribute_value, element_type, input_shape
from opscope.engine.editing.scopes import Scope, find_node, find_tensor
from opscope.engine.errors import EditError, NotFoundError
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Constant


@dataclass(frozen=True)
class SetInputShape(Edit):
    name: str
    dims: tuple[int | str | None, ...]
    graph: str = ""

    recorded_as = Recorded("set_input_shape", ("name", "dims", "graph"))

    @property
    def title(self) -> str:
        return f"Set the shape of {self.name}"

    def apply(self, model: Model) -> Model:
        return _change_input(model, self.name, self.graph, shape=input_shape(self.name, self.dims))


@dataclass(frozen=True)
class SetInputType(Edit):
    name: str
    dtype: str
    graph: str = ""

    recorded_as = Recorded("set_input_type", ("name", "dtype", "graph"))

    @property
    def title(self) -> str:
        return f"Set the type of {self.name}"

    def apply(self, model: Model) -> Model:
        return _change_input(model, self.name, self.graph, dtype=element_type(self.dtype))


def find_input(model: Model, name: str, graph: str) -> Scope:
    try:
        if name in (scope := find_tensor(model, name, graph)).graph.inputs:
            return scope
    except NotFoundError:
        if graph:
            raise
    known = ", ".join(f"'{name}'" for name in model.graph.required_inputs) or "none"
    raise NotFoundError(f"the model has no input '{name}'; its inputs are {known}")


def _change_input(model: Model, name: str, graph: str, **changes: Any) -> Model:
    scope = find_input(model, name, graph)
    if scope.function:
        raise EditError(f"'{name}' takes its type and shape from each call of '{scope.name}'")
    layout = scope.graph.inputs[name]._replace(**changes)
    default = scope.graph.constants.get(name)
    if default and contradict(layout, default.layout):
        raise EditError(f"'{name}' has a default value of {default.layout}; change that instead")
    return scope.with_graph(scope.graph.with_fields(inputs={**scope.graph.inputs, name: layout}))


@dataclass(frozen=True)
class SetAttribute(Edit):
    """Text is parsed by the attribute's kind. A value of None removes the attribute."""

    node: str
    name: str
    value: Any

    recorded_as = Recorded("set_attribute", ("node", "name", "value"))

    @property
    def title(self) -> str:
        return f"{'Reset' if self.value is None else 'Set'} {self.name} of {self.node}"

    def apply(self, model: Model) -> Model:
        scope, node = find_node(model, self.node)
        nodes = [node]
        if self.name in dialect(model.dialect).shared_attributes:
            nodes += [
                other for other in scope.graph.nodes.values() if self.name in other.attributes
            ]
        return scope.with_nodes(*(with_attribute(model, n, self.name, self.value) for n in nodes))


def with_attribute(model: Model, node: Node, name: str, value: Any) -> Node:
    if name in node.subgraphs:
        raise EditError(f"'{name}' of '{node.label}' is a subgraph; edit its nodes instead")
    spec, attributes = _attribute_spec(model, node, name), dict(node.attributes)
    if value is None:
        attributes.pop(name, None)
    else:
        try:
            attributes[name] = attribute_value(value, spec, attributes.get(name))
        except EditError as error:
            raise EditError(f"'{name}' of '{node.label}': {error}") from None
        if dialect(node.op.dialect).takes_one_attribute(node.op):
            attributes = {name: attributes[name]}
    return replace(node, attributes=attributes)


def _attribute_spec(model: Model, node: Node, name: str) -> AttributeSpec | None:
    spec = spec_of(node, model)
    known = {attribute.name: attribute for attribute in spec.attributes} if spec else {}
    is_closed = spec and dialect(node.op.dialect).lists_every_attribute(node.op)
    if not name or (is_closed and name not in known and name not in node.attributes):
        has = f"it has {', '.join(known)}" if known else "it has none"
        raise EditError(f"{node.type} has no attribute '{name}'; {has}")
    return known.get(name)


@dataclass(frozen=True)
class SetTensor(Edit):
    name: str
    tensor: Tensor
    graph: str = ""

    recorded_as = Recorded("set_tensor", ("name", "tensor", "graph"))

    @property
    def title(self) -> str:
        return f"Replace {self.name}"

    def apply(self, model: Model) -> Model:
        (scope, old), tensor = find_constant(model, self.name, self.graph), self.tensor
        other_floats = old.dtype == "float32" and tensor.dtype.kind == "f"
        if other_floats and dialect(model.dialect).keeps_float32:
            tensor = Tensor.of(tensor.array, old.dtype)
        return with_constant(scope, self.name, tensor)


def constant_in(scope: Scope, name: str) -> Tensor | None:
    """The value of a constant or of a Constant node's output."""
    if (node := scope.graph.producer(name)) is None:
        return scope.graph.constants.get(name)
    binding = None if node.inputs else Binder(scope.model).try_bind(node)
    return binding.op.tensor if binding and isinstance(binding.op, Constant) else None


def find_constant(model: Model, name: str, graph: str = "") -> tuple[Scope, Tensor]:
    scope = find_tensor(model, name, graph)
    if (tensor := constant_in(scope, name)) is None:
        raise EditError(f"'{name}' is not a constant")
    return scope, tensor


def with_constant(scope: Scope, name: str, tensor: Tensor) -> Model:
    graph = scope.graph
    find_constant(scope.model, name, scope.name)
    if node := graph.producer(name):
        held = (key for key, value in node.attributes.items() if isinstance(value, Tensor))
        key = next(held, "value")
        others = {k: v for k, v in node.attributes.items() if not k.startswith("value_")}
        return scope.with_nodes(replace(node, attributes={**others, key: tensor}))
    graph = graph.with_fields(constants={**graph.constants, name: tensor})
    for field in ("inputs", "declared"):  # what the file says about it follows
        layouts: dict[str, Layout] = getattr(graph, field)
        if name in layouts and contradict(layouts[name], tensor.layout):
            graph = graph.with_fields(**{field: {**layouts, name: tensor.layout}})
    return scope.with_graph(graph)
