"""Spells as standard nodes the operations that edits put into an ONNX graph."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from opscope.engine.dialects.onnx.elementwise import BINARY
from opscope.engine.dialects.onnx.types import TYPE_NUMBERS
from opscope.engine.dialects.onnx.versions.conversion import OLDEST, converted
from opscope.engine.dialects.onnx.versions.site import Site, Surroundings
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.node import Node, OpKey
from opscope.engine.ops.convolution.conv import Conv
from opscope.engine.ops.convolution.pooling import AveragePool
from opscope.engine.ops.core.base import Constant, Op
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.elementwise.binary import Binary
from opscope.engine.ops.elementwise.cast import Cast
from opscope.engine.ops.linear.matmul import Gemm
from opscope.engine.ops.norm.normalize import LayerNorm
from opscope.engine.ops.shape.gather import Gather
from opscope.engine.ops.shape.shaping import Identity, Reshape, Squeeze, Transpose, Unsqueeze
from opscope.engine.ops.shape.slicing import Concat, Slice, Split

_SPELLED_IN = 24
_BINARY = {function: name for name, function in BINARY.items()}


def spelled(op: Op, node: Node, opset: int, around: Surroundings) -> Site:
    """`node` has the operation's operands as its inputs. Raises `UnsupportedError` to refuse."""
    op_type, attributes = _spelling(op)
    is_timeless = isinstance(op, Identity) or type(op) is Conv
    if opset < OLDEST and not is_timeless:
        raise UnsupportedError(f"no {op_type} is added to a model from before opset {OLDEST}")
    key = OpKey("onnx", "", op_type, _SPELLED_IN)
    return converted(replace(node, op=key, attributes=attributes), opset, around)


def _spelling(op: Op) -> tuple[str, dict[str, Any]]:
    match op:
        case Identity() | Reshape(allow_zero=False) | Squeeze() | Unsqueeze() | Slice():
            return type(op).__name__, {}
        case Constant():
            return "Constant", {"value": op.tensor}
        case Transpose():
            return "Transpose", {"perm": op.perm}
        case Concat() | Split() | Gather():
            return type(op).__name__, {"axis": op.axis}
        case Cast():
            return "Cast", {"to": TYPE_NUMBERS[op.dtype]}
        case Binary() if op.function in _BINARY:
            return _BINARY[op.function], {}
        case Activation(function="gelu" | "gelu_tanh"):
            return "Gelu", {"approximate": "tanh"} if op.function == "gelu_tanh" else {}
        case Activation(function="hard_swish"):
            return "HardSwish", {}
        case Activation(function="swish"):
            return "Swish", {"alpha": op.alpha}
        case LayerNorm() if op.centred:
            return "LayerNormalization", {"axis": op.axis, "epsilon": op.epsilon}
        case Gemm():
            scales = {"alpha": op.alpha, "beta": op.beta}
            turned = {"transA": op.transpose_a, "transB": op.transpose_b}
            stated = {name: float(scale) for name, scale in scales.items() if scale != 1}
            return "Gemm", stated | {name: 1 for name, is_on in turned.items() if is_on}
        case AveragePool(auto_pad="", ceil_mode=False):
            sizes = {"dilations": op.dilations, "kernel_shape": op.kernel, "pads": op.pads}
            pool = {**sizes, "strides": op.strides, "count_include_pad": int(op.count_padding)}
            return "AveragePool", {name: value for name, value in pool.items() if value}
        case Conv() if type(op) is Conv:
            window = {
                "auto_pad": op.auto_pad.upper(),
                "dilations": op.dilations,
                "group": op.groups,
                "kernel_shape": op.kernel,
                "pads": op.pads,
                "strides": op.strides,
            }
            return "Conv", {name: value for name, value in window.items() if value}
    raise UnsupportedError(f"no standard operator is known for {op.kind}")
