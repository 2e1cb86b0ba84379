"""Elementwise operators, activations and casts."""

from __future__ import annotations

import math

import numpy as np
import onnx

from opscope.engine.dialects.onnx.table import binds, required
from opscope.engine.dialects.onnx.types import dtype_of
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.checks import one_of
from opscope.engine.ops.elementwise.activations import Activation, Clip, PRelu
from opscope.engine.ops.elementwise.arithmetic import Aligned
from opscope.engine.ops.elementwise.biased_activations import Gated
from opscope.engine.ops.elementwise.binary import Binary, Variadic, Where
from opscope.engine.ops.elementwise.cast import BitCast, Cast, CastLike
from opscope.engine.ops.elementwise.unary import Unary

_SAME_NAME = (
    "Abs Neg Sign Floor Ceil Round Sqrt Reciprocal Exp Expm1 Log Log1p Erf Not "
    "Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh"
)
UNARY = {name: name.lower() for name in _SAME_NAME.split()} | {
    "BitwiseNot": "bit_not",
    "IsNaN": "is_nan",
}
BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor")},
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "BitwiseAnd": "bit_and",
    "BitwiseOr": "bit_or",
    "BitwiseXor": "bit_xor",
}
VARIADIC = {"Sum": "add", "Mean": "mean", "Min": "min", "Max": "max"}
# The function, and the attributes that give its alpha and beta, with their defaults.
ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "Relu": ("relu", {}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "ThresholdedRelu": ("thresholded_relu", {"alpha": 1.0}),
    "Shrink": ("shrink", {"lambd": 0.5, "bias": 0.0}),
    "Elu": ("elu", {"alpha": 1.0}),
    "Selu": ("selu", {"alpha": 1.67326319217681884765625, "gamma": 1.05070102214813232421875}),
    "Celu": ("celu", {"alpha": 1.0}),
    "Sigmoid": ("sigmoid", {}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "Swish": ("swish", {"alpha": 1.0}),
    "HardSwish": ("hard_swish", {}),
    "Tanh": ("tanh", {}),
    "Softplus": ("softplus", {}),
    "Mish": ("mish", {}),
    "Softsign": ("softsign", {}),
}


@binds(*UNARY)
def unary(node: Node) -> Op:
    return Unary(UNARY[node.type])


@binds("IsInf")
def is_inf(node: Node) -> Op:
    negative, positive = (node.attributes.get(f"detect_{s}", 1) for s in ("negative", "positive"))
    if negative:
        return Unary("is_inf" if positive else "is_negative_inf")
    return Unary("is_positive_inf" if positive else "never")


@binds(*BINARY)
def binary(node: Node) -> Op:
    op = Binary(BINARY[node.type])
    if node.op.version < 7 and node.attributes.get("broadcast") and "axis" in node.attributes:
        return Aligned(op, node.attributes["axis"])
    return op


@binds("Mod")
def mod(node: Node) -> Op:
    return Binary("fmod" if node.attributes.get("fmod") else "mod")


@binds("BitShift")
def bit_shift(node: Node) -> Op:
    one_of(direction := required(node, "direction"), ("LEFT", "RIGHT"), "a direction")
    return Binary(f"shift_{direction.lower()}")


@binds(*VARIADIC)
def variadic(node: Node) -> Op:
    return Variadic(VARIADIC[node.type])


@binds("Where")
def where(node: Node) -> Op:
    return Where()


@binds(*ACTIVATIONS)
def activation(node: Node) -> Op:
    function, defaults = ACTIVATIONS[node.type]
    return Activation(function, *(float(node.attributes.get(*item)) for item in defaults.items()))


@binds("Gelu")
def gelu(node: Node) -> Activation:
    one_of(form := node.attributes.get("approximate", "none"), ("none", "tanh"), "an approximation")
    return Activation("gelu_tanh" if form == "tanh" else "gelu")


@binds("GeGLU")
def geglu(node: Node) -> Op:
    return Gated(gelu(node))


@binds("SwiGLU")
def swiglu(node: Node) -> Op:
    return Gated(Activation("swish", node.attributes.get("alpha", 1.0)))


@binds("PRelu")
def prelu(node: Node) -> Op:
    return PRelu() if node.op.version >= 7 else Aligned(PRelu(), 1)


@binds("Clip")
def clip(node: Node) -> Op:
    if node.op.version >= 11:
        return Clip()
    get = node.attributes.get
    largest = float(np.finfo(np.float32).max) if node.op.version >= 6 else math.inf
    return Activation("clamp", get("min", -largest), get("max", largest))


def _rounding(node: Node) -> tuple[bool, str, bool]:
    get = node.attributes.get
    return bool(get("saturate", 1)), get("round_mode", "up"), 19 <= node.op.version < 24


@binds("Cast")
def cast(node: Node) -> Op:
    to = required(node, "to")
    number = onnx.TensorProto.DataType.Value(to) if isinstance(to, str) else to
    return Cast(dtype_of(number), *_rounding(node))


@binds("CastLike")
def cast_like(node: Node) -> Op:
    return CastLike(*_rounding(node))


@binds("BitCast")
def bit_cast(node: Node) -> Op:
    return BitCast(dtype_of(required(node, "to")))
