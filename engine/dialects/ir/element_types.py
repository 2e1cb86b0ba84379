"""IR's element types. A CPU computes half-precision networks in float32, and so does Opscope."""

from __future__ import annotations

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np


class ElementType(NamedTuple):
    """`name` is how an attribute spells it, and `precision` how a port does."""

    name: str
    precision: str
    dtype: np.dtype[Any]
    bits: int

    @property
    def computed(self) -> np.dtype[Any]:
        return np.dtype(np.float32) if self.name in ("f16", "bf16") else self.dtype


def _type(name: str, precision: str, dtype: Any, bits: int = 0) -> ElementType:
    return ElementType(name, precision, np.dtype(dtype), bits or 8 * np.dtype(dtype).itemsize)


ELEMENT_TYPES = (
    *(_type(f"f{bits}", f"FP{bits}", f"float{bits}") for bits in (32, 16, 64)),
    *(_type(f"i{bits}", f"I{bits}", f"int{bits}") for bits in (64, 32, 16, 8)),
    *(_type(f"u{bits}", f"U{bits}", f"uint{bits}") for bits in (64, 32, 16, 8)),
    _type("boolean", "BOOL", bool),
    _type("bf16", "BF16", ml_dtypes.bfloat16),
    _type("f8e4m3", "F8E4M3", ml_dtypes.float8_e4m3fn),
    _type("f8e5m2", "F8E5M2", ml_dtypes.float8_e5m2),
    _type("i4", "I4", ml_dtypes.int4, 4),
    _type("u4", "U4", ml_dtypes.uint4, 4),
    _type("u1", "BIN", np.uint8, 1),
    _type("q78", "Q78", np.int16),
)
_BY_NAME = {word.lower(): kind for kind in ELEMENT_TYPES for word in (kind.name, kind.precision)}
_BY_DTYPE = {kind.dtype: kind for kind in reversed(ELEMENT_TYPES)}


def type_named(name: str | None) -> ElementType | None:
    return _BY_NAME.get((name or "").strip().lower())


def type_holding(dtype: Any) -> ElementType | None:
    return _BY_DTYPE.get(dtype)
