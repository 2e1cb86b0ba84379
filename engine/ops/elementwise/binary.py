"""Elementwise functions of several tensors, with numpy's broadcasting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels.elementwise import ADD, CUBE, DIV, MAX, MIN, MUL, PRELU, SUB
from opscope.engine.ops.core import size_arithmetic
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.channel_blocks import against_blocks, from_blocks, lanes_of
from opscope.engine.ops.core.checks import broadcast, common_type, one_of
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.values import is_float, plain
from opscope.engine.ops.core.vectorised import map_binary, map_unary, suits_kernel

BOOL = np.dtype(bool)


def _divide(a: Array, b: Array) -> Array:
    """Of integers, rounding towards zero."""
    return (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind == "f":
        return np.power(base, exponent.astype(base.dtype, copy=False))
    if exponent.dtype.kind == "f":
        return np.power(base, exponent, dtype=np.float64)
    exact = np.power(base.astype(np.int64), np.abs(exponent).astype(np.int64))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, exact)


_TESTS: dict[str, Callable[..., Any]] = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "floor_div": np.floor_divide,
    "mod": np.mod,
    "fmod": np.fmod,
    "pow": _power,
    "min": np.minimum,
    "max": np.maximum,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    **_TESTS,
}
_KERNELS = {"add": ADD, "sub": SUB, "mul": MUL, "div": DIV, "max": MAX, "min": MIN, "prelu": PRELU}
_DIVISIONS = frozenset(["div", "floor_div", "mod", "fmod"])


@dataclass(frozen=True)
class Binary(Op):
    """`mod` has the sign of the divisor and `fmod` that of the dividend."""

    function: str

    family: ClassVar[Family] = "arithmetic"
    takes_stored: ClassVar[bool] = True

    def __post_init__(self) -> None:
        one_of(self.function, _FUNCTIONS, "a function")

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        dtype = facts[0].dtype if self.function == "pow" else common_type(*facts)
        return (BOOL if self.function in _TESTS else dtype,)

    def infer(self, a: Fact, b: Fact) -> Fact:
        (dtype,) = self.result_types(a, b)
        result = Fact.of(dtype, broadcast(a.shape, b.shape))
        if a.content is None or b.content is None or dtype is None:
            return result
        name = "integer_div" if self.function == "div" and not is_float(dtype) else self.function
        function = size_arithmetic.BINARY.get(name)
        return size_arithmetic.fold(function, result, a, b) if function else result

    def replays(self, ctx: Context, a: Any, b: Any) -> bool:
        if self.function == "pow":
            scalar = ctx.is_constant(b) and math.prod(b.shape) == 1 and b.ndim <= a.ndim
            return suits_kernel(a, ctx.small) and scalar and plain(ctx, b).item() in (2, 3)
        is_one_call = self.function in _KERNELS or self.function in _TESTS
        is_large = suits_kernel(a, ctx.small) or suits_kernel(b, ctx.small)
        return is_one_call and a.dtype == b.dtype and (is_large or self.function != "prelu")

    def run(self, ctx: Context, a: Array | Stored, b: Array | Stored) -> Array | Stored:
        if not isinstance(a, Stored) and not isinstance(b, Stored):
            return self._compute(ctx, a, b)
        shape = broadcast(a.shape, b.shape)
        lanes = a.dtype.kind == "f" and self.function not in _TESTS and _shared_lanes(shape, a, b)
        if not lanes:
            return self._compute(ctx, plain(ctx, a), plain(ctx, b))
        left, right = (against_blocks(ctx, x, len(shape), lanes) for x in (a, b))
        return from_blocks(ctx, self._compute(ctx, left, right), shape)

    def _compute(self, ctx: Context, a: Array, b: Array) -> Array:
        name = self.function
        if (
            name in _KERNELS
            and a.dtype == b.dtype
            and (suits_kernel(a, ctx.small) or suits_kernel(b, ctx.small))
        ):
            return map_binary(ctx, _KERNELS[name], a, b)
        if name == "pow" and suits_kernel(a, ctx.small) and b.size == 1 and b.ndim <= a.ndim:
            if b.item() == 2:
                return map_binary(ctx, MUL, a, a)
            if b.item() == 3:
                return map_unary(ctx, CUBE, a)
        (dtype,) = self.result_types(a, b)
        if name in _DIVISIONS and dtype.kind in "iu" and a.size and not b.all():
            raise GraphError("an integer is divided by zero", [(1, None)])
        function = np.divide if name == "div" and dtype.kind in "fc" else _FUNCTIONS[name]
        shape = a.shape if a.shape == b.shape else np.broadcast(a, b).shape
        out = ctx.empty(shape, dtype)
        if isinstance(function, np.ufunc):
            ctx.launch(functools.partial(function, a, b, out=out))
        else:
            out[...] = function(a, b)
        return out


def _shared_lanes(shape: tuple[Any, ...], a: Any, b: Any) -> int:
    """The block size of a blocked operand that has all the channels and is not the smaller."""
    for x, other in ((a, b), (b, a)):
        spans = x.ndim == len(shape) > 1 and x.shape[1] == shape[1] > 1
        if spans and lanes_of(x) and math.prod(x.shape) >= math.prod(other.shape):
            return lanes_of(x)
    return 0


@dataclass(frozen=True)
class Variadic(Op):
    """`add`, `min`, `max` or `mean` of one or more tensors."""

    function: str

    family: ClassVar[Family] = "arithmetic"
    takes_stored: ClassVar[bool] = True

    def infer(self, *facts: Fact) -> Fact:
        result = Fact.of(common_type(*facts), broadcast(*(fact.shape for fact in facts)))
        if function := size_arithmetic.BINARY.get(self.function):
            return size_arithmetic.fold(lambda *x: functools.reduce(function, x), result, *facts)
        return result

    def run(self, ctx: Context, *values: Array | Stored) -> Array | Stored:
        pair = Binary("add" if self.function == "mean" else self.function)
        total = functools.reduce(functools.partial(pair.run, ctx), values)
        if self.function == "mean":
            return Binary("div").run(ctx, total, np.array(len(values), total.dtype))
        return total


@dataclass(frozen=True)
class Where(Op):
    """Operands: the condition, the values where it holds, and the others."""

    family: ClassVar[Family] = "arithmetic"
    widens: ClassVar[bool] = False

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (common_type(*facts[1:], first=1),)

    def infer(self, condition: Fact, a: Fact, b: Fact) -> Fact:
        if condition.dtype is not None and condition.dtype != BOOL:
            found = type_name(condition.dtype)
            raise GraphError(f"expected a condition of type bool, found {found}", [(0, None)])
        result = Fact.of(common_type(a, b, first=1), broadcast(condition.shape, a.shape, b.shape))
        return size_arithmetic.fold(size_arithmetic.choose, result, condition, a, b)

    def run(self, ctx: Context, condition: Array, a: Array, b: Array) -> Array:
        out = ctx.empty(np.broadcast(condition, a, b).shape, common_type(a, b, first=1))
        if out.dtype.kind not in "fiu" or condition.dtype != BOOL:
            out[...] = np.where(condition, a, b)
            return out
        # Blending the bits has no branch for an irregular mask to mispredict.
        bits, ifs, elses = (x.view(f"i{out.itemsize}") for x in (out, a, b))
        np.bitwise_xor(ifs, elses, out=bits)
        bits &= -condition.astype(bits.dtype)
        bits ^= elses
        return out
