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
    _type("u2", "U2", ml_dtypes.uint2, 2),
    _type("f4e2m1", "F4E2M1", ml_dtypes.float4_e2m1fn, 4),
    _type("f8e8m0", "F8E8M0", ml_dtypes.float8_e8m0fnu),
    # numpy has no type for these, so a wider one holds their values.
    _type("nf4", "NF4", np.float32, 4),
    _type("u3", "U3", np.uint8, 3),
    _type("u6", "U6", np.uint8, 6),
    _type("u1", "BIN", np.uint8, 1),
    _type("q78", "Q78", np.int16),
)
# What each code of the type nf4, "normal float", stands for.
NORMAL_FLOATS = np.array([
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
    -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
    0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
    0.7229568362236023, 1.0,
], np.float32)  # fmt: skip
_BY_NAME = {word.lower(): kind for kind in ELEMENT_TYPES for word in (kind.name, kind.precision)}
_BY_DTYPE = {kind.dtype: kind for kind in reversed(ELEMENT_TYPES)}


def type_named(name: str | None) -> ElementType | None:
    return _BY_NAME.get((name or "").strip().lower())


def type_holding(dtype: Any) -> ElementType | None:
    return _BY_DTYPE.get(dtype)
