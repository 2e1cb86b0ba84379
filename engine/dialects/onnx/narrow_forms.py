"""How ONNX spells a node that computes in a narrower float type, and the nodes between types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from opscope.engine.dialects.onnx.specs import schema_of
from opscope.engine.dialects.onnx.types import TYPE_NUMBERS
from opscope.engine.graph.node import Node, OpKey
from opscope.engine.graph.tensor import Tensor

CHANNEL_SCALES_OPSET = 13
BFLOAT16_OPSETS = (13, 22)  # the first took it into most operators, and the second into the rest

# Their results depend on more than their inputs, or their float inputs are scales.
_LEFT_ALONE = ("QuantizeLinear", "DequantizeLinear", "CastLike", "BitCast", "Bernoulli", "EyeLike")


class NarrowPorts(NamedTuple):
    """The positions of the inputs and outputs that change type when a node does."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def narrow_ports(
    key: OpKey, inputs: Sequence[bool], outputs: Sequence[bool], dtype: np.dtype[Any]
) -> NarrowPorts | None:
    """Given which ports are float32. None if the operator cannot compute in `dtype`."""
    schema = None if key.domain else schema_of(key)
    if schema is None or key.type in _LEFT_ALONE or key.type.startswith(("Random", "QLinear")):
        return None
    taken, given = (
        {
            slot: ports[min(slot, len(ports) - 1)]
            for slot, wide in enumerate(flags)
            if wide and ports
        }
        for ports, flags in ((schema.inputs, inputs), (schema.outputs, outputs))
    )
    if not taken and not given:
        return None
    lead = next(iter((given or taken).values()))
    name = f"tensor({onnx.TensorProto.DataType.Name(TYPE_NUMBERS[dtype]).lower()})"
    if name not in lead.types or not lead.is_homogeneous:
        return None
    found = NarrowPorts(
        *(
            tuple(i for i, p in side.items() if p.type_str == lead.type_str)
            for side in (taken, given)
        )
    )
    return found if found.inputs or key.type in ("Cast", "ConstantOfShape") else None


def giving(node: Node, dtype: np.dtype[Any], narrowed: Any) -> Node:
    """With the attribute that sets its result's type, if it has one. `narrowed` rounds an array."""
    if node.type == "Cast" and node.attributes["to"] == onnx.TensorProto.FLOAT:
        return replace(node, attributes={**node.attributes, "to": TYPE_NUMBERS[dtype]})
    if node.type == "ConstantOfShape":
        value = node.attributes.get("value") or Tensor.of([0], np.float32)
        return replace(node, attributes={"value": Tensor.of(narrowed(value.array))})
    return node


def standard_node(
    type: str, opset: int, name: str, inputs: Sequence[str], output: str, **attributes: Any
) -> Node:
    settings: Mapping[str, Any] = {
        key: TYPE_NUMBERS[value] if isinstance(value, np.dtype) else value
        for key, value in attributes.items()
    }
    return Node(OpKey("onnx", "", type, opset), name, name, tuple(inputs), (output,), settings)
