"""Arithmetic, activations and conversions."""

from __future__ import annotations

import numpy as np

from opscope.engine.dialects.ir.table import (
    both,
    dtype_in,
    element_type,
    is_legacy,
    legacy,
    modern,
)
from opscope.engine.dialects.vocabulary import (
    REQUIRED,
    Layer,
    choice,
    flag,
    integer,
    number,
    numbers,
    text,
)
from opscope.engine.errors import GraphError
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.formula import FLOAT32
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.elementwise.arithmetic import (
    Casting,
    Divide,
    Eltwise,
    ScaleShift,
    SquaredDifference,
    SubtractMean,
)
from opscope.engine.ops.elementwise.binary import Binary, Where
from opscope.engine.ops.elementwise.cast import Cast, CastLike
from opscope.engine.ops.elementwise.parametric_activations import (
    ChannelPRelu,
    HardSigmoid,
    Selu,
    Swish,
)
from opscope.engine.ops.elementwise.unary import Unary
from opscope.engine.ops.primitives import (
    Power,
)
from opscope.engine.ops.quantised.fake_quantize import FakeQuantize

_PLAIN = "Abs Acos Asin Atan Cos Cosh Erf Exp Floor Log Sign Sin Sinh Sqrt Tan"
_UNARY = {
    **{name: name.lower() for name in f"{_PLAIN} Acosh Asinh Atanh".split()},
    "Ceiling": "ceil", "Ceil": "ceil", "Negative": "neg", "Neg": "neg", "Reciprocal": "reciprocal",
    "LogicalNot": "not", "BitwiseNot": "bit_not", "IsNaN": "is_nan", "IsFinite": "is_finite",
}  # fmt: skip
_ACTIVATIONS = {
    "relu": Activation("relu"),
    "relu6": Activation("clamp", 0, 6),
    "sigmoid": Activation("sigmoid"),
    "logistic": Activation("sigmoid"),
    "tanh": Activation("tanh"),
    "hswish": Activation("hard_swish"),
    "hsigmoid": Activation("hard_sigmoid", 1 / 6, 0.5),
    "mish": Activation("mish"),
    "softplus": Activation("softplus"),
    "softsign": Activation("softsign"),
    "gelu": Activation("gelu"),
}
_BINARY = {
    "Add": "add", "Subtract": "sub", "Multiply": "mul", "Power": "pow", "Maximum": "max",
    "Minimum": "min", "Mod": "fmod", "FloorMod": "mod", "Equal": "equal", "NotEqual": "not_equal",
    "Less": "less", "LessEqual": "less_equal", "Greater": "greater",
    "GreaterEqual": "greater_equal", "LogicalAnd": "and", "LogicalOr": "or", "LogicalXor": "xor",
}  # fmt: skip
_BITWISE = {"BitwiseAnd": "bit_and", "BitwiseOr": "bit_or", "BitwiseXor": "bit_xor"}
_ELTWISE = {
    "sum": "add", "prod": "mul", "floor_mod": "mod",
    **{name: name for name in ("mul", "sub", "div", "max", "min", "pow", "squared_diff")},
    **{name: name for name in _BINARY.values() if name.endswith(("equal", "less", "greater"))},
    **{f"logical_{name}": name for name in ("and", "or", "xor")},
}  # fmt: skip
_BROADCAST = {"auto_broadcast": choice("numpy", "none", "explicit")}


@both(_PLAIN, "x")
@both("Acosh Asinh Atanh", "x", since=4)
@modern("Ceiling Negative LogicalNot", "x")
@modern("IsNaN IsFinite", "x", since=10)
@modern("BitwiseNot", "x", since=13)
@legacy("Ceil Neg Reciprocal", "x")
def unary(layer: Layer) -> Op:
    """That function of each element."""
    return Unary(_UNARY[layer.type])


@modern("Round", "x", since=5, mode=choice("half_to_even", "half_away_from_zero"))
def round_(layer: Layer) -> Op:
    """Rounds each element to the nearest whole number."""
    return Unary("round" if layer["mode"] == "half_to_even" else "round_away")


@modern("IsInf", "x", since=10, detect_negative=flag(True), detect_positive=flag(True))
def is_infinite(layer: Layer) -> Op:
    """Tells whether each element is infinite."""
    names = ("never", "is_positive_inf"), ("is_negative_inf", "is_inf")
    return Unary(names[layer["detect_negative"]][layer["detect_positive"]])


@modern("ReLU Sigmoid Tanh", "x")
@modern("Gelu", "x", since=2)
@modern("HSwish Mish SoftPlus", "x", since=4)
@modern("HSigmoid", "x", since=5)
@modern("SoftSign", "x", since=9)
@legacy("Sigmoid Logistic TanH Softplus Softsign", "x")
def activation(layer: Layer) -> Op:
    """That activation of each element."""
    return _ACTIVATIONS[layer.type.lower()]


@modern("Gelu", "x", since=7, approximation_mode=choice("ERF", "TANH"))
def gelu(layer: Layer) -> Op:
    """Multiplies each element by the share of the normal distribution below it."""
    return Activation("gelu" if layer["approximation_mode"] == "ERF" else "gelu_tanh")


@legacy("ReLU", "x", negative_slope=number(0.0))
def leaky_relu(layer: Layer) -> Op:
    """Multiplies the negative elements by negative_slope."""
    slope = layer["negative_slope"]
    return Activation("leaky_relu", slope) if slope else Activation("relu")


@legacy("ReLU6", "x", n=number(6.0))
def relu6(layer: Layer) -> Op:
    """Limits the elements to the range from 0 to n."""
    return Activation("clamp", 0, layer["n"])


@both("Clamp", "x", min=number(REQUIRED), max=number(REQUIRED))
def clamp(layer: Layer) -> Op:
    """Limits the elements to a range."""
    if "min" not in layer or "max" not in layer:
        raise GraphError("the attribute 'min' or 'max' is missing")
    return Activation("clamp", layer["min"], layer["max"])


@modern("Elu", "x", alpha=number(1.0))
@legacy("ELU", "x", alpha=number(1.0))
def elu(layer: Layer) -> Op:
    """Replaces each negative element by alpha * (exp(x) - 1)."""
    return Activation("elu", layer["alpha"])


@modern("PReLU", "x slope")
@legacy("PReLU", "x weights", channel_shared=flag())
def prelu(layer: Layer) -> Op:
    """Multiplies the negative elements by a slope: one for each channel, or one for all."""
    return ChannelPRelu()


_BY_TYPE = {"relu": leaky_relu, "relu6": relu6, "clamp": clamp, "elu": elu, "prelu": prelu}


@legacy(
    "Activation",
    "x weights?",
    type=choice(*dict.fromkeys([*_BY_TYPE, *_ACTIVATIONS, "exp", "not"])),
    alpha=number(1.0),
    negative_slope=number(0.0),
    n=number(6.0),
    min=number(),
    max=number(),
)
def named_activation(layer: Layer) -> Op:
    """Applies the activation that its type names."""
    if (kind := layer["type"]) in _BY_TYPE:
        return _BY_TYPE[kind](layer)
    return _ACTIVATIONS.get(kind) or Casting(Unary(kind), results=(FLOAT32,))


@modern("HardSigmoid", "x alpha beta")
def hard_sigmoid(layer: Layer) -> Op:
    """Approximates the sigmoid by x * alpha + beta, limited to the range from 0 to 1."""
    return HardSigmoid()


@legacy("HardSigmoid", "x", alpha=number(0.2), beta=number(0.5))
@legacy("Selu", "x", alpha=number(1.67326), gamma=number(1.0507))
def legacy_activation(layer: Layer) -> Op:
    """That activation of each element."""
    if layer.type == "Selu":
        return Activation("selu", layer["alpha"], layer["gamma"])
    return Activation("hard_sigmoid", layer["alpha"], layer["beta"])


@modern("Selu", "x alpha lambda")
def selu(layer: Layer) -> Op:
    """Applies an Elu that is scaled by lambda."""
    return Selu()


@modern("Swish", "x beta?", since=4)
def swish(layer: Layer) -> Op:
    """Multiplies each element by sigmoid(x * beta), a smooth form of ReLU."""
    return Swish() if layer.input(1) else Activation("swish", 1)


@modern(" ".join(_BINARY), "a b", **_BROADCAST)
@modern(" ".join(_BITWISE), "a b", since=13, **_BROADCAST)
@modern("SquaredDifference", "a b", **_BROADCAST)
@modern(
    "Divide",
    "a b",
    **_BROADCAST,
    m_pythondiv=flag(True, "Whole numbers are rounded down, not towards 0."),
)
def binary(layer: Layer) -> Op:
    """That function of each pair of elements, with numpy's broadcasting."""
    if layer.type == "Divide":
        return Divide() if layer["m_pythondiv"] else Binary("div")
    return (
        SquaredDifference()
        if layer.type == "SquaredDifference"
        else Binary((_BINARY | _BITWISE)[layer.type])
    )


@legacy(
    "Eltwise",
    "a b*",
    operation=choice(*_ELTWISE),
    coeff=numbers(help="A factor for each input of a sum."),
)
def eltwise(layer: Layer) -> Op:
    """Combines its inputs element by element, with broadcasting."""
    function = _ELTWISE[layer["operation"]]
    if layer["coeff"] and function != "add":
        raise GraphError(f"only a sum takes coefficients, and this is '{layer['operation']}'")
    if function in ("add", "sub", "mul", "div") and len(layer.inputs) == 2 and not layer["coeff"]:
        return Binary(function)
    return Eltwise(function, layer["coeff"])


@both("Select", "condition then else", **_BROADCAST)
def select(layer: Layer) -> Op:
    """Gives the elements of one input where the condition holds, and of the other elsewhere."""
    return Casting(Where(), (0,), np.dtype(bool)) if is_legacy(layer) else Where()


@legacy("Power", "x", power=number(REQUIRED), scale=number(REQUIRED), shift=number(REQUIRED))
def power(layer: Layer) -> Op:
    """Computes (x * scale + shift) ^ power. Honours the dynamic batch limit."""
    return Power(layer["power"], layer["scale"], layer["shift"])


@legacy("ScaleShift", "x weights? biases?")
def scale_shift(layer: Layer) -> Op:
    """Computes x * weights + biases, with a value for each channel or one for all."""
    return ScaleShift()


@both("PreProcess", "x mean_images?*", mean=numbers(), scale=numbers())
def pre_process(layer: Layer) -> Op:
    """Computes (x - mean) / scale for each channel of an input. It is saved as the file's pre-
    process.
    """
    return SubtractMean(layer["mean"], layer["scale"])


@modern("Convert", "x", destination_type=element_type())
@legacy("Convert", "x", precision=text(REQUIRED))
def convert(layer: Layer) -> Op:
    """Converts to another element type. Half precision is computed as f32."""
    return Cast(dtype_in(layer, "precision" if is_legacy(layer) else "destination_type"))


@modern("ConvertLike", "x like")
def convert_like(layer: Layer) -> Op:
    """Converts to the type of the second input."""
    return CastLike()


@both(
    "FakeQuantize",
    "x input_low input_high output_low output_high",
    levels=integer(REQUIRED),
    **_BROADCAST,
)
@legacy("Quantize", "x input_low input_high output_low output_high", levels=integer(REQUIRED))
def fake_quantize(layer: Layer) -> Op:
    """Rounds to evenly spaced levels. They lie in the input range, and are mapped to the output
    range.
    """
    return FakeQuantize(layer["levels"])
