"""Layers that resample images."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple

from opscope.engine.errors import GraphError
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.formula import (
    FLOAT32,
    Derived,
    Formula,
)
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.scatter import ScatterElements
from opscope.engine.ops.vision.resize import Resize


@dataclass(frozen=True)
class Interpolate(Derived):
    """Operands: x, scales, sizes and axes. One of the middle two is given, for those axes."""

    resize: Resize
    before: tuple[int, ...]
    after: tuple[int, ...]

    family: ClassVar[Family] = "shape"
    kind: ClassVar[str] = "resize"
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def formula(self, f: Formula, x: Any, scales: Any, sizes: Any, axes: Any = None) -> Any:
        if any(self.before + self.after):
            zeros = (0,) * x.ndim
            x = f(
                Pad(), x, f.listed((self.before + zeros)[: x.ndim], (self.after + zeros)[: x.ndim])
            )
        given = f.cast(sizes) if scales is None else f.cast(scales, FLOAT32)
        if axes is not None:
            others = f.sizes(x) if scales is None else Tensor.of([1] * x.ndim, FLOAT32)
            given = f(ScatterElements(), others, f.cast(axes), given)
        return f(self.resize, x, None, *((None, given) if scales is None else (given, None)))


class Zoom(NamedTuple):
    """A size is divided by `shrink`, rounding up, then multiplied by `factor`, rounding down."""

    factor: Fraction
    shrink: int

    @classmethod
    def of(cls, factor: float, zoom: float, shrink: float) -> Zoom:
        """A setting of 0 is one that is not given."""
        if not all(0 <= value < 2**31 for value in (factor, zoom, shrink)):
            raise GraphError("expected factors above 0")
        whole = max(int(shrink), 1)
        exact = (factor or 1) * (zoom or 1) * whole / (shrink or 1)
        return cls(Fraction(exact).limit_denominator(4096), whole)  # 7.8923077 means 513 / 65

    def size(self, old: int) -> int:
        return math.floor(-(-old // self.shrink) * self.factor)


@dataclass(frozen=True)
class ResizeImages(Derived):
    """Resizes to `target`, or else to the second operand's size or contents, or else by `zoom`."""

    resize: Resize
    target: tuple[int, ...]
    zoom: Zoom
    before: int = 0
    after: int = 0

    family: ClassVar[Family] = "shape"
    kind: ClassVar[str] = "resize"

    def formula(self, f: Formula, x: Any, like: Any = None) -> Any:
        if self.before or self.after:
            count = x.ndim - 2
            x = f(Pad(), x, f.listed(0, 0, [self.before] * count, 0, 0, [self.after] * count))
        if self.target and all(self.target):
            sizes = self.target
        elif like is not None:
            sizes = f.sizes(like, 2) if like.ndim > 1 else f.cut(f.cast(like), 0, 2 - x.ndim)
        else:
            factor, shrink = self.zoom
            shrunk = f.div(f.add(f.sizes(x, 2), shrink - 1), shrink)
            sizes = f.div(f.mul(shrunk, factor.numerator), factor.denominator)
        return f(self.resize, x, None, None, f.listed(f.sizes(x, 0, 2), sizes))
