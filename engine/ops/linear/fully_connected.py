"""Matrix products with a bias or a factor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import differ, format_shape, product
from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.formula import (
    Derived,
    Formula,
)
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.linear.matmul import Gemm, MatMul
from opscope.engine.ops.shape.shaping import Flatten


@dataclass(frozen=True)
class FullyConnected(Derived):
    """Operands: x, weights of (outputs, the elements of an item), and optionally a bias."""

    outputs: int

    family: ClassVar[Family] = "matrix"
    kind: ClassVar[str] = "matmul"
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights", "bias")

    def formula(self, f: Formula, x: Any, weights: Any, bias: Any = None) -> Any:
        if weights.ndim != 2:
            weights = f.reshape(weights, self.outputs, -1)
        if differ(weights.shape[0], self.outputs):
            message = f"expected weights for {self.outputs} outputs, found {weights.shape[0]}"
            raise GraphError(message, [(1, 0)])
        if x.ndim == 3 and x.shape[1] != 1 and x.shape[2] == weights.shape[1]:  # a sequence
            y = f(MatMul(transpose_b=True), x, weights)
            return y if bias is None else f.add(y, bias)
        if differ(count := product(x.shape[1:]), weights.shape[1]):
            raise GraphError(
                f"its weights expect {weights.shape[1]} elements in an item, "
                f"and {format_shape(x.shape)} has {count}",
                [*((0, axis) for axis in range(x.ndim - 1, 0, -1)), (1, 1)],
            )
        return f(Gemm(transpose_b=True), x if x.ndim == 2 else f(Flatten(), x), weights, bias)


@dataclass(frozen=True)
class BatchedGemm(Derived):
    """alpha * a @ b + beta * c, for operands of any rank."""

    matmul: MatMul
    alpha: float
    beta: float

    family: ClassVar[Family] = "matrix"
    kind: ClassVar[str] = "matmul"
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights", "bias")

    def formula(self, f: Formula, a: Any, b: Any, c: Any = None) -> Any:
        y = f(self.matmul, a, b)
        y = y if self.alpha == 1 else f.mul(y, self.alpha)
        return y if c is None else f.add(y, c if self.beta == 1 else f.mul(c, self.beta))
