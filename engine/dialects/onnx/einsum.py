"""Einstein summation."""

from __future__ import annotations

from opscope.engine.dialects.onnx.table import binds, required
from opscope.engine.graph.node import Node
from opscope.engine.ops.linear.einsum import Einsum


@binds("Einsum", since=12)
def einsum(node: Node) -> Einsum:
    return Einsum(required(node, "equation"))
