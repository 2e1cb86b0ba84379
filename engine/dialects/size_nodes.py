"""Spells the few nodes that make a size follow a tensor's."""

from __future__ import annotations

from typing import Any, Literal

from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.node import OpKey

Step = Literal["sizes", "take", "take each", "join", "expand", "tile", "reshape", "transpose"]

_ONNX: dict[Step, tuple[str, int, dict[str, Any]]] = {
    "sizes": ("Shape", 1, {}),
    "take": ("Gather", 1, {}),
    "take each": ("GatherND", 12, {"batch_dims": 1}),
    "join": ("Concat", 1, {"axis": 0}),
    "expand": ("Expand", 8, {}),
    "tile": ("Tile", 6, {}),
    "reshape": ("Reshape", 5, {}),
    "transpose": ("Transpose", 1, {}),
}
_OPENVINO: dict[Step, tuple[str, int, dict[str, Any]]] = {
    "sizes": ("ShapeOf", 3, {"output_type": "i64"}),
    "take": ("Gather", 1, {}),
    "take each": ("GatherND", 8, {"batch_dims": 1}),
    "join": ("Concat", 1, {"axis": 0}),
    "expand": ("Broadcast", 3, {"mode": "bidirectional"}),
    "tile": ("Tile", 1, {}),
    "reshape": ("Reshape", 1, {"special_zero": True}),
    "transpose": ("Transpose", 1, {}),
}


def spell(step: Step, beside: OpKey, opset: int) -> tuple[OpKey, dict[str, Any]]:
    """The operator and attributes for a step, in the dialect of the node that it stands beside.

    "take" picks elements of a list, "take each" picks from each item's rows, and in "reshape" a 0
    copies the input's size.
    """
    if beside.dialect == "onnx":
        name, since, attributes = _ONNX[step]
        version = opset if beside.domain else beside.version
        if version >= since:
            return OpKey("onnx", "", name, version), dict(attributes)
    elif beside.dialect == "openvino":
        name, version, attributes = _OPENVINO[step]
        return OpKey("openvino", "", name, version), dict(attributes)
    raise UnsupportedError("this file has no operator that makes a size follow a tensor's")


def takes_axis_as_input(key: OpKey) -> bool:
    return (key.dialect, key.type) == ("openvino", "Gather")


def order_attribute(key: OpKey) -> str:
    """Where a transposing node keeps the order of the axes; empty if that is its second input."""
    return "perm" if key.dialect == "onnx" else ""


def target_attribute(key: OpKey) -> str:
    """Where a reshaping node that has no second input keeps its target; empty if nowhere."""
    if key.type != "Reshape":
        return ""
    return {"legacy": "dim", "onnx": "shape"}.get(key.dialect, "")
