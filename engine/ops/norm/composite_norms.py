"""Normalisations."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from opscope.engine.graph.dims import product
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.checks import axis_index
from opscope.engine.ops.core.formula import (
    FLOAT32,
    Derived,
    Formula,
    ints,
    known,
    values_of,
)
from opscope.engine.ops.norm.normalize import LRN, BatchNorm, MeanVarianceNorm
from opscope.engine.ops.reduction.reduce import Reduce


@dataclass(frozen=True)
class NormalizeL2(Derived):
    """Operands: x and the axes. `combine` (add or max) joins the sum of squares with epsilon."""

    epsilon: float
    combine: str = "add"

    family: ClassVar[Family] = "normalisation"

    def formula(self, f: Formula, x: Any, axes: Any) -> Any:
        if 0 in axes.shape:  # each element is divided by itself
            return f.cast(f.binary("not_equal", x, 0), x.dtype)
        squares = f(Reduce("sum", noop_if_empty=True), f.mul(x, x), axes)
        return f.div(x, f.unary("sqrt", f.binary(self.combine, squares, self.epsilon)))


@dataclass(frozen=True)
class ScaledNormalize(Derived):
    """Operands: x and a scale for each channel. The norm spans the channels, or a whole item."""

    epsilon: float
    across_spatial: bool = False

    family: ClassVar[Family] = "normalisation"

    def formula(self, f: Formula, x: Any, scale: Any = None) -> Any:
        axes = range(1, x.ndim) if self.across_spatial else [1]
        y = f(NormalizeL2(self.epsilon), x, ints(axes))
        return y if scale is None else f.mul(y, f.per_channel(scale, x))


@dataclass(frozen=True)
class TrailingNorm(Derived):
    """Normalises the axes from `first` on."""

    norm: MeanVarianceNorm
    first: int

    family: ClassVar[Family] = "normalisation"

    def formula(self, f: Formula, x: Any) -> Any:
        return f(self.norm, x, ints(range(min(self.first, x.ndim - 1), x.ndim)))


@dataclass(frozen=True)
class Standardize(Derived):
    """Operands: x, then the variance and the mean of each channel."""

    epsilon: float

    family: ClassVar[Family] = "normalisation"
    kind: ClassVar[str] = "batchnorm"

    def formula(self, f: Formula, x: Any, variance: Any, mean: Any) -> Any:
        count = known(product(variance.shape))
        scale, bias = (Tensor.of(np.full(count, value, FLOAT32)) for value in (1, 0))
        return f(BatchNorm(self.epsilon), x, scale, bias, mean, variance)


@dataclass(frozen=True)
class LocalResponse(Derived):
    """Operands: x and the axes. A window of even size loses an element but keeps its divisor."""

    lrn: LRN

    family: ClassVar[Family] = "normalisation"
    kind: ClassVar[str] = "lrn"

    def formula(self, f: Formula, x: Any, axes: Any) -> Any:
        lrn, along = self.lrn, tuple(axis_index(axis, x.ndim) for axis in values_of(axes))
        size = (lrn.size - 1) | 1
        alpha = lrn.alpha * (size / lrn.size) ** len(along)
        return f(replace(lrn, size=size, alpha=alpha, axes=along), x)
