"""Layer normalisation, fused with the sums that come before it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Apply, Composite, Family
from opscope.engine.ops.core.checks import expect_rank, expect_shape, filled
from opscope.engine.ops.elementwise.binary import Binary
from opscope.engine.ops.elementwise.cast import Cast
from opscope.engine.ops.elementwise.unary import Unary
from opscope.engine.ops.linear.fused import total
from opscope.engine.ops.norm.normalize import LayerNorm, RMSNorm
from opscope.engine.ops.reduction.reduce import Reduce
from opscope.engine.ops.shape.gather import Gather
from opscope.engine.ops.shape.generators import ConstantOfShape
from opscope.engine.ops.shape.shaping import ShapeOf
from opscope.engine.ops.shape.slicing import Slice

_INT32 = np.dtype(np.int32)
_FIRST_AXIS, _SECOND_AXIS, _LAST_AXIS = Tensor.of([0]), Tensor.of([1]), Tensor.of([-1])


def _inverse_rms(apply: Apply, x: Any, axis: int, epsilon: float) -> Any:
    axes = Tensor.of(list(range(axis % x.ndim, x.ndim)))
    mean = apply(Reduce("mean", True), apply(Binary("mul"), x, x), axes)
    root = apply(Unary("sqrt"), total(apply, mean, Tensor.of(epsilon, x.dtype)))
    return apply(Unary("reciprocal"), root)


@dataclass(frozen=True)
class RMSNormAndFactor(Composite):
    """Also gives the factor that each row was multiplied by, which training keeps."""

    norm: RMSNorm

    family: ClassVar[Family] = "normalisation"

    def expand(self, apply: Apply, x: Any, gain: Any) -> Any:
        return apply(self.norm, x, gain), _inverse_rms(apply, x, self.norm.axis, self.norm.epsilon)


@dataclass(frozen=True)
class SkipNorm(Composite):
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

    def expand(self, apply: Apply, x: Any, skip: Any, gain: Any, *others: Any) -> Any:
        shift, bias = filled(others, 2)
        for slot, name, operand in ((2, "gain", gain), (3, "shift", shift), (4, "bias", bias)):
            expect_shape(operand, slot, f"the {name}", x.shape[-1:], {0: (0, x.ndim - 1)})
        summed = total(apply, x, skip, bias)
        if self.centred:
            return *apply(LayerNorm(-1, self.epsilon), summed, gain, shift, outputs=3), summed
        y = apply(RMSNorm(-1, self.epsilon), summed, gain)
        if not self.statistics:
            return y, y, y, summed
        factor = _inverse_rms(apply, summed, -1, self.epsilon)
        return y, apply(Binary("sub"), factor, factor), factor, summed


@dataclass(frozen=True)
class EmbedNorm(Composite):
    """Normalises the sum of each token's embeddings.

    Operands: the tables of words, positions and segments, the gain, the shift, then the tokens,
    their segments, a mask and their positions. It gives the result, each item's count of ones in
    the mask, and the sum.
    """

    epsilon: float

    family: ClassVar[Family] = "normalisation"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return facts[0].dtype, _INT32, facts[0].dtype

    def expand(self, apply: Apply, *operands: Any) -> Any:
        words, places, kinds, gain, shift, tokens, segments, mask, positions = filled(operands, 9)
        expect_rank(tokens, 5, "tokens", 2)
        expect_shape(mask, 7, "the mask", tokens.shape)
        if (kinds is None) != (segments is None):
            raise GraphError("the segments and their embeddings must be given together")
        if positions is None:
            placed = apply(Slice(), places, _FIRST_AXIS, apply(ShapeOf(1, 2), tokens))
        else:
            placed = apply(Gather(0), places, positions)
        segment = None if kinds is None else apply(Gather(0), kinds, segments)
        summed = total(apply, apply(Gather(0), words, tokens), placed, segment)
        if mask is None:
            counts = apply(ConstantOfShape(), apply(ShapeOf(0, 1), tokens), Tensor.of(0, _INT32))
        else:
            counts = apply(Reduce("sum", False), apply(Cast(_INT32), mask), _SECOND_AXIS)
        return apply(LayerNorm(-1, self.epsilon), summed, gain, shift), counts, summed
