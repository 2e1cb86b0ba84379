"""Products in which each row picks its own weights, as in a mixture of experts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, product
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import common_type, expect_rank, expect_shape
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.linear.matmul import matmul


@dataclass(frozen=True)
class GroupedMatMul(Op):
    """Operands: rows (M, K), weights (G, K, N), each row's choices (M, S) and a bias (G, N)."""

    transposed: bool = False

    family: ClassVar[Family] = "matrix"

    def infer(self, x: Any, weights: Any, choices: Any, bias: Any = None) -> Fact:
        expect_rank(x, 0, "an input", 2)
        rows, depth = x.shape
        expected = (None, None, depth) if self.transposed else (None, depth, None)
        expect_shape(weights, 1, "the weights", expected)
        width = weights.shape[1 if self.transposed else 2]
        expect_shape(choices, 2, "the group indices", (rows, None), {0: (0, 0)})
        expect_shape(bias, 3, "the bias", (weights.shape[0], width))
        return Fact.of(common_type(x, weights, None, bias), (rows, choices.shape[1], width))

    def multiply_adds(self, x: Fact, *others: Any) -> Dim:
        return product(self.infer(x, *others).shape) * x.shape[1]

    def run(
        self, ctx: Context, x: Array, weights: Array, choices: Array, bias: Any = None
    ) -> Array:
        shape: Any = self.infer(x, weights, choices, bias).shape
        y = ctx.empty(shape, x.dtype)
        for group in np.unique(choices).tolist():
            if not 0 <= group < len(weights):
                raise GraphError(f"there is no group {group} among {len(weights)}", [(2, None)])
            chosen = np.nonzero(choices == group)
            product = matmul(ctx, x[chosen[0]], self._matrix(ctx, weights, group))
            y[chosen] = product if bias is None else product + bias[group]
        return y

    def _matrix(self, ctx: Context, weights: Array, group: int) -> Array:
        matrix = weights[group].T if self.transposed else weights[group]
        return ctx.derived(weights, (self, group), matrix.copy)
