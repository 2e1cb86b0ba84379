"""What Open Image Denoise does to an image before and after its network."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.checks import expect_shape
from opscope.engine.ops.core.formula import (
    FLOAT32,
    Derived,
    Formula,
    ints,
)
from opscope.engine.ops.linear.matmul import MatMul
from opscope.engine.ops.norm.composite_norms import NormalizeL2
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.slicing import Expand
from opscope.engine.ops.vision.region_pooling import bin_weights

HDR_CURVES = ("hdr", "log")
CURVES = ("ldr", *HDR_CURVES, "gamma", "none", "nrm")
_BRIGHTEST = 65504.0
_LARGEST = float(np.finfo(FLOAT32).max)
_LUMINANCE = (0.212671, 0.715160, 0.072169)
_MIDDLE_GREY, _BLOCK, _DARKEST = 0.18, 16, 1e-8


class _Segments(NamedTuple):
    """A line up to `toe`, then gain * y ** power + lift, and from `shoulder` on a logarithm."""

    slope: float
    toe: float
    gain: float
    power: float
    lift: float
    shoulder: float = math.inf
    log_gain: float = 1.0
    log_shift: float = 1.0
    log_lift: float = 0.0

    def logarithm(self, y: float) -> float:
        return self.log_gain * math.log(y + self.log_shift) + self.log_lift

    def encode(self, f: Formula, y: Any) -> Any:
        x = f.add(f.mul(f.binary("pow", y, self.power), self.gain), self.lift)
        x = f.where(f.binary("less_equal", y, self.toe), f.mul(y, self.slope), x)
        if self.shoulder == math.inf:
            return x
        bright = f.mul(f.unary("log", f.add(y, self.log_shift)), self.log_gain)
        x = f.where(f.binary("less_equal", y, self.shoulder), x, f.add(bright, self.log_lift))
        return f.div(x, self.logarithm(_BRIGHTEST))

    def decode(self, f: Formula, x: Any) -> Any:
        is_hdr = self.shoulder < math.inf
        x = f.mul(x, self.logarithm(_BRIGHTEST)) if is_hdr else x
        y = f.binary("pow", f.div(f.sub(x, self.lift), self.gain), 1 / self.power)
        y = f.where(f.binary("less_equal", x, self.toe * self.slope), f.div(x, self.slope), y)
        if not is_hdr:
            return y
        bright = f.unary("exp", f.div(f.sub(x, self.log_lift), self.log_gain))
        is_dim = f.binary("less_equal", x, self.logarithm(self.shoulder))
        return f.where(is_dim, y, f.sub(bright, self.log_shift))


_SEGMENTS = {
    "ldr": _Segments(12.92, 0.0031308, 1.055, 1 / 2.4, -0.055),
    "gamma": _Segments(1, 0, 1, 1 / 2.2, 0),
    "log": _Segments(1, 0, 1, 1, 0, shoulder=0),
    "hdr": _Segments(
        1412.83765, 1.5794576e-6, 1.64593172, 0.431384981, -0.00294139609,
        0.0322087631, 0.192653254, 0.00626026094, 0.998620152,
    ),
}  # fmt: skip


def _sanitised(f: Formula, x: Any, low: float, high: float) -> Any:
    return f.clamp(f.where(f.unary("is_nan", x), 0, x), low, high)


@dataclass(frozen=True)
class Exposure(Derived):
    """The factor that makes an HDR image middle grey on average. For other curves it is 1."""

    curve: str

    family: ClassVar[Family] = "arithmetic"

    def formula(self, f: Formula, image: Any) -> Any:
        expect_shape(image, 0, "colour images", [None, 3, None, None])
        if self.curve not in HDR_CURVES:
            return f(Expand(), Tensor.of(1, FLOAT32), f.listed(f.size(image, 0), 1, 1, 1))
        weights = Tensor.of(np.reshape(_LUMINANCE, (3, 1, 1)), FLOAT32)
        light = f.reduce("sum", f.mul(_sanitised(f, image, 0, _LARGEST), weights), [1])
        rows, columns = (
            bin_weights(f, size, f.div(f.add(size, _BLOCK - 1), _BLOCK), overlapping=False)
            for size in (f.size(image, 2), f.size(image, 3))
        )
        blocks = f(MatMul(), rows, f(MatMul(transpose_b=True), light, columns))
        is_lit = f.binary("greater", blocks, _DARKEST)
        logs = f.unary("log", f.where(is_lit, f.div(blocks, _MIDDLE_GREY), 1))
        count = f.binary("max", f.reduce("sum", f.cast(is_lit, FLOAT32), [2, 3]), 1)
        return f.unary("exp", f.sub(0, f.div(f.reduce("sum", logs, [2, 3]), count)))


@dataclass(frozen=True)
class EncodeColour(Derived):
    """Operands: an image and optionally its exposure. It gives values from 0 to about 1."""

    curve: str
    unit_length: bool = False

    family: ClassVar[Family] = "arithmetic"

    def formula(self, f: Formula, image: Any, exposure: Any = None) -> Any:
        expect_shape(image, 0, "images of three channels", [None, 3, None, None])
        if self.curve == "nrm":
            if self.unit_length:
                image = f(NormalizeL2(1e-12, "max"), _sanitised(f, image, -1e18, 1e18), ints([1]))
            return f.add(f.mul(_sanitised(f, image, -1, 1), 0.5), 0.5)
        image = image if exposure is None else f.mul(image, exposure)
        image = _sanitised(f, image, 0, _LARGEST if self.curve in HDR_CURVES else 1)
        return _SEGMENTS[self.curve].encode(f, image) if self.curve in _SEGMENTS else image


@dataclass(frozen=True)
class DecodeColour(Derived):
    """The inverse of `EncodeColour`."""

    curve: str

    family: ClassVar[Family] = "arithmetic"

    def formula(self, f: Formula, image: Any, exposure: Any = None) -> Any:
        image = _sanitised(f, image, 0, _LARGEST if self.curve in HDR_CURVES else 1)
        if self.curve == "nrm":
            return f.sub(f.mul(image, 2), 1)
        image = _SEGMENTS[self.curve].decode(f, image) if self.curve in _SEGMENTS else image
        return image if exposure is None else f.div(image, exposure)


@dataclass(frozen=True)
class PadToMultiple(Derived):
    """Adds zeros below and to the right."""

    multiple: int

    family: ClassVar[Family] = "arithmetic"

    def formula(self, f: Formula, x: Any) -> Any:
        sizes = f.sizes(x, 2)
        rounded = f.mul(f.div(f.add(sizes, self.multiple - 1), self.multiple), self.multiple)
        return f(Pad(), x, f.listed([0] * (x.ndim + 2), f.sub(rounded, sizes)))
