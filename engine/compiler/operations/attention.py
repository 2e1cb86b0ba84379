"""Scaled dot-product attention that reads and writes its heads where they lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from opscope.engine.graph.dims import Dim, product
from opscope.engine.graph.fact import SMALL, Fact
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.direct_attention import attend
from opscope.engine.kernels.finish import NOTHING, Finish
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import broadcast
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.image_grids import FLOAT32
from opscope.engine.ops.elementwise.binary import Binary
from opscope.engine.ops.linear.matmul import (
    Sizes,
    checked_shape,
    multiply_packed,
    pack_matrices,
    product_shape,
)
from opscope.engine.ops.norm.softmax import launch_softmax

_FEW_QUERIES, _LITTLE_WORK = 2, 1 << 15


@dataclass(frozen=True)
class FusedAttention(Op):
    """softmax(queries @ keys * scale + mask) @ values.

    Each of the three is transposed by its order first, and the result by `output_order`, whose last
    axis stays in place. Each head of the keys and values serves `repeats` heads of the queries.
    """

    scale: float
    query_order: tuple[int, ...]
    key_order: tuple[int, ...]
    value_order: tuple[int, ...]
    output_order: tuple[int, ...]
    repeats: int = 1

    family: ClassVar[Family] = "attention"
    kind: ClassVar[str] = "attention"

    def shapes(self, queries: Any, keys: Any, values: Any) -> list[Any]:
        orders = self.query_order, self.key_order, self.value_order
        pairs = zip((queries, keys, values), orders, strict=True)
        q, k, v = (tuple(shape[axis] for axis in order) for shape, order in pairs)
        if self.repeats > 1:
            k, v = ((x[0], x[1] * self.repeats, *x[2:]) for x in (k, v))
        return [q, k, v]

    def infer(self, queries: Fact, keys: Fact, values: Fact, mask: Fact | None = None) -> Fact:
        q, k, v = self.shapes(queries.shape, keys.shape, values.shape)
        scores = broadcast(product_shape(q, k), () if mask is None else mask.shape)
        shape = product_shape(scores, v)
        return Fact.of(FLOAT32, [shape[axis] for axis in self.output_order])

    def replays(self, ctx: Context, *values: Any) -> bool:
        if _direct_plan(self, *(None if x is None else x.shape for x in values)):
            return True
        orders = self.query_order, self.key_order, self.value_order
        queries, keys, _ = self.shapes(*(value.shape for value in values[:3]))
        # Then the products read the heads where they lie, and the rest is large enough for kernels.
        in_place = orders[0][-1] == max(orders[0]) and all(max(o) in o[-2:] for o in orders)
        return in_place and self.repeats == 1 and queries[-2] * keys[-1] > SMALL

    def multiply_adds(
        self, queries: Fact, keys: Fact, values: Fact, mask: Fact | None = None
    ) -> Dim:
        q, k, v = self.shapes(queries.shape, keys.shape, values.shape)
        results = self.infer(queries, keys, values, mask).shape
        return product(product_shape(q, k)) * q[-1] + product(results) * v[-2]

    def run(
        self, ctx: Context, queries: Array, keys: Array, values: Array, mask: Array | None = None
    ) -> Array:
        masked: Any = None if mask is None else mask.shape
        if found := _direct_plan(self, queries.shape, keys.shape, values.shape, masked):
            out, scores = ctx.empty(found.shape), ctx.empty((found.scores,))
            added = NOTHING if mask is None else readable(mask)
            arrays = readable(queries), readable(keys), readable(values), added, out.reshape(-1)
            arguments = *arrays, scores, found.plan, float(self.scale)
            ctx.launch(Launch(attend, found.work, arguments))
            ctx.kernel = "direct attention"
            return out
        if self.repeats > 1:
            keys, values = (np.repeat(x, self.repeats, 1) for x in (keys, values))
        q, k = queries.transpose(self.query_order), keys.transpose(self.key_order)
        v = values.transpose(self.value_order)
        scores_shape = checked_shape(q.shape, k.shape, False)
        masked = scores_shape if mask is None else np.broadcast_shapes(scores_shape, mask.shape)
        shape = checked_shape(masked, v.shape, False)
        out = ctx.empty([shape[axis] for axis in self.output_order])
        if not (q.size and k.size and out.size):
            out[...] = 0
            return out
        scores = ctx.empty(scores_shape)
        scale = readable(np.full(k.shape[-1], self.scale, FLOAT32))
        finish = Finish(scale)
        if mask is not None and masked == scores_shape and _is_one_row(mask, k.shape[-1]):
            finish, mask = Finish(scale, readable(mask)), None
        multiply_packed(ctx, q, pack_matrices(ctx, k), k.shape, scores, finish)
        if mask is not None:
            scores = np.asarray(Binary("add").run(ctx, scores, mask))
        launch_softmax(ctx, scores, scores, scores.shape[-1])  # in place, to stay in the cache
        packed = pack_matrices(ctx, v)
        multiply_packed(ctx, scores, packed, v.shape, out, Finish(), None, self.output_order)
        ctx.kernel = "fused attention"
        return out


class _Direct(NamedTuple):
    shape: Sizes
    scores: int
    work: int
    plan: Array


@lru_cache(maxsize=64)
def _direct_plan(
    op: FusedAttention, queries: Sizes, keys: Sizes, values: Sizes, mask: Sizes | None = None
) -> _Direct | None:
    """None where packing pays, or the heads do not lie as the direct kernel reads them."""
    if not len(queries) == len(keys) == len(values) == 4 or 0 in (*queries, *keys, *values):
        return None
    by_position = (*op.key_order[:2], op.key_order[3], op.key_order[2])
    if op.query_order[3] != 3 or by_position[3] != 3 or op.value_order[3] != 3:
        return None
    q, k, v = op.shapes(queries, keys, values)
    if not q[:2] == k[:2] == v[:2] or q[3] != k[2] or k[3] != v[2]:
        return None
    scores, work = (*q[:3], k[3]), math.prod((*q[:3], k[3], q[3] + v[3]))
    spread = (*[1] * 4, *(mask or (k[3],)))[-4:]
    if mask is not None and (not 0 < len(mask) <= 4 or spread[3] != k[3]):
        return None
    if any(size not in (1, full) for size, full in zip(spread, scores, strict=True)):
        return None
    if q[2] > _FEW_QUERIES and work > _LITTLE_WORK:
        return None
    shape = tuple((*q[:3], v[3])[axis] for axis in op.output_order)

    def steps(sizes: Sizes, order: Sequence[int]) -> list[int]:
        return [math.prod(sizes[axis + 1 :]) * (sizes[axis] > 1) for axis in order[:3]] + [0] * 4

    plan = [
        [*scores, q[3], v[3], op.repeats],
        steps(queries, op.query_order),
        steps(keys, by_position),
        steps(values, op.value_order),
        steps(spread, range(4)),
        steps(shape, [op.output_order.index(axis) for axis in range(4)]),
    ]
    return _Direct(shape, q[0] * q[1] * k[3], work, np.array(plan, np.int64))


def _is_one_row(mask: Array, keys: int) -> bool:
    """Such a mask is the product's bias. A replay must find its new values in the same place."""
    in_place = mask.flags.c_contiguous and mask.flags.aligned and mask.dtype == FLOAT32
    return in_place and mask.shape[-1:] == (keys,) and mask.size == keys
