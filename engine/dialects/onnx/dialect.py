"""Binds ONNX nodes and describes their operators."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import onnx

from opscope.engine.dialects.base import AttributeSpec, Binding, Dialect, OpSpec, PortSpec
from opscope.engine.dialects.onnx.table import BINDINGS, EXTRA_SPECS, find
from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node, OpKey


class OnnxDialect(Dialect):
    def bind(self, node: Node, model: Model) -> Binding:
        bind = find(node.op)
        if bind is None:
            raise UnsupportedError(f"the operator {node.op.domain}.{node.type} is unknown")
        _check_inputs(node, _spec(node.op))
        bound = bind(node)
        return bound if isinstance(bound, Binding) else Binding(bound, node.inputs)

    def spec(self, key: OpKey, model: Model) -> OpSpec | None:
        return _spec(key)

    def operators(self, model: Model) -> list[OpKey]:
        known = {(s.domain, s.name) for s in onnx.defs.get_all_schemas()} | BINDINGS.keys()
        keys = (OpKey("onnx", d, name, model.opsets.get(d, 1)) for d, name in sorted(known))
        return [key for key in keys if _spec(key)]


def _check_inputs(node: Node, spec: OpSpec | None) -> None:
    if spec is None:
        return
    for slot, port in enumerate(spec.inputs):
        if not port.optional and not "".join(node.inputs[slot : slot + 1]):
            raise GraphError(f"its input '{port.name}' is not connected")
    if len(node.inputs) > len(spec.inputs) and not any(port.variadic for port in spec.inputs):
        raise GraphError(f"expected at most {len(spec.inputs)} inputs, found {len(node.inputs)}")


@cache
def _spec(key: OpKey) -> OpSpec | None:
    if not onnx.defs.has(key.type, key.version, key.domain):
        return EXTRA_SPECS.get((key.domain, key.type))
    schema = onnx.defs.get_schema(key.type, key.version, key.domain)
    option = onnx.defs.OpSchema.FormalParameterOption

    def ports(parameters: Sequence[onnx.defs.OpSchema.FormalParameter]) -> tuple[PortSpec, ...]:
        return tuple(
            PortSpec(p.name, p.option != option.Single, p.option == option.Variadic)
            for p in parameters
        )

    attributes = []
    for name, attribute in schema.attributes.items():
        stored = attribute.default_value
        default = onnx.helper.get_attribute_value(stored) if stored.type else None
        default = default.decode() if isinstance(default, bytes) else default
        kind = onnx.AttributeProto.AttributeType.Name(int(attribute.type)).lower()  # type: ignore[call-overload]
        attributes.append(
            AttributeSpec(name, kind, default, attribute.required, (), attribute.description)
        )
    return OpSpec(
        key, ports(schema.inputs), ports(schema.outputs), tuple(attributes), schema.doc or ""
    )
