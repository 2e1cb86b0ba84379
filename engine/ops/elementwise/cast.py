"""Conversions between element types."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import ml_dtypes
import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import Layout, type_name
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.ops.core import size_arithmetic
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import one_of, same_size
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.values import NARROW_FLOATS, convert_float, is_float, plain

_IEEE_FLOATS = frozenset(map(np.dtype, (np.float16, np.float32, np.float64)))
_NATIVE = frozenset(map(np.dtype, "?efd" + np.typecodes["AllInteger"]))
_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_TINY_FLOATS = frozenset(dtype for dtype in NARROW_FLOATS if dtype.itemsize == 1)
_TINY_INTEGERS = frozenset(
    map(np.dtype, (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2))
)


def bit_width(dtype: np.dtype[Any]) -> int:
    if dtype in _TINY_FLOATS:
        return ml_dtypes.finfo(dtype).bits
    return ml_dtypes.iinfo(dtype).bits if dtype in _TINY_INTEGERS else 8 * dtype.itemsize


def convert(x: Array, dtype: np.dtype[Any], saturate: bool = True, rounding: str = "up") -> Array:
    """Integers wrap. With `saturate`, floats of 8 bits stop at their largest value.

    `rounding` is for the type that holds only powers of two.
    """
    if x.dtype == dtype:
        return x
    if x.dtype in NARROW_FLOATS:
        x = x.astype(np.float32)
    elif x.dtype in _TINY_INTEGERS:
        x = x.astype(np.int8)
    if dtype.kind == "O":
        return _to_text(x)
    if x.dtype.kind == "O":
        x = _from_text(x, dtype)
    if dtype == _POWERS_OF_TWO:
        return _to_power_of_two(x.astype(np.float64), saturate, rounding)
    if dtype in _TINY_FLOATS and saturate:
        largest = float(ml_dtypes.finfo(dtype).max)
        x = np.clip(x, -largest, largest)
    return np.asarray(x).astype(dtype)


def _to_text(x: Array) -> Array:
    if x.dtype.kind != "f":
        return (x.astype(np.uint8) if x.dtype == bool else x).astype(str).astype(object)
    text = np.asarray(np.strings.mod("%.8g", x), object)
    text[np.isnan(x)], text[x == np.inf], text[x == -np.inf] = "NaN", "INF", "-INF"
    return text


def _from_text(x: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "iu":
        with suppress(ValueError, OverflowError):  # float64 would round the longest integers
            return x.astype(np.uint64 if dtype == np.uint64 else np.int64)
    try:
        return x.astype(np.float64)
    except ValueError as error:
        text = str(error).partition(": ")[2]
        raise GraphError(f"the text {text} is not a number", [(0, None)]) from error


def _to_power_of_two(x: Array, saturate: bool, rounding: str) -> Array:
    fraction, exponent = np.frexp(size := np.abs(x))  # the fraction is in [0.5, 1)
    upwards = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[rounding]
    code = np.where(size == 0, -1, np.where(size == math.inf, 255, exponent + 126 + upwards))
    code = np.clip(code, 0, 254) if saturate else np.where((code < 0) | (code > 254), 255, code)
    return np.where(np.isnan(x), 255, code).astype(np.uint8).view(_POWERS_OF_TWO)


@dataclass(frozen=True)
class Cast(Op):
    """With `finite_only`, saturation turns Inf into NaN in the types that have one zero."""

    dtype: np.dtype[Any]
    saturate: bool = True
    rounding: str = "up"
    finite_only: bool = False

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False
    takes_stored: ClassVar[bool] = True

    def __post_init__(self) -> None:
        one_of(self.rounding, ("up", "down", "nearest"), "a rounding mode")

    def infer(self, x: Fact) -> Fact:
        result = same_size(x, self.dtype)
        if x.content is None or self.dtype.kind == "O":
            return result
        if self.dtype.kind == "b":
            return size_arithmetic.fold(size_arithmetic.is_nonzero, result, x)
        if self.dtype.itemsize < 4:  # a size may not survive the conversion
            return result
        whole = not is_float(self.dtype)
        return size_arithmetic.fold(size_arithmetic.truncate if whole else lambda v: v, result, x)

    def run(self, ctx: Context, x: Array | Stored) -> Array | Stored:
        if x.dtype == self.dtype:
            return x
        if x.dtype in _IEEE_FLOATS and self.dtype in _IEEE_FLOATS:
            return convert_float(ctx, x, self.dtype)
        values = plain(ctx, x)
        if x.dtype in _NATIVE and self.dtype in _NATIVE:
            out = ctx.empty(x.shape, self.dtype)
            out[...] = values
            return out
        if self.finite_only and self.dtype.name.endswith("fnuz"):
            wide = convert(values, np.dtype(np.float64))
            values = np.where(np.isinf(wide), np.nan, wide)
        return convert(values, self.dtype, self.saturate, self.rounding)


@dataclass(frozen=True)
class CastLike(Op):
    """Converts the first operand to the type of the second."""

    saturate: bool = True
    rounding: str = "up"
    finite_only: bool = False

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False
    takes_stored: ClassVar[bool] = True

    def cast_to(self, dtype: np.dtype[Any]) -> Cast:
        return Cast(dtype, self.saturate, self.rounding, self.finite_only)

    def infer(self, x: Fact, like: Fact) -> Fact:
        if like.dtype is None:
            return Fact(Layout(None, x.layout.shape), reason=x.reason)
        cast = self.cast_to(like.dtype)
        if x.is_numeric and like.dtype.kind != "O":  # whatever `like` holds
            with np.errstate(all="ignore"):
                return Fact.of_value(cast.run(Context(), x.content))  # type: ignore[arg-type]
        return cast.infer(x)

    def run(self, ctx: Context, x: Array | Stored, like: Array | Stored) -> Array | Stored:
        return self.cast_to(like.dtype).run(ctx, x)


@dataclass(frozen=True)
class BitCast(Op):
    """The same bits, read as another type of the same width."""

    dtype: np.dtype[Any]

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False

    def _check(self, source: np.dtype[Any]) -> None:
        if "O" in (source.kind, self.dtype.kind):
            raise GraphError("strings have no bits to reinterpret", [(0, None)])
        if bit_width(source) != bit_width(self.dtype):
            raise GraphError(
                f"expected a type of {bit_width(self.dtype)} bits like {type_name(self.dtype)}, "
                f"found {type_name(source)}",
                [(0, None)],
            )

    def infer(self, x: Fact) -> Fact:
        if x.dtype is not None:
            self._check(x.dtype)
        return same_size(x, self.dtype)

    def run(self, ctx: Context, x: Array) -> Array:
        self._check(x.dtype)
        return x.view(self.dtype)
