"""Mathematical and logical functions of one tensor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels.elementwise import ERF, EXP
from opscope.engine.ops.core import size_arithmetic
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.channel_blocks import elements, shaped_like
from opscope.engine.ops.core.checks import one_of, same_size
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.values import plain
from opscope.engine.ops.core.vectorised import erf, map_unary, suits_kernel

BOOL = np.dtype(bool)


def _round_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


_TESTS: dict[str, Callable[..., Any]] = {
    "not": np.logical_not,
    "is_nan": np.isnan,
    "is_inf": np.isinf,
    "is_finite": np.isfinite,
    "is_positive_inf": np.isposinf,
    "is_negative_inf": np.isneginf,
    "never": lambda x: np.zeros(x.shape, bool),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "neg": np.negative,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "round_away": _round_away,
    "sqrt": np.sqrt,
    "reciprocal": np.reciprocal,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "erf": erf,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "bit_not": np.invert,
    **_TESTS,
}
# On integers, these give the nearest integer.
FRACTIONAL = frozenset([
    "sqrt", "exp", "log", "erf", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh",
    "asinh", "acosh", "atanh",
])  # fmt: skip
_KERNELS = {"erf": ERF, "exp": EXP}


@dataclass(frozen=True)
class Unary(Op):
    """`round` takes halves to the even neighbour, and `round_away` away from zero."""

    function: str

    family: ClassVar[Family] = "arithmetic"
    takes_stored: ClassVar[bool] = True

    def __post_init__(self) -> None:
        one_of(self.function, _FUNCTIONS, "a function")

    def infer(self, x: Fact) -> Fact:
        result = same_size(x, BOOL if self.function in _TESTS else None)
        if x.content is not None and self.function in size_arithmetic.UNARY:
            return size_arithmetic.fold(size_arithmetic.UNARY[self.function], result, x)
        return result

    def replays(self, ctx: Context, x: Any) -> bool:
        if self.function in _KERNELS and suits_kernel(x, ctx.small):
            return True
        return self.function not in _TESTS and isinstance(_FUNCTIONS[self.function], np.ufunc)

    def run(self, ctx: Context, x: Array | Stored) -> Array | Stored:
        function = _FUNCTIONS[self.function]
        if self.function in _TESTS:
            return function(plain(ctx, x))
        values = elements(ctx, x)
        if self.function in _KERNELS and suits_kernel(values, ctx.small):
            result = map_unary(ctx, _KERNELS[self.function], values)
        elif self.function in FRACTIONAL and x.dtype.kind in "iu":
            result = np.asarray(np.rint(function(values.astype(np.float64)))).astype(x.dtype)
        elif isinstance(function, np.ufunc):
            result = ctx.empty(values.shape, x.dtype)
            ctx.launch(partial(function, values, result, casting="unsafe"))
        else:
            result = np.asarray(function(values), x.dtype)
        return shaped_like(ctx, result, x)
