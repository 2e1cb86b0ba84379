"""What an operator's schema demands of a node, beyond what its shape rule checks."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import numpy as np
import onnx

from opscope.engine.dialects.onnx.specs import schema_of, standard_spec
from opscope.engine.dialects.onnx.types import TYPE_NUMBERS
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.node import OpKey

_Types = tuple["np.dtype[Any] | None", ...]
_MOST_LISTED = 6
_SCHEMA_NAMES = {
    dtype: f"tensor({onnx.TensorProto.DataType.Name(number).lower()})"
    for dtype, number in TYPE_NUMBERS.items()
}


@cache
def required_attributes(key: OpKey) -> tuple[str, ...]:
    schema = schema_of(key)
    return tuple(name for name, a in schema.attributes.items() if a.required) if schema else ()


@lru_cache(maxsize=1 << 12)
def port_fault(key: OpKey, connected: tuple[bool, ...]) -> str:
    """Empty if the operator can do with these inputs."""
    if (spec := standard_spec(key)) is None:
        return ""
    for slot, port in enumerate(spec.inputs):
        if not port.optional and not any(connected[slot : slot + 1]):
            return f"its input '{port.name}' is not connected"
    if len(connected) > len(spec.inputs) and not any(port.variadic for port in spec.inputs):
        return f"expected at most {len(spec.inputs)} inputs, found {len(connected)}"
    return ""


@lru_cache(maxsize=1 << 12)
def type_fault(key: OpKey, inputs: _Types, outputs: _Types) -> str:
    """Empty if the schema allows these element types. None is one that is not known."""
    schema = schema_of(key)
    if schema is None:
        return ""
    bound: dict[str, tuple[str, np.dtype[Any]]] = {}
    for role, ports, dtypes in (
        ("input", schema.inputs, inputs),
        ("output", schema.outputs, outputs),
    ):
        for slot, dtype in enumerate(dtypes if ports else ()):
            port = ports[min(slot, len(ports) - 1)]
            if dtype is None or dtype not in _SCHEMA_NAMES:
                continue
            if _SCHEMA_NAMES[dtype] not in port.types:
                allowed = sorted(type_name(t) for t, n in _SCHEMA_NAMES.items() if n in port.types)
                hint = f"; use {' or '.join(allowed)}" if 0 < len(allowed) <= _MOST_LISTED else ""
                return (
                    f"in opset {key.version}, its {role} '{port.name}' cannot be "
                    f"{type_name(dtype)}{hint}"
                )
            if role == "input" and port.is_homogeneous and not port.type_str.startswith("tensor("):
                other, first = bound.setdefault(port.type_str, (port.name, dtype))
                if first != dtype:
                    return (
                        f"its inputs must have one type, but '{other}' is {type_name(first)} "
                        f"and '{port.name}' is {type_name(dtype)}"
                    )
    return ""
