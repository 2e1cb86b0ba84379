"""The Det operator."""

from __future__ import annotations

from opscope.engine.dialects.onnx.table import binds
from opscope.engine.graph.node import Node
from opscope.engine.ops.linear.determinant import Det


@binds("Det")
def det(node: Node) -> Det:
    return Det()
