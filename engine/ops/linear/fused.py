"""Chains of operations that an optimiser has written as one node."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Apply, Composite, Family, Op
from opscope.engine.ops.elementwise.binary import Binary
from opscope.engine.ops.linear.matmul import MatMul
from opscope.engine.ops.shape.shaping import Transpose


def total(apply: Apply, first: Any, *others: Any) -> Any:
    """The sum of those that are given."""
    for other in others:
        first = first if other is None else apply(Binary("add"), first, other)
    return first


@dataclass(frozen=True)
class Activated(Composite):
    """`core` on the first `arity` operands, plus any others, through `activation`."""

    core: Op
    arity: int
    activation: Op

    family: ClassVar[Family] = "matrix"

    def expand(self, apply: Apply, *operands: Any) -> Any:
        y = apply(self.core, *operands[: self.arity])
        return apply(self.activation, total(apply, y, *operands[self.arity :]))


@dataclass(frozen=True)
class ArrangedMatMul(Composite):
    """`alpha` * a @ b. For each factor: whether its last two axes are swapped, and whether, before
    that, its first axis moves to be the second last.
    """

    alpha: float
    swapped: tuple[bool, bool]
    rows_first: tuple[bool, bool]

    family: ClassVar[Family] = "matrix"

    def expand(self, apply: Apply, *factors: Any) -> Any:
        a, b = (self._arranged(apply, x, slot) for slot, x in enumerate(factors))
        y = apply(MatMul(), a, b)
        return y if self.alpha == 1 else apply(Binary("mul"), y, Tensor.of(self.alpha, y.dtype))

    def _arranged(self, apply: Apply, x: Any, slot: int) -> Any:
        order = list(range(x.ndim))
        if self.rows_first[slot]:
            if x.ndim < 3:
                raise GraphError("a factor with moved batch axes needs three axes", [(slot, None)])
            order = [*order[1:-1], 0, order[-1]]
        if self.swapped[slot]:
            order[-2:] = order[-2:][::-1]
        return x if order == sorted(order) else apply(Transpose(tuple(order)), x)


@dataclass(frozen=True)
class ChannelsLast(Composite):
    """`inner`, for a first operand and a result whose channels are their last axis."""

    inner: Op

    family: ClassVar[Family] = "matrix"
    widens: ClassVar[bool] = False

    @property
    def codings(self) -> tuple[Any, ...]:
        return getattr(self.inner, "codings", ())

    def expand(self, apply: Apply, x: Any, *others: Any) -> Any:
        order = (0, x.ndim - 1, *range(1, x.ndim - 1))
        y = apply(self.inner, apply(Transpose(order), x), *others)
        return apply(Transpose(tuple(np.argsort(order).tolist())), y)
