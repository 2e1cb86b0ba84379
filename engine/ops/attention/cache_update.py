"""Writes new steps into a cache of fixed length, as generative models do with keys and values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import at_most
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import axis_index, checked_shape, common_type, expect_shape
from opscope.engine.ops.core.context import Context


@dataclass(frozen=True)
class CacheUpdate(Op):
    """Each item's steps go along `axis` from its own start, wrapping round if `circular`."""

    axis: int
    circular: bool

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False

    def infer(self, cache: Fact, update: Fact, starts: Fact | None = None) -> Fact:
        dtype, axis = common_type(cache, update), axis_index(self.axis, cache.ndim)
        if axis == 0:
            raise GraphError("its axis must not be that of the batch")
        wanted = [None if k == axis else size for k, size in enumerate(cache.shape)]
        expect_shape(update, 1, "the update", wanted, {k: (0, k) for k in range(cache.ndim)})
        expect_shape(starts, 2, "the write indices", wanted[:1], {0: (0, 0)})
        room, steps = cache.shape[axis], update.shape[axis]
        if at_most(room + 1, steps):
            raise GraphError(f"{steps} steps do not fit a cache of {room}", [(0, axis), (1, axis)])
        return Fact.of(dtype, cache.shape)

    def run(self, ctx: Context, cache: Array, update: Array, starts: Array | None = None) -> Array:
        out = ctx.empty(checked_shape(self, cache, update, starts), cache.dtype)
        out[...] = cache
        room, steps = cache.shape[self.axis], update.shape[self.axis]
        where = np.arange(steps) + (0 if starts is None else starts[:, None])
        if self.circular:
            where %= room
        for step in where[(where < 0) | (where >= room)][:1]:
            raise GraphError(f"step {step} is outside a cache of {room}", [(2, None)])
        items = np.arange(len(out))[:, None]
        np.moveaxis(out, self.axis, 1)[items, where] = np.moveaxis(update, self.axis, 1)
        return out
