"""How a node breaks its operator's definition: the kinds of its attributes and of its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from opscope.engine.dialects.base import AttributeSpec
from opscope.engine.dialects.onnx.constraints import type_fault
from opscope.engine.dialects.onnx.specs import schema_of, standard_spec
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import AttributeReference, Node
from opscope.engine.graph.tensor import Tensor

_KINDS: dict[str, tuple[Any, str]] = {
    "int": (Integral, "a whole number"),
    "float": (Real, "a number"),
    "string": (str | bytes, "text"),
    "tensor": (Tensor, "a tensor"),
    "sparse_tensor": (Tensor, "a tensor"),
    "type_proto": (Layout, "a type"),
    "graph": ((), "a graph"),  # which would be among the subgraphs
}


def attribute_fault(node: Node) -> str:
    for name, value in node.attributes.items():
        if isinstance(value, AttributeReference):
            return f"its attribute '{name}' refers to '{value.name}', which no caller gives"
    if (spec := standard_spec(node.op)) is None:
        return ""
    for known in spec.attributes:
        if known.name in node.attributes:
            if fault := _value_fault(known, node.attributes[known.name]):
                return fault
        elif known.required and known.name not in node.subgraphs:
            return f"the attribute '{known.name}' is missing"
    if schema := schema_of(node.op):
        for name in node.attributes.keys() - schema.attributes.keys():
            return f"in opset {node.op.version}, it has no attribute '{name}'"
    return ""


def _value_fault(spec: AttributeSpec, value: Any) -> str:
    kind = spec.kind.removesuffix("s")
    types, wanted = _KINDS.get(kind, (object, ""))
    if kind == spec.kind:
        fits = isinstance(value, types)
    else:
        fits = isinstance(value, tuple | list) and all(isinstance(x, types) for x in value)
        wanted = f"a list, each item {wanted},"
    if fits and spec.choices and value not in spec.choices:
        fits, wanted = False, f"one of {', '.join(map(str, spec.choices))}"
    return "" if fits else f"expected {wanted} as '{spec.name}', found {_shown(value)}"


def _shown(value: Any) -> str:
    if isinstance(value, Tensor):
        return "a tensor"
    return repr(list(value) if isinstance(value, tuple) else value)[:60]


def input_fault(node: Node, inputs: Sequence[Fact | None]) -> str:
    """For an operator that has a schema."""
    schema: Any = schema_of(node.op)
    for slot, (name, fact) in enumerate(zip(node.inputs, inputs, strict=True)):
        port = schema.inputs[min(slot, len(schema.inputs) - 1)]
        if not name and port.option == type(port.option).Variadic:
            return f"its input {slot} is not connected"
        if fact and (fault := _container_fault(name, fact, port.types)):
            return fault
    if len(node.inputs) < schema.min_input:
        return f"expected at least {schema.min_input} inputs, found {len(node.inputs)}"
    if not schema.min_output <= len(node.outputs) <= schema.max_output:
        return f"{node.type} cannot have {len(node.outputs)} outputs"
    dtypes = tuple(x.dtype if x and not x.layout.container else None for x in inputs)
    return type_fault(node.op, dtypes, ())


def _container_fault(name: str, fact: Fact, types: set[str]) -> str:
    """A run cannot tell an optional that is there from its contents."""
    found = fact.layout.container.removeprefix("optional").strip().partition(" ")[0]
    if not found and fact.dtype is None:
        return ""
    allowed = {x.removeprefix("optional(").partition("(")[0] for x in types}
    allowed = {"sequence" if kind == "seq" else kind for kind in allowed}
    if (found or "tensor") in allowed:
        return ""
    return f"expected a {' or a '.join(sorted(allowed))}, but '{name}' is a {found or 'tensor'}"
