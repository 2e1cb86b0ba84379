"""Finds an operator by name, in any dialect, and makes a node of it."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opscope.engine.dialects.base import OpSpec
from opscope.engine.dialects.registry import dialect
from opscope.engine.editing.scopes import Scope, check_new_name, free_name, node_names
from opscope.engine.editing.values import with_attribute
from opscope.engine.errors import NotFoundError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node, OpKey


def qualified_name(key: OpKey) -> str:
    return f"{key.domain}.{key.type}" if key.domain else key.type


def available_operators(model: Model) -> list[OpSpec]:
    vocabulary = dialect(model.dialect)
    return [spec for key in vocabulary.operators(model) if (spec := vocabulary.spec(key, model))]


def find_operator(scope: Scope, name: str) -> OpSpec:
    """By its type or, where domains share a type, by `domain.Type`."""
    specs = available_operators(scope.model)
    spellings = [(qualified_name(spec.key), spec) for spec in specs]
    spellings += [(spec.key.type, spec) for spec in specs]
    spellings += [(text.lower(), spec) for text, spec in spellings]
    by_name = dict(reversed(spellings))
    spec = by_name.get(name) or by_name.get(name.strip().lower())
    if spec is None:
        close = difflib.get_close_matches(name, [spec.key.type for spec in specs], 1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise NotFoundError(f"this model's operator sets have no '{name}'{hint}")
    if scope.root.function:  # a function imports its own versions
        keys = (node.op for _, node in scope.root.graph.walk())
        version = next((k.version for k in keys if k.domain == spec.key.domain), spec.key.version)
        key = spec.key._replace(version=version)
        return dialect(key.dialect).spec(key, scope.model) or spec
    return spec


def importing(model: Model, *keys: OpKey) -> Model:
    """The model with the operators' domains among its operator sets."""
    new = {key.domain: key.version for key in keys if key.domain not in model.opsets}
    if not new or not dialect(model.dialect).versions_by_opset:
        return model
    return replace(model, opsets={**model.opsets, **new})


def new_node(
    scope: Scope, spec: OpSpec, name: str | None, attributes: Mapping[str, Any] | None
) -> Node:
    """With its required inputs unconnected, and empty subgraphs."""
    labels, tensors = node_names(scope.model), scope.tensor_names()
    if name is None:
        name = free_name(spec.key.type.lower(), labels | tensors)
    check_new_name(name, labels, "node")
    outputs = new_outputs(name, (), required_outputs(spec), tensors)
    node = Node(spec.key, name, name, ("",) * required_inputs(spec), outputs)
    node = replace(node, subgraphs=empty_subgraphs(spec))
    for key, value in (attributes or {}).items():
        node = with_attribute(scope.model, node, key, value)
    return node


def required_inputs(spec: OpSpec) -> int:
    needed = [i for i, port in enumerate(spec.inputs, 1) if not port.optional or port.variadic]
    return max(needed, default=0)


def required_outputs(spec: OpSpec) -> int:
    needed = [i for i, port in enumerate(spec.outputs, 1) if not port.optional]
    return max(needed, default=min(len(spec.outputs), 1))


def empty_subgraphs(spec: OpSpec) -> dict[str, Graph]:
    return {a.name: Graph(name=a.name) for a in spec.attributes if a.kind == "graph"}


def new_outputs(stem: str, kept: Sequence[str], count: int, taken: set[str]) -> tuple[str, ...]:
    """`kept`, and new names up to `count`."""
    wanted = (stem if count == 1 else f"{stem}.{slot}" for slot in range(len(kept), count))
    return (*kept, *(free_name(name, taken) for name in wanted))
