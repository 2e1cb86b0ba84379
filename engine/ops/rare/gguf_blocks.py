"""GGUF's block formats, but for those that index a lattice codebook."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import ml_dtypes
import numpy as np

from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import expect_shape
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.quantised.bit_packing import bit_fields, unpack_rows

# The sixteen values that a 4-bit code stands for in the non-linear and the floating formats.
_LEVELS = np.array(
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32
)
_FLOAT4 = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32) + 0


def _number(blocks: Array, at: int, dtype: Any = "<f2") -> Array:
    """One field of each block, as a column of float32."""
    return blocks[:, at : at + np.dtype(dtype).itemsize].view(dtype).astype(np.float32)


def _planes(packed: Array, bits: int, span: int) -> Array:
    """Codes stored so that each `span` bytes give their lowest fields first, then the next."""
    fields = bit_fields(packed.reshape(len(packed), -1, span), bits, axis=2)
    return fields.reshape(len(packed), -1).astype(np.int16)


def _scaled(codes: Array, scales: Array, minimums: Array | None = None) -> Array:
    """Each block's codes in as many equal parts as it has scales."""
    real = codes.reshape(*scales.shape, -1) * scales[..., None]
    return real if minimums is None else real - minimums[..., None]


def _five_bits(tail: Array) -> Array:
    return _planes(tail[:, 4:], 4, 16) | unpack_rows(tail[:, :4], 1) << 4


def _q2_k(b: Array) -> Array:
    scales, minimums = _number(b, 80) * (b[:, :16] & 15), _number(b, 82) * (b[:, :16] >> 4)
    return _scaled(_planes(b[:, 16:80], 2, 32), scales, minimums)


def _q3_k(b: Array) -> Array:
    codes = _planes(b[:, 32:96], 2, 32) | _planes(b[:, :32], 1, 32) << 2
    scales = _planes(b[:, 96:104], 4, 8) | _planes(b[:, 104:108], 2, 4) << 4
    return _scaled(codes - 4, _number(b, 108) * (scales - 32))


def _with_six_bit_ranges(b: Array, codes: Array) -> Array:
    """Q4_K and Q5_K keep eight scales and eight minimums of six bits in twelve bytes."""
    first, second, shared = b[:, 4:8], b[:, 8:12], b[:, 12:16]
    scales = np.hstack([first & 63, shared & 15 | first >> 6 << 4])
    minimums = np.hstack([second & 63, shared >> 4 | second >> 6 << 4])
    return _scaled(codes, _number(b, 0) * scales, _number(b, 2) * minimums)


def _q5_k(b: Array) -> Array:
    return _with_six_bit_ranges(b, _planes(b[:, 48:], 4, 32) | _planes(b[:, 16:48], 1, 32) << 4)


def _q6_k(b: Array) -> Array:
    codes = _planes(b[:, :128], 4, 64) | _planes(b[:, 128:192], 2, 32) << 4
    return _scaled(codes - 32, _number(b, 208) * b[:, 192:208].view(np.int8))


def _iq4_xs(b: Array) -> Array:
    scales = unpack_rows(b[:, 4:8], 4) | unpack_rows(b[:, 2:4], 2) << 4
    return _scaled(_LEVELS[_planes(b[:, 8:], 4, 16)], _number(b, 0) * (scales.view(np.int8) - 32))


def _tq1_0(b: Array) -> Array:
    """A byte is a fraction in base 3: tripling it moves the next digit to the top."""
    spans = (b[:, :32], 5), (b[:, 32:48], 5), (b[:, 48:52], 4)
    shifted = np.hstack([span * 3**digit for span, digits in spans for digit in range(digits)])
    return _number(b, 52) * ((shifted.astype(np.int16) * 3 >> 8) - 1)


def _mxfp4(b: Array) -> Array:
    return np.ldexp(_FLOAT4[_planes(b[:, 1:], 4, 16)], b[:, :1].astype(np.int32) - 127)


def _nvfp4(b: Array) -> Array:
    scales = (b[:, :4] & 127).view(ml_dtypes.float8_e4m3fn).astype(np.float32)
    return _scaled(_FLOAT4[_planes(b[:, 4:], 4, 8)], np.nan_to_num(scales))


class _Format(NamedTuple):
    elements: int
    size: int
    decode: Callable[[Array], Array]


FORMATS = {
    "q4_0": _Format(32, 18, lambda b: _number(b, 0) * (_planes(b[:, 2:], 4, 16) - 8)),
    "q4_1": _Format(32, 20, lambda b: _number(b, 0) * _planes(b[:, 4:], 4, 16) + _number(b, 2)),
    "q5_0": _Format(32, 22, lambda b: _number(b, 0) * (_five_bits(b[:, 2:]) - 16)),
    "q5_1": _Format(32, 24, lambda b: _number(b, 0) * _five_bits(b[:, 4:]) + _number(b, 2)),
    "q8_0": _Format(32, 34, lambda b: _number(b, 0) * b[:, 2:].view(np.int8)),
    "q8_1": _Format(32, 36, lambda b: _number(b, 0) * b[:, 4:].view(np.int8)),
    "q2_k": _Format(256, 84, _q2_k),
    "q3_k": _Format(256, 110, _q3_k),
    "q4_k": _Format(256, 144, lambda b: _with_six_bit_ranges(b, _planes(b[:, 16:], 4, 32))),
    "q5_k": _Format(256, 176, _q5_k),
    "q6_k": _Format(256, 210, _q6_k),
    "q8_k": _Format(256, 292, lambda b: _number(b, 0, "<f4") * b[:, 4:260].view(np.int8)),
    "iq4_nl": _Format(32, 18, lambda b: _number(b, 0) * _LEVELS[_planes(b[:, 2:], 4, 16)]),
    "iq4_xs": _Format(256, 136, _iq4_xs),
    "tq1_0": _Format(256, 54, _tq1_0),
    "tq2_0": _Format(256, 66, lambda b: _number(b, 64) * (_planes(b[:, :64], 2, 32) - 1)),
    "mxfp4": _Format(32, 17, _mxfp4),
    "nvfp4": _Format(64, 36, _nvfp4),
    "q1_0": _Format(128, 18, lambda b: _number(b, 0) * (2 * _planes(b[:, 2:], 1, 1) - 1)),
    "q2_0": _Format(64, 18, lambda b: _number(b, 0) * (_planes(b[:, 2:], 2, 1) - 1)),
}


@dataclass(frozen=True)
class DequantizeBlocks(Op):
    """Decodes a vector of bytes, in one of `FORMATS`, to a tensor of the given shape and type."""

    format: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    family: ClassVar[Family] = "quantisation"

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise UnsupportedError(f"the block format '{self.format}' is not implemented")

    def infer(self, x: Any) -> Fact:
        elements, size, _ = FORMATS[self.format]
        if not self.shape or min(self.shape) < 0 or self.shape[-1] % elements:
            raise GraphError(
                f"expected rows of whole blocks of {elements}, found {format_shape(self.shape)}"
            )
        expect_shape(x, 0, "the packed bytes", [math.prod(self.shape) // elements * size])
        return Fact.of(self.dtype, self.shape)

    def run(self, ctx: Context, x: Array) -> Array:
        self.infer(x)
        _, size, decode = FORMATS[self.format]
        real = decode(np.ascontiguousarray(x).reshape(-1, size)) if x.size else x
        return real.reshape(self.shape).astype(self.dtype, copy=False)
