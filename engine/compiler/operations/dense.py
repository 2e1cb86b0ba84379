"""A product with a constant matrix, with what was fused into it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.compiler.operations.epilogue import Epilogue
from opscope.engine.compiler.operations.packed import PACKED, Packed
from opscope.engine.graph.dims import Dim, product
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.product import padded_columns
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import expect_shape
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.image_grids import FLOAT32
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.core.values import plain
from opscope.engine.ops.linear.matmul import (
    checked_shape,
    multiply_packed,
    packed_constant,
    product_shape,
)


@dataclass(frozen=True)
class Dense(Op):
    """Operands as a `ConvLayer`'s. `matrix` is (depth, columns), even if it is stored `turned`."""

    matrix: tuple[int, int]
    turned: bool = False
    epilogue: Epilogue = Epilogue()

    family: ClassVar[Family] = "matrix"
    takes_stored: ClassVar[bool] = True
    kind: ClassVar[str] = "matmul"
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights", "bias", "scale", "data", "setting")

    def infer(self, x: Fact, *others: Any) -> Fact:
        return Fact.of(FLOAT32, product_shape(x.shape, self.matrix))

    def replays(self, ctx: Context, *values: Any) -> bool:
        return ctx.is_constant(values[1])

    def multiply_adds(self, x: Fact, *others: Any) -> Dim:
        return product(x.shape) * self.matrix[1]

    def run(self, ctx: Context, x: Any, weights: Any, *others: Any) -> Array:
        out = ctx.empty(checked_shape(x.shape, self.matrix, False))
        if out.size:
            bias, scale, residual, after = (plain(ctx, v) for v in (*others, *[None] * 4)[:4])
            if not isinstance(weights, Packed):
                expect_shape(weights, 1, "the weights", self.matrix[:: -1 if self.turned else 1])
                weights = PackMatrix(self.turned).run(ctx, plain(ctx, weights))
            finish = self.epilogue.finish(scale, bias, after)
            multiply_packed(ctx, plain(ctx, x), weights.buffer, self.matrix, out, finish, residual)
        return out


@dataclass(frozen=True)
class PackMatrix(Op):
    """Pads a matrix's columns with zeros to whole vectors, and cuts it into panels."""

    turned: bool = False

    family: ClassVar[Family] = "matrix"
    kind: ClassVar[str] = "pack"

    def infer(self, weights: Any) -> Fact:
        shape, axis = list(weights.shape), int(not self.turned)
        shape[axis] = padded_columns(shape[axis])
        return Fact(Layout(FLOAT32, tuple(shape), PACKED))

    def run(self, ctx: Context, weights: Array) -> Packed:
        buffer = packed_constant(ctx, weights, self.turned)
        ctx.kernel = "pack weights"
        return Packed(buffer, self.infer(weights).layout, weights, self._padded)

    def _padded(self, weights: Array) -> Array:
        sizes = zip(weights.shape, self.infer(weights).shape, strict=True)
        return np.pad(weights, [(0, padded - size) for size, padded in sizes])
