"""Activation functions. Every one keeps a NaN, except where its definition is a comparison."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import ml_dtypes
import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import differ, format_shape
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels import elementwise
from opscope.engine.ops.core import size_arithmetic
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.channel_blocks import elements, lanes_of, shaped_like
from opscope.engine.ops.core.checks import common_type, one_of, same_size
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.core.values import NARROW_FLOATS, convert_float, is_float
from opscope.engine.ops.core.vectorised import FLOAT32, erf, map_unary, suits_kernel
from opscope.engine.ops.elementwise.binary import Binary


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _gelu_tanh(x: Array) -> Array:
    return x * _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


# Each takes x, alpha and beta.
_FORMULAS: dict[str, Callable[[Array, float, float], Any]] = {
    "relu": lambda x, a, b: np.maximum(x, 0),
    "clamp": lambda x, a, b: np.minimum(np.maximum(x, a), b),
    "leaky_relu": lambda x, a, b: np.where(x < 0, x * a, x),
    "thresholded_relu": lambda x, a, b: np.where(x > a, x, 0),
    "shrink": lambda x, a, b: np.where(x < -a, x + b, np.where(x > a, x - b, 0)),
    "elu": lambda x, a, b: np.where(x < 0, a * np.expm1(x), x),
    "selu": lambda x, a, b: b * np.where(x < 0, a * np.expm1(x), x),
    "celu": lambda x, a, b: np.maximum(x, 0) + np.minimum(0, a * np.expm1(x / a)),
    "sigmoid": lambda x, a, b: _sigmoid(x),
    "hard_sigmoid": lambda x, a, b: np.clip(x * a + b, 0, 1),
    "swish": lambda x, a, b: x * _sigmoid(x * a),
    "hard_swish": lambda x, a, b: x * np.clip(x / 6 + 0.5, 0, 1),
    "tanh": lambda x, a, b: np.tanh(x),
    "gelu": lambda x, a, b: x * (0.5 + 0.5 * erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x, a, b: _gelu_tanh(x),
    "softplus": lambda x, a, b: _softplus(x),
    "mish": lambda x, a, b: x * np.tanh(_softplus(x)),
    "softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "round_to_half": lambda x, a, b: x.astype(np.float16),
    "round_to_byte": lambda x, a, b: (np.fmin(np.fmax(np.rint(x / a), b), b + 255) + 0) * a,
}
KERNEL_CODES = {
    "relu": elementwise.RELU,
    "clamp": elementwise.CLAMP,
    "leaky_relu": elementwise.LEAKY_RELU,
    "sigmoid": elementwise.SIGMOID,
    "hard_sigmoid": elementwise.HARD_SIGMOID,
    "swish": elementwise.SWISH,
    "hard_swish": elementwise.HARD_SWISH,
    "tanh": elementwise.TANH,
    "elu": elementwise.ELU,
    "selu": elementwise.SELU,
    "gelu": elementwise.GELU,
    "gelu_tanh": elementwise.GELU_TANH,
    "round_to_half": elementwise.ROUND_TO_HALF,
    "round_to_byte": elementwise.ROUND_TO_BYTE,
}


def _suits_kernel(ctx: Context, x: Any) -> bool:
    """Of what `elements` will give."""
    return suits_kernel(x.buffer if lanes_of(x) else x, ctx.small)


@dataclass(frozen=True)
class Activation(Op):
    """`_FORMULAS` says what `alpha` and `beta` mean to each function."""

    function: str
    alpha: float = 0.0
    beta: float = 0.0

    family: ClassVar[Family] = "activation"
    takes_stored: ClassVar[bool] = True

    def __post_init__(self) -> None:
        one_of(self.function, _FORMULAS, "an activation")

    def infer(self, x: Fact) -> Fact:
        return same_size(x)

    def replays(self, ctx: Context, x: Any) -> bool:
        return self.function in KERNEL_CODES and _suits_kernel(ctx, x)

    @property
    def kind(self) -> str:
        return "clip" if self.function == "clamp" else super().kind

    def whole_bounds(self, dtype: Any) -> tuple[int, int]:
        """The outermost integers of this type that lie within a clamp's range."""
        most = np.iinfo(dtype)
        low, high = (max(most.min, min(bound, most.max)) for bound in (self.alpha, self.beta))
        return math.ceil(low), math.floor(high)

    def run(self, ctx: Context, x: Array | Stored) -> Array | Stored:
        values = elements(ctx, x)
        if self.function in KERNEL_CODES and suits_kernel(values, ctx.small):
            result = map_unary(ctx, KERNEL_CODES[self.function], values, self.alpha, self.beta)
        elif x.dtype.kind in "iu" and self.function == "clamp":
            result = np.asarray(np.clip(values, *self.whole_bounds(x.dtype)))
        elif x.dtype.kind in "iu" and self.function in ("sigmoid", "tanh"):
            exact = _FORMULAS[self.function](values.astype(np.float64), 0, 0)
            result = np.asarray(np.floor(exact + 0.5), x.dtype)
        else:
            result = np.asarray(_FORMULAS[self.function](values, self.alpha, self.beta), x.dtype)
        return shaped_like(ctx, result, x)


@dataclass(frozen=True)
class Clip(Op):
    """Operands: x and the optional lowest and highest value. The highest wins a conflict.

    A bound that is left out is the type's largest finite number, so an Inf does not get through.
    """

    family: ClassVar[Family] = "activation"
    widens: ClassVar[bool] = False
    takes_stored: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    @staticmethod
    def default_bounds(dtype: Any) -> tuple[Any, Any]:
        if not is_float(dtype):
            return None, None
        largest = float(ml_dtypes.finfo(dtype).max)
        return -largest, largest

    def infer(self, x: Fact, low: Fact | None = None, high: Fact | None = None) -> Fact:
        common_type(x, low, high)
        result, clipped = same_size(x), x
        for slot, name, bound in ((1, "max", low), (2, "min", high)):
            if bound is None:
                continue
            if differ(bound.layout.element_count, 1):
                found = format_shape(bound.shape)
                raise GraphError(f"expected one value as a bound, found {found}", [(slot, None)])
            clipped = size_arithmetic.fold(size_arithmetic.BINARY[name], result, clipped, bound)
        return clipped if clipped.layout == result.layout else result

    def replays(self, ctx: Context, x: Any, *bounds: Any) -> bool:
        return _suits_kernel(ctx, x) and ctx.all_constant(*bounds)

    def run(self, ctx: Context, x: Array | Stored, low: Any = None, high: Any = None) -> Any:
        lowest, highest = (
            default if bound is None else elements(ctx, bound).item()
            for bound, default in zip((low, high), self.default_bounds(x.dtype), strict=True)
        )
        if x.dtype in NARROW_FLOATS:
            clamp = Activation("clamp", lowest, highest)
            return convert_float(ctx, clamp.run(ctx, convert_float(ctx, x, FLOAT32)), x.dtype)
        values = elements(ctx, x)
        if suits_kernel(values, ctx.small):
            return shaped_like(ctx, map_unary(ctx, elementwise.CLAMP, values, lowest, highest), x)
        out = ctx.empty(values.shape, x.dtype)
        return shaped_like(ctx, np.clip(values, lowest, highest, out=out), x)


@dataclass(frozen=True)
class PRelu(Binary):
    """Operands: x, and the slopes of its negative side."""

    function: str = "prelu"

    family: ClassVar[Family] = "activation"
