"""The standard operators of quantised models."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.dialects.onnx.table import binds
from opscope.engine.dialects.onnx.types import dtype_of
from opscope.engine.graph.node import Node
from opscope.engine.ops.quantised.quantize import Dequantize, DynamicQuantize, Quantize


def _optional_type(node: Node, name: str) -> np.dtype[Any] | None:
    number = node.attributes.get(name, 0)
    return dtype_of(number) if number else None


@binds("QuantizeLinear", since=10)
def quantize(node: Node) -> Quantize:
    get = node.attributes.get
    return Quantize(
        get("axis", 1),
        get("block_size", 0),
        _optional_type(node, "output_dtype"),
        bool(get("saturate", 1)),
        _optional_type(node, "precision"),
    )


@binds("DequantizeLinear", since=10)
def dequantize(node: Node) -> Dequantize:
    get = node.attributes.get
    return Dequantize(get("axis", 1), get("block_size", 0), _optional_type(node, "output_dtype"))


@binds("DynamicQuantizeLinear", since=11)
def dynamic_quantize(node: Node) -> DynamicQuantize:
    return DynamicQuantize()
