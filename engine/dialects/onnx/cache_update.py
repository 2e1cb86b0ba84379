"""The TensorScatter operator."""

from __future__ import annotations

from opscope.engine.dialects.onnx.specs import setting
from opscope.engine.dialects.onnx.table import binds
from opscope.engine.graph.node import Node
from opscope.engine.ops.attention.cache_update import CacheUpdate


@binds("TensorScatter")
def tensor_scatter(node: Node) -> CacheUpdate:
    return CacheUpdate(setting(node, "axis"), setting(node, "mode") == "circular")
