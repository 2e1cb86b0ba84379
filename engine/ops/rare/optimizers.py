"""One step of gradient descent on several tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.checks import common_type, expect_shape
from opscope.engine.ops.core.context import Context


@dataclass(frozen=True)
class Optimizer(Op):
    """Operands: the rate, the step's number, all tensors, all gradients, then each kind of state.

    Outputs: the new tensors, then each kind of state.
    """

    weight_decay: float

    states: ClassVar[int] = 1

    def infer(self, rate: Fact, step: Fact, *operands: Fact) -> tuple[Fact, ...]:
        dtype, count = common_type(*operands, first=2), len(self._groups(operands))
        for index, operand in enumerate(operands):
            expect_shape(operand, index + 2, "a gradient or state", operands[index % count].shape)
        return tuple(Fact.of(dtype, x.shape) for x in operands[:count]) * (1 + self.states)

    def run(self, ctx: Context, rate: Array, step: Array, *operands: Array) -> tuple[Array, ...]:
        updates = [
            self.update(rate.item(), step.item(), x, self.weight_decay * x + gradient, *states)
            for x, gradient, *states in self._groups(operands)
        ]
        return tuple(x for kind in zip(*updates, strict=True) for x in kind)

    def update(self, rate: float, step: int, x: Array, g: Array, *states: Array) -> Sequence[Array]:
        raise NotImplementedError

    def _groups(self, operands: Sequence[Any]) -> list[Sequence[Any]]:
        count, left = divmod(len(operands), 2 + self.states)
        if left or not count:
            raise GraphError(f"expected {2 + self.states} inputs for each tensor that it updates")
        return [operands[first::count] for first in range(count)]


@dataclass(frozen=True)
class Adagrad(Optimizer):
    rate_decay: float
    epsilon: float

    def update(self, rate: float, step: int, x: Array, g: Array, *states: Array) -> Sequence[Array]:
        squares = states[0] + g * g
        rate /= 1 + step * self.rate_decay
        return x - rate * g / (np.sqrt(squares) + self.epsilon), squares


@dataclass(frozen=True)
class Momentum(Optimizer):
    alpha: float
    beta: float
    nesterov: bool

    def update(self, rate: float, step: int, x: Array, g: Array, *states: Array) -> Sequence[Array]:
        velocity = self.alpha * states[0] + (self.beta if step > 0 else 1) * g
        return x - rate * (g + self.alpha * velocity if self.nesterov else velocity), velocity


@dataclass(frozen=True)
class Adam(Optimizer):
    alpha: float
    beta: float
    epsilon: float
    shrinkage: float

    states: ClassVar[int] = 2

    def update(self, rate: float, step: int, x: Array, g: Array, *states: Array) -> Sequence[Array]:
        mean = self.alpha * states[0] + (1 - self.alpha) * g
        squares = self.beta * states[1] + (1 - self.beta) * g * g
        if step > 0:
            rate *= (1 - self.beta**step) ** 0.5 / (1 - self.alpha**step)
        moved = x - rate * mean / (np.sqrt(squares) + self.epsilon)
        return (1 - self.shrinkage) * moved, mean, squares
