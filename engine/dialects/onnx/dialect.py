"""Binds ONNX nodes and describes their operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx

from opscope.engine.dialects.base import Binding, Dialect, OpSpec
from opscope.engine.dialects.onnx.bodies import StandardBody, has_body
from opscope.engine.dialects.onnx.constraints import port_fault, required_attributes, type_fault
from opscope.engine.dialects.onnx.definitions import attribute_fault, input_fault, kind_fault
from opscope.engine.dialects.onnx.fallback import bind_fallback
from opscope.engine.dialects.onnx.functions import bind_call, function_spec
from opscope.engine.dialects.onnx.specs import schema_of, standard_spec
from opscope.engine.dialects.onnx.table import BINDINGS, find, load_every_family
from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node, OpKey


class OnnxDialect(Dialect):
    versions_by_opset = outputs_need_identity = resizable_buffers = True
    keeps_float32 = False
    extensible_holders = frozenset(["If", "Loop", "Scan"])

    def bind(self, node: Node, model: Model) -> Binding:
        """By preference: the model's function, an operation, the standard's body, the fallback."""
        if function := model.functions.get((node.op.domain, node.type)):
            return bind_call(node, function, model)
        try:
            return _bind_native(node)
        except UnsupportedError:
            schema = schema_of(node.op)
            if binding := schema and bind_fallback(node, schema):
                return binding
            raise

    def spec(self, key: OpKey, model: Model) -> OpSpec | None:
        if function := model.functions.get((key.domain, key.type)):
            return function_spec(key, function)
        return standard_spec(key)

    def operators(self, model: Model) -> list[OpKey]:
        load_every_family()
        known = {(s.domain, s.name) for s in onnx.defs.get_all_schemas()} | BINDINGS.keys()
        keys = (
            OpKey("onnx", domain, name, model.opsets.get(domain) or _suitable(domain, model))
            for domain, name in sorted(known | model.functions.keys())
        )
        return [key for key in keys if self.spec(key, model) and not _is_withdrawn(key)]

    def lists_every_attribute(self, key: OpKey) -> bool:
        return key.domain in ("", "ai.onnx.ml", "opscope")

    def takes_one_attribute(self, key: OpKey) -> bool:
        return (key.domain, key.type) == ("", "Constant")

    def violation(self, node: Node, dtype_of: Callable[[str], Any]) -> str:
        for name in required_attributes(node.op):
            if name not in node.attributes and name not in node.subgraphs:
                return f"the attribute '{name}' is missing"
        if fault := port_fault(node.op, tuple(map(bool, node.inputs))):
            return fault
        inputs, outputs = tuple(map(dtype_of, node.inputs)), tuple(map(dtype_of, node.outputs))
        return type_fault(node.op, inputs, outputs)

    def attribute_fault(self, node: Node) -> str:
        return attribute_fault(node)

    def input_fault(self, node: Node, inputs: Sequence[Fact | None]) -> str:
        if schema_of(node.op):
            return input_fault(node, inputs)
        # Only a call of one of the model's functions has no definition, and it takes anything.
        return super().input_fault(node, inputs) if standard_spec(node.op) else ""


def _bind_native(node: Node) -> Binding:
    if fault := port_fault(node.op, tuple(map(bool, node.inputs))) or kind_fault(node):
        raise GraphError(fault)
    if bind := find(node.op):
        bound = bind(node)
        return bound if isinstance(bound, Binding) else Binding(bound, node.inputs)
    schema = schema_of(node.op)
    if schema and has_body(schema) and not node.subgraphs:
        return Binding(StandardBody(node, schema, _bind_native), node.inputs)
    name = f"'{node.type}' of the domain '{node.op.domain}'" if node.op.domain else f"'{node.type}'"
    if schema:
        raise UnsupportedError(f"the operator {name} is not implemented")
    if onnx.defs.has(node.type, node.op.domain):
        raise UnsupportedError(f"the operator {name} does not exist in opset {node.op.version}")
    raise UnsupportedError(f"the operator {name} is unknown")


def _suitable(domain: str, model: Model) -> int:
    """For a domain that the model does not import yet: the version released with its opset."""
    if domain != "ai.onnx.ml":
        return 1
    opset = model.opsets.get("", 1)
    return max(row[3] for row in onnx.helper.VERSION_TABLE if row[2] <= opset)


def _is_withdrawn(key: OpKey) -> bool:
    schema = schema_of(key)
    return not key.domain if schema is None else schema.deprecated
