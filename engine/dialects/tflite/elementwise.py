"""Arithmetic, activations, comparisons and conversions."""

from __future__ import annotations

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.tflite.table import ACTIVATIONS, Operator, operator
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.formula import FLOAT32
from opscope.engine.ops.elementwise.activated import Rsqrt, Square
from opscope.engine.ops.elementwise.activations import Activation, PRelu
from opscope.engine.ops.elementwise.arithmetic import SquaredDifference
from opscope.engine.ops.elementwise.binary import Binary, Variadic, Where
from opscope.engine.ops.elementwise.cast import Cast
from opscope.engine.ops.elementwise.unary import Unary
from opscope.engine.ops.integer import elementwise as integer
from opscope.engine.ops.integer.coded import Coded
from opscope.engine.ops.linear.complex_spectra import ComplexPart
from opscope.engine.ops.shape.shaping import Identity
from opscope.engine.ops.shape.stacking import SelectRows

# Each with its form on codes. `Coded` itself is for those that LiteRT has no such kernel for.
_UNARY: dict[str, tuple[Op, type[Coded]]] = {
    **{name: (op, integer.Rectified) for name, op in ACTIVATIONS.items()},
    "TANH": (Activation("tanh"), integer.Squashed),
    "LOGISTIC": (Activation("sigmoid"), integer.Squashed),
    "HARD_SWISH": (Activation("hard_swish"), integer.HardSwish),
    "ELU": (Activation("elu", 1.0), integer.Tabulated),
    "EXP": (Unary("exp"), integer.Tabulated),
    "LOG": (Unary("log"), integer.Tabulated),
    "ABS": (Unary("abs"), integer.Magnitude),
    "SQRT": (Unary("sqrt"), integer.Root),
    "RSQRT": (Rsqrt(), integer.InverseRoot),
    "SQUARE": (Square(), Coded),
    "LOGICAL_NOT": (Unary("not"), Coded),
    **{
        name.upper(): (Unary(name), Coded)
        for name in ("neg", "sin", "cos", "floor", "ceil", "round", "sign")
    },
}
# These work on codes as they are, and so need the same scale throughout.
_BINARY = {
    "MAXIMUM": "max", "MINIMUM": "min", "POW": "pow", "FLOOR_DIV": "floor_div", "FLOOR_MOD": "mod",
    "LOGICAL_AND": "and", "LOGICAL_OR": "or", "BITWISE_XOR": "bit_xor",
    "RIGHT_SHIFT": "shift_right",
}  # fmt: skip


@operator(" ".join(_UNARY), "x")
def unary(layer: Operator) -> Binding:
    """Applies the function to each element."""
    real, form = _UNARY[layer.type]
    return layer.coded(form, real)


@operator("GELU", "x")
def gelu(layer: Operator) -> Binding:
    """Multiplies each element by the share of the normal distribution below it, which tanh may
    approximate.
    """
    return layer.coded(
        integer.Tabulated, Activation("gelu_tanh" if layer["approximate"] else "gelu")
    )


@operator("LEAKY_RELU", "x")
def leaky_relu(layer: Operator) -> Binding:
    """Multiplies negative elements by alpha."""
    return layer.coded(integer.Leaky, Activation("leaky_relu", layer["alpha"]))


@operator("PRELU", "x alpha")
def prelu(layer: Operator) -> Binding:
    """Multiplies negative elements by alpha, which broadcasts."""
    return layer.coded(integer.Sloped, PRelu())


@operator("ADD SUB", "a b")
def add(layer: Operator) -> Binding:
    """Adds or subtracts. It then applies the fused activation."""
    real = layer.activated(Binary(layer.type.lower()))
    return layer.coded(integer.Sum, real, layer.get("pot_scale_int16", False))


@operator("MUL DIV", "a b")
def multiply(layer: Operator) -> Binding:
    """Multiplies or divides. It then applies the fused activation."""
    form = integer.Product if layer.type == "MUL" else integer.Quotient
    return layer.coded(form, layer.activated(Binary(layer.type.lower())))


@operator("SQUARED_DIFFERENCE", "a b")
def squared_difference(layer: Operator) -> Binding:
    """Squares the difference of two inputs, element by element, with broadcasting."""
    return layer.coded(integer.SquaredGap, SquaredDifference())


@operator(" ".join(_BINARY), "a b")
def binary(layer: Operator) -> Op:
    """Applies the function to each pair of elements, with broadcasting."""
    return Binary(_BINARY[layer.type])


@operator("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", "a b")
def compare(layer: Operator) -> Op:
    """Compares each pair of elements, with broadcasting."""
    real = Binary(layer.type.lower())
    return integer.Compared(real, layer.scalings, None) if layer.scaling() else real


@operator("ADD_N", "inputs*")
def add_n(layer: Operator) -> Binding:
    """Gives the sum of its inputs."""
    return layer.coded(Coded, Variadic("add"))


@operator("SELECT SELECT_V2", "condition a b")
def select(layer: Operator) -> Op:
    """Takes a where the condition holds, and otherwise b. Only SELECT_V2 broadcasts."""
    return SelectRows() if layer.type == "SELECT" else Where()


@operator("COMPLEX_ABS REAL IMAG", "x")
def complex_part(layer: Operator) -> Op:
    """The magnitude, real part or imaginary part of complex numbers."""
    return ComplexPart(layer.type.removeprefix("COMPLEX_").lower())


@operator("CAST", "x")
def cast(layer: Operator) -> Op:
    """Converts each element to another type. It takes no notice of scales."""
    return Cast(layer.dtype("out_data_type"))


@operator("QUANTIZE", "x")
def quantize(layer: Operator) -> Op:
    """Turns real values, or codes on another scale, into codes on the scale of its output."""
    form = integer.Requantised if layer.scaling() else integer.Converted
    return form(Identity(), (layer.scaling(),), layer.output_scaling)


@operator("DEQUANTIZE", "x")
def dequantize(layer: Operator) -> Op:
    """Turns codes, or float16, into float32."""
    if layer.scaling() is None:
        return Cast(FLOAT32)
    return integer.Converted(Identity(), (layer.scaling(),), None)


@operator("DENSIFY", "x")
def densify(layer: Operator) -> Op:
    """Passes on a sparse constant, which was made dense as it was read."""
    return Identity()
