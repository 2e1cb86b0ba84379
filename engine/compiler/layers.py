"""Turns convolutions and products into the compiler's layers, for the passes that need one."""

from __future__ import annotations

from typing import Any

from opscope.engine.compiler.operations.convolution import ConvLayer
from opscope.engine.compiler.operations.dense import Dense
from opscope.engine.compiler.patterns import is_float32
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.graph.node import Node
from opscope.engine.ops.convolution.conv import Conv
from opscope.engine.ops.linear.matmul import Gemm, MatMul


def as_layer(rewriter: Rewriter, node: Node) -> ConvLayer | Dense | None:
    """The layer that does what the node does, on the same operands; None if there is none."""
    op = rewriter.op(node)
    if isinstance(op, ConvLayer | Dense):
        return op
    if not isinstance(op, Conv | MatMul | Gemm) or not any(node.outputs[:1]):
        return None
    x, weights, bias = rewriter.operands(node, 3)
    shape: Any = rewriter.layout(weights).shape
    if not is_float32(rewriter, x) or not is_float32(rewriter, weights) or not is_sized(shape):
        return None
    if isinstance(op, Conv):
        return ConvLayer(op, shape) if 0 not in rewriter.fact(x).shape else None
    if len(shape) != 2 or op.transpose_a or not rewriter.is_constant(weights):
        return None
    depth, columns = shape[::-1] if op.transpose_b else shape
    if isinstance(op, Gemm):
        is_row = not bias or rewriter.layout(bias).shape in ((columns,), (1, columns))
        if op.alpha != 1 or (bias and op.beta != 1) or not is_row:
            return None
    return Dense((depth, columns), op.transpose_b)


def is_sized(shape: Any) -> bool:
    """Whether every size is a number above 0."""
    return shape is not None and all(isinstance(size, int) and size > 0 for size in shape)
