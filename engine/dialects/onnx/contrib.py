"""How ONNX Runtime's own operators are declared, since `onnx.defs` does not know them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from opscope.engine.dialects.base import AttributeSpec, Binding, OpSpec, ports
from opscope.engine.dialects.onnx.table import EXTRA_SPECS, Bind, BindT, binds, find, required
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.node import Node, OpKey
from opscope.engine.ops.core.base import Op

DOMAIN = "com.microsoft"
_KINDS = {int: "int", float: "float", str: "string"}
_STANDARD_VERSION = 27


class Needed(NamedTuple):
    kind: str


class Absent(NamedTuple):
    """An attribute that may be left out, and has no default."""

    kind: str


WINDOW: dict[str, Any] = {
    "auto_pad": "NOTSET",
    **dict.fromkeys(("kernel_shape", "strides", "pads", "dilations"), Absent("ints")),
}


def _attribute(name: str, value: Any) -> AttributeSpec:
    if isinstance(value, Needed | Absent):
        return AttributeSpec(name, value.kind, required=isinstance(value, Needed))
    return AttributeSpec(name, _KINDS[type(value)], value)


def contrib(
    op_type: str, signature: str, text: str, domain: str = DOMAIN, **attributes: Any
) -> Callable[[BindT], BindT]:
    """Describe an operator and bind it. The function's node has every attribute with a default.

    `signature` is like "x bias? -> y", with each side as `ports` reads it.
    """
    inputs, outputs = map(ports, signature.split("->"))
    specs = tuple(_attribute(name, value) for name, value in attributes.items())
    key = OpKey("onnx", domain, op_type, 1)
    EXTRA_SPECS[domain, op_type] = OpSpec(key, inputs, outputs, specs, text)
    defaults = {spec.name: spec.default for spec in specs if spec.default is not None}

    def register(function: BindT) -> BindT:
        @binds(op_type, domain=domain)
        def bind(node: Node) -> Op | Binding:
            for spec in specs:
                if spec.required:
                    required(node, spec.name)
            return function(replace(node, attributes={**defaults, **node.attributes}))

        return function

    return register


def as_standard(node: Node, op_type: str, version: int | None = None) -> Op:
    """The operation of the standard operator that has this node's attributes."""
    key = OpKey("onnx", "", op_type, version or _STANDARD_VERSION)
    bind: Bind | None = find(key)
    if bind is None:
        raise UnsupportedError(f"the operator '{op_type}' is not implemented")
    bound = bind(replace(node, op=key, outputs=node.outputs[:1]))
    return bound.op if isinstance(bound, Binding) else bound


def reordered(op: Op, node: Node, *slots: int | None) -> Binding:
    """`op` on the node's inputs in another order. None is an operand that the node never has."""
    inputs: dict[int | None, str] = dict(enumerate(node.inputs))
    return Binding(op, [inputs.get(slot, "") for slot in slots])


def refuse(node: Node, *attributes: str, inputs: tuple[int, ...] = ()) -> None:
    """Raise if the node uses one of these features, which would otherwise be silently ignored."""
    for name in attributes:
        if node.attributes.get(name):
            raise UnsupportedError(f"{node.type} is not implemented with the attribute '{name}'")
    for slot in inputs:
        if any(node.inputs[slot : slot + 1]):
            name = EXTRA_SPECS[node.op.domain, node.type].inputs[slot].name
            raise UnsupportedError(f"{node.type} is not implemented with the input '{name}'")
