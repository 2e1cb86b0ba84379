"""A layer on the last axis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import differ, format_shape, product
from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.checks import common_type, expect_rank
from opscope.engine.ops.core.formula import Derived, Formula, known
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.linear.matmul import Gemm, MatMul


@dataclass(frozen=True)
class Dense(Derived):
    """Operands: x, weights of (outputs, inputs), and optionally a bias.

    Without `keep_dims`, x is cut into as many rows of inputs as it holds, whatever its shape.
    """

    keep_dims: bool = False

    family: ClassVar[Family] = "matrix"
    kind: ClassVar[str] = Gemm().kind
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights", "bias")

    def formula(self, f: Formula, x: Any, weights: Any, bias: Any = None) -> Any:
        expect_rank(weights, 1, "weights", 2)
        common_type(x, weights, bias)
        (outputs, inputs), count = weights.shape, product(x.shape)
        if bias is not None and differ(found := product(bias.shape), outputs):
            raise GraphError(f"expected {outputs} biases, found {found}", [(2, 0), (1, 0)])
        is_uneven = isinstance(count, int) and isinstance(inputs, int) and count % max(inputs, 1)
        if not x.ndim or is_uneven or (self.keep_dims and differ(x.shape[-1], inputs)):
            raise GraphError(
                f"expected rows of {inputs} for the weights {format_shape(weights.shape)}, "
                f"found {format_shape(x.shape)}",
                [(0, x.ndim - 1 if x.ndim else None), (1, 1)],
            )
        bias = bias if bias is None or bias.ndim == 1 else f.reshape(bias, -1)
        if self.keep_dims and x.ndim != 2:
            return f.total(f(MatMul(transpose_b=True), x, weights), bias)
        if x.ndim != 2 or x.shape[1] != inputs:
            x = f.reshape(x, -1, known(inputs))
        return f(Gemm(transpose_b=True), x, weights, bias)
