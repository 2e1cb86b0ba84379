"""Layer normalisation, fused with the sums that come before it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import expect_rank, expect_shape, filled
from opscope.engine.ops.core.formula import FLOAT32, Derived, Formula
from opscope.engine.ops.norm.normalize import LayerNorm, RMSNorm
from opscope.engine.ops.shape.generators import ConstantOfShape
from opscope.engine.ops.shape.slicing import Slice

_INT32 = np.dtype(np.int32)


def _inverse_rms(f: Formula, x: Any, axis: int, epsilon: float) -> Any:
    x = f.cast(x, FLOAT32)
    mean = f.reduce("mean", f.mul(x, x), range(axis % x.ndim, x.ndim))
    root = f.unary("sqrt", f.total(mean, epsilon))
    return f.unary("reciprocal", root)


@dataclass(frozen=True)
class RMSNormAndFactor(Derived):
    """Also gives the factor that each row was multiplied by, which training keeps."""

    norm: RMSNorm

    family: ClassVar[Family] = "normalisation"

    @property
    def wrapped(self) -> Op:
        return self.norm

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return facts[1].dtype, FLOAT32

    def formula(self, f: Formula, x: Any, gain: Any) -> Any:
        return f(self.norm, x, gain), _inverse_rms(f, x, self.norm.axis, self.norm.epsilon)


@dataclass(frozen=True)
class SkipNorm(Derived):
    """Normalises x + skip + bias. Operands: x, skip, gain, and optionally a shift and that bias.

    It gives the result, each row's mean and inverse deviation, and the sum. Unless `centred`, the
    mean is taken to be 0, and is given only with `statistics`.
    """

    epsilon: float
    centred: bool = True
    statistics: bool = False

    family: ClassVar[Family] = "normalisation"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return facts[0].dtype, np.float32, np.float32, facts[0].dtype

    def formula(self, f: Formula, x: Any, skip: Any, gain: Any, *others: Any) -> Any:
        shift, bias = filled(others, 2)
        for slot, name, operand in ((2, "gain", gain), (3, "shift", shift), (4, "bias", bias)):
            expect_shape(operand, slot, f"the {name}", x.shape[-1:], {0: (0, x.ndim - 1)})
        summed = f.total(x, skip, bias)
        if self.centred:
            return *f(LayerNorm(-1, self.epsilon), summed, gain, shift, outputs=3), summed
        y = f(RMSNorm(-1, self.epsilon), summed, gain)
        if not self.statistics:
            return y, y, y, summed
        factor = _inverse_rms(f, summed, -1, self.epsilon)
        return y, f.sub(factor, factor), factor, summed


@dataclass(frozen=True)
class EmbedNorm(Derived):
    """Normalises the sum of each token's embeddings.

    Operands: the tables of words, positions and segments, the gain, the shift, then the tokens,
    their segments, a mask and their positions. It gives the result, each item's count of ones in
    the mask, and the sum.
    """

    epsilon: float

    family: ClassVar[Family] = "normalisation"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return facts[0].dtype, _INT32, facts[0].dtype

    def formula(self, f: Formula, *operands: Any) -> Any:
        words, places, kinds, gain, shift, tokens, segments, mask, positions = filled(operands, 9)
        expect_rank(tokens, 5, "tokens", 2)
        expect_shape(mask, 7, "the mask", tokens.shape)
        if (kinds is None) != (segments is None):
            raise GraphError("the segments and their embeddings must be given together")
        if positions is None:
            placed = f(Slice(), places, f.listed(0), f.size(tokens, 1))
        else:
            placed = f.take(places, positions)
        segment = None if kinds is None else f.take(kinds, segments)
        summed = f.total(f.take(words, tokens), placed, segment)
        if mask is None:
            counts = f(ConstantOfShape(), f.size(tokens, 0), Tensor.of(0, _INT32))
        else:
            counts = f.reduce("sum", f.cast(mask, _INT32), [1], keep=False)
        return f(LayerNorm(-1, self.epsilon), summed, gain, shift), counts, summed
