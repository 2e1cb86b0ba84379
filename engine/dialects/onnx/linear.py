"""Convolutions, pools and matrix products."""

from __future__ import annotations

from typing import Any

from opscope.engine.dialects.onnx.table import binds, required
from opscope.engine.graph.node import Node
from opscope.engine.ops.convolution.conv import Conv, ConvTranspose
from opscope.engine.ops.convolution.pooling import AveragePool, GlobalPool, LpPool, MaxPool
from opscope.engine.ops.linear.matmul import Gemm, MatMul


def _ints(node: Node, name: str) -> tuple[int, ...]:
    return tuple(map(int, node.attributes.get(name, ())))


def window_settings(node: Node) -> dict[str, Any]:
    auto_pad = node.attributes.get("auto_pad", "").lower()
    return {
        "strides": _ints(node, "strides"),
        "pads": _ints(node, "pads"),
        "dilations": _ints(node, "dilations"),
        "auto_pad": "" if auto_pad == "notset" else auto_pad,
        "kernel": _ints(node, "kernel_shape"),
    }


def pool_settings(node: Node) -> dict[str, Any]:
    required(node, "kernel_shape")
    rounds_up = bool(node.attributes.get("ceil_mode"))
    return {**window_settings(node), "ceil_mode": rounds_up, "overhangs": True}


@binds("Conv")
def conv(node: Node) -> Conv:
    return Conv(**window_settings(node), groups=int(node.attributes.get("group", 1)))


@binds("ConvTranspose")
def conv_transpose(node: Node) -> ConvTranspose:
    return ConvTranspose(
        **window_settings(node),
        groups=int(node.attributes.get("group", 1)),
        output_padding=_ints(node, "output_padding"),
        output_shape=_ints(node, "output_shape"),
    )


@binds("MatMul")
def matmul(node: Node) -> MatMul:
    return MatMul()


@binds("Gemm")
def gemm(node: Node) -> Gemm:
    get = node.attributes.get
    transposed = bool(get("transA")), bool(get("transB"))
    scales = get("alpha", 1.0), get("beta", 1.0)
    return Gemm(*scales, *transposed, matrices_only=node.op.version < 29)


@binds("MaxPool")
def max_pool(node: Node) -> MaxPool:
    return MaxPool(
        **pool_settings(node),
        with_indices=any(node.outputs[1:]),
        column_major=bool(node.attributes.get("storage_order")),
    )


@binds("AveragePool")
def average_pool(node: Node) -> AveragePool:
    counts = bool(node.attributes.get("count_include_pad"))
    settings = pool_settings(node)
    whole = counts and node.op.version < 19 and not settings["ceil_mode"]
    return AveragePool(**settings, count_padding=counts, count_overhang=whole)


@binds("LpPool")
def lp_pool(node: Node) -> LpPool:
    return LpPool(**pool_settings(node), p=node.attributes.get("p", 2))


@binds("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(node: Node) -> GlobalPool:
    kind = node.type.removeprefix("Global").removesuffix("Pool").lower()
    return GlobalPool(kind, node.attributes.get("p", 2))
