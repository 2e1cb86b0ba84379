"""Elementwise functions on the symbolic sizes that small tensors hold during analysis."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opscope.engine.graph import dims
from opscope.engine.graph.dims import Dim, Expr, Unknown, at_most, ceil_div, differ
from opscope.engine.graph.fact import SMALL, Fact

_UNDECIDED = Unknown("it depends on the values of the symbolic sizes")


@dataclass(frozen=True, slots=True)
class Ratio(Unknown):
    """A size scaled in floating point. Only rounding makes it a size again."""

    numerator: Dim = 0
    denominator: Dim = 1


def fold(function: Callable[..., Any], result: Fact, *operands: Fact) -> Fact:
    """`result` with its contents, if the operands' are all there and some are symbolic."""
    contents = [fact.content for fact in operands if fact.content is not None]
    if len(contents) < len(operands) or result.dtype is None:
        return result
    if all(content.dtype != object for content in contents):
        return result
    together = np.broadcast(*(content.astype(object, copy=False) for content in contents))
    if together.size > SMALL:
        return result
    folded = np.empty(together.size, object)
    folded[:] = [function(*values) for values in together]
    try:
        return Fact.holding(result.dtype, folded.reshape(together.shape))
    except OverflowError:
        return result


def as_ratio(value: Any) -> tuple[Any, Any]:
    if isinstance(value, Ratio):
        return value.numerator, value.denominator
    if isinstance(value, Expr | Unknown):
        return value, 1
    if not math.isfinite(value):
        return Unknown("it is not finite"), 1
    return (value if isinstance(value, int) else float(value)).as_integer_ratio()


def _ratio(numerator: Any, denominator: Any) -> Any:
    for part in (numerator, denominator):
        if isinstance(part, Unknown):
            return part
    if denominator == 1:
        return numerator
    if denominator == 0:
        return Unknown("it is divided by zero")
    if isinstance(numerator, int) and isinstance(denominator, int):
        return numerator / denominator
    if (whole := numerator // denominator) * denominator == numerator:
        return whole
    return Ratio("it is a fraction of a symbolic size", numerator, denominator)


def _on_ratios(combine: Callable[..., tuple[Any, Any]]) -> Callable[[Any, Any], Any]:
    return lambda a, b: _ratio(*combine(*as_ratio(a), *as_ratio(b)))


def _on_whole(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        sizes = []
        for value in values:
            numerator, denominator = as_ratio(value)
            if isinstance(numerator, Unknown):
                return numerator
            if denominator != 1:
                return _UNDECIDED
            sizes.append(numerator)
        return function(*sizes)

    return apply


def sign_of(size: Dim) -> int | None:
    """-1 if negative, 1 if not, None if either. Symbols count as at least 1 here."""
    if at_most(0, size):
        return 1
    if isinstance(size, Expr):
        size = dims.substitute(size, {n: dims.symbol(n) + 1 for n in dims.symbols_of(size)})
    return 1 if at_most(0, size) else -1 if at_most(size, -1) else None


def floor(value: Any) -> Dim:
    numerator, denominator = as_ratio(value)
    return numerator // denominator


def truncate(value: Any) -> Dim:
    return _quotient(*as_ratio(value))


def _quotient(a: Any, b: Any) -> Dim:
    """Rounded towards zero. A size of doubtful sign is taken to be no less than zero."""
    if b == 0:
        return Unknown("it is divided by zero")
    a_sign, b_sign = sign_of(a) or 1, sign_of(b) or 1
    return a * a_sign // (b * b_sign) * (a_sign * b_sign)


def _decide(true: bool, false: bool) -> Any:
    return True if true else False if false else _UNDECIDED


def _unequal(a: Dim, b: Dim) -> bool:
    return differ(a, b) or at_most(a + 1, b) or at_most(b + 1, a)


def _logic(decisive: bool) -> Callable[[Any, Any], Any]:
    return lambda a, b: decisive if decisive in (a, b) else a if isinstance(a, Unknown) else b


def choose(condition: Any, a: Any, b: Any) -> Any:
    if isinstance(condition, Unknown):
        return a if a == b else condition
    return a if condition else b


def is_nonzero(value: Any) -> Any:
    return BINARY["not_equal"](as_ratio(value)[0], 0)


UNARY: dict[str, Callable[..., Any]] = {
    "neg": lambda x: BINARY["sub"](0, x),
    "abs": _on_whole(lambda x: dims.maximum(x, -x)),
    "floor": floor,
    "ceil": lambda x: ceil_div(*as_ratio(x)),
    "not": lambda x: x if isinstance(x, Unknown) else not x,
}

BINARY: dict[str, Callable[..., Any]] = {
    "add": _on_ratios(lambda a, b, c, d: (a * d + c * b, b * d)),
    "sub": _on_ratios(lambda a, b, c, d: (a * d - c * b, b * d)),
    "mul": _on_ratios(lambda a, b, c, d: (a * c, b * d)),
    "div": _on_ratios(lambda a, b, c, d: (a * d, b * c)),
    "integer_div": _on_whole(_quotient),
    "floor_div": _on_whole(lambda a, b: a // b if b != 0 else _quotient(a, b)),
    "mod": _on_whole(lambda a, b: a % b if b != 0 else _quotient(a, b)),
    "fmod": _on_whole(lambda a, b: a - _quotient(a, b) * b),
    "pow": _on_whole(lambda a, b: dims.product([a] * b) if b in range(5) else _UNDECIDED),
    "min": _on_whole(dims.minimum),
    "max": _on_whole(dims.maximum),
    "equal": _on_whole(lambda a, b: _decide(a == b, _unequal(a, b))),
    "not_equal": _on_whole(lambda a, b: _decide(_unequal(a, b), a == b)),
    "less": _on_whole(lambda a, b: _decide(at_most(a + 1, b), at_most(b, a))),
    "less_equal": _on_whole(lambda a, b: _decide(at_most(a, b), at_most(b + 1, a))),
    "greater": lambda a, b: BINARY["less"](b, a),
    "greater_equal": lambda a, b: BINARY["less_equal"](b, a),
    "and": _logic(False),
    "or": _logic(True),
}
