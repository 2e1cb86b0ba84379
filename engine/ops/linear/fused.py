"""Chains of operations that an optimiser has written as one node."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.formula import Derived, Formula
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.linear.matmul import MatMul


@dataclass(frozen=True)
class Activated(Derived):
    """`core` on the first `arity` operands, plus any others, through `activation`."""

    core: Op
    arity: int
    activation: Op

    family: ClassVar[Family] = "matrix"

    @property
    def wrapped(self) -> Op:
        return self.core

    def role(self, slot: int) -> Role:
        return super().role(slot) if slot < self.arity else "data"

    def formula(self, f: Formula, *operands: Any) -> Any:
        y = f(self.core, *operands[: self.arity])
        return f(self.activation, f.total(y, *operands[self.arity :]))


@dataclass(frozen=True)
class ArrangedMatMul(Derived):
    """`alpha` * a @ b. For each factor: whether its last two axes are swapped, and whether, before
    that, its first axis moves to be the second last.
    """

    alpha: float
    swapped: tuple[bool, bool]
    rows_first: tuple[bool, bool]

    family: ClassVar[Family] = "matrix"
    kind: ClassVar[str] = "matmul"
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights")

    def formula(self, f: Formula, *factors: Any) -> Any:
        a, b = (self._arranged(f, x, slot) for slot, x in enumerate(factors))
        y = f(MatMul(), a, b)
        return y if self.alpha == 1 else f.mul(y, self.alpha)

    def _arranged(self, f: Formula, x: Any, slot: int) -> Any:
        order = list(range(x.ndim))
        if self.rows_first[slot]:
            if x.ndim < 3:
                raise GraphError("a factor with moved batch axes needs three axes", [(slot, None)])
            order = [*order[1:-1], 0, order[-1]]
        if self.swapped[slot]:
            order[-2:] = order[-2:][::-1]
        return x if order == sorted(order) else f.transpose(x, *order)


@dataclass(frozen=True)
class ChannelsLast(Derived):
    """`inner`, for a first operand and a result whose channels are their last axis."""

    inner: Op

    family: ClassVar[Family] = "matrix"
    widens: ClassVar[bool] = False

    @property
    def wrapped(self) -> Op:
        return self.inner

    def formula(self, f: Formula, x: Any, *others: Any) -> Any:
        order = (0, x.ndim - 1, *range(1, x.ndim - 1))
        y = f(self.inner, f.transpose(x, *order), *others)
        return f.transpose(y, *np.argsort(order).tolist())
