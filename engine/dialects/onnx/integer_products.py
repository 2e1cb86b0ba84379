"""The standard's products and convolutions of codes."""

from __future__ import annotations

from opscope.engine.dialects.onnx.contrib import as_standard
from opscope.engine.dialects.onnx.table import binds
from opscope.engine.graph.node import Node
from opscope.engine.ops.quantised.integer_products import IntegerConv, IntegerMatMul
from opscope.engine.ops.quantised.quantized_layers import QuantizedConv, QuantizedMatMul


@binds("MatMulInteger", since=10)
def matmul_integer(node: Node) -> IntegerMatMul:
    return IntegerMatMul()


@binds("ConvInteger", since=10)
def conv_integer(node: Node) -> IntegerConv:
    return IntegerConv(as_standard(node, "Conv"))


@binds("QLinearMatMul", since=10)
def quantized_matmul(node: Node) -> QuantizedMatMul:
    return QuantizedMatMul()


@binds("QLinearConv", since=10)
def quantized_conv(node: Node) -> QuantizedConv:
    return QuantizedConv(as_standard(node, "Conv"))
