"""Scaled dot-product attention that reads and writes its heads where they lie."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.graph.dims import Dim, product
from opscope.engine.graph.fact import SMALL, Fact
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.finish import Finish
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import broadcast
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.image_grids import FLOAT32
from opscope.engine.ops.elementwise.binary import Binary
from opscope.engine.ops.linear.matmul import (
    checked_shape,
    multiply_packed,
    pack_matrices,
    product_shape,
)
from opscope.engine.ops.norm.softmax import launch_softmax


@dataclass(frozen=True)
class FusedAttention(Op):
    """softmax(queries @ keys * scale + mask) @ values.

    Each of the three is transposed by its order first, and the result by `output_order`, whose last
    axis stays in place.
    """

    scale: float
    query_order: tuple[int, ...]
    key_order: tuple[int, ...]
    value_order: tuple[int, ...]
    output_order: tuple[int, ...]

    family: ClassVar[Family] = "attention"
    kind: ClassVar[str] = "attention"

    def shapes(self, queries: Any, keys: Any, values: Any) -> list[Any]:
        orders = self.query_order, self.key_order, self.value_order
        pairs = zip((queries, keys, values), orders, strict=True)
        return [tuple(shape[axis] for axis in order) for shape, order in pairs]

    def infer(self, queries: Fact, keys: Fact, values: Fact, mask: Fact | None = None) -> Fact:
        q, k, v = self.shapes(queries.shape, keys.shape, values.shape)
        scores = broadcast(product_shape(q, k), () if mask is None else mask.shape)
        shape = product_shape(scores, v)
        return Fact.of(FLOAT32, [shape[axis] for axis in self.output_order])

    def replays(self, ctx: Context, *values: Any) -> bool:
        orders = self.query_order, self.key_order, self.value_order
        queries, keys, _ = self.shapes(*(value.shape for value in values[:3]))
        # Then the products read the heads where they lie, and the rest is large enough for kernels.
        in_place = orders[0][-1] == max(orders[0]) and all(max(o) in o[-2:] for o in orders)
        return in_place and queries[-2] * keys[-1] > SMALL

    def multiply_adds(
        self, queries: Fact, keys: Fact, values: Fact, mask: Fact | None = None
    ) -> Dim:
        q, k, v = self.shapes(queries.shape, keys.shape, values.shape)
        results = self.infer(queries, keys, values, mask).shape
        return product(product_shape(q, k)) * q[-1] + product(results) * v[-2]

    def run(
        self, ctx: Context, queries: Array, keys: Array, values: Array, mask: Array | None = None
    ) -> Array:
        q, k = queries.transpose(self.query_order), keys.transpose(self.key_order)
        v = values.transpose(self.value_order)
        scores_shape = checked_shape(q.shape, k.shape, False)
        masked = scores_shape if mask is None else np.broadcast_shapes(scores_shape, mask.shape)
        shape = checked_shape(masked, v.shape, False)
        out = ctx.empty([shape[axis] for axis in self.output_order])
        if not (q.size and k.size and out.size):
            out[...] = 0
            return out
        scores: Any = ctx.empty(scores_shape)
        scale = readable(np.full(k.shape[-1], self.scale, FLOAT32))
        finish = Finish(scale)
        if mask is not None and masked == scores_shape and _is_one_row(mask, k.shape[-1]):
            finish, mask = Finish(scale, readable(mask)), None
        multiply_packed(ctx, q, pack_matrices(ctx, k), k.shape, scores, finish)
        if mask is not None:
            scores = Binary("add").run(ctx, scores, mask)
        launch_softmax(ctx, scores, scores, scores.shape[-1])  # in place, to stay in the cache
        packed = pack_matrices(ctx, v)
        multiply_packed(ctx, scores, packed, v.shape, out, Finish(), None, self.output_order)
        ctx.kernel = "fused attention"
        return out


def _is_one_row(mask: Array, keys: int) -> bool:
    """Such a mask is the product's bias. A replay must find its new values in the same place."""
    in_place = mask.flags.c_contiguous and mask.flags.aligned and mask.dtype == FLOAT32
    return in_place and mask.shape[-1:] == (keys,) and mask.size == keys
