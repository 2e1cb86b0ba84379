"""Random tensors. Every run draws the same numbers, so that a fault can be reproduced."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.checks import checked_shape, expect_rank
from opscope.engine.ops.core.context import Context


@dataclass(frozen=True)
class _Draws(Op):
    """Without a `dtype`, the output has the input's."""

    dtype: np.dtype[Any] | None
    seed: int | None

    widens: ClassVar[bool] = False
    pure: ClassVar[bool] = False

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[0].dtype if self.dtype is None else self.dtype,)


@dataclass(frozen=True)
class Random(_Draws):
    """`offset + scale * z`, with z standard normal or uniform. It has `shape`, or its input's."""

    normal: bool
    offset: float
    scale: float
    shape: tuple[int, ...] = ()

    def infer(self, like: Fact | None = None) -> Fact:
        if min(self.shape, default=0) < 0:
            raise GraphError(f"expected sizes of at least 0, found {list(self.shape)}")
        return Fact.of(self.result_types(like)[0], self.shape if like is None else like.shape)

    def run(self, ctx: Context, like: Array | None = None) -> Array:
        (dtype,), source = self.result_types(like), ctx.random(self.seed)
        draw: Any = source.standard_normal if self.normal else source.random
        values = draw(checked_shape(self, like), dtype if dtype == np.float64 else np.float32)
        values *= self.scale
        values += self.offset
        return values.astype(dtype, copy=False)


@dataclass(frozen=True)
class Bernoulli(_Draws):
    def infer(self, chances: Fact) -> Fact:
        return Fact.of(self.result_types(chances)[0], chances.shape)

    def run(self, ctx: Context, chances: Array) -> Array:
        hits = ctx.random(self.seed).random(chances.shape) < chances.astype(np.float64)
        return hits.astype(*self.result_types(chances))


@dataclass(frozen=True)
class Multinomial(_Draws):
    """Draws `count` classes for each row of unnormalised log-probabilities."""

    count: int

    def infer(self, logits: Fact) -> Fact:
        expect_rank(logits, 0, "log-probabilities", 2)
        return Fact.of(self.dtype, (logits.shape[0], self.count))

    def run(self, ctx: Context, logits: Array) -> Array:
        draws = ctx.random(self.seed).random(checked_shape(self, logits))
        wide = logits.astype(np.float64)
        bounds = np.exp(wide - wide.max(1, keepdims=True)).cumsum(1)
        if np.isnan(bounds).any():
            raise GraphError("a row of its input is no probability distribution", [(0, None)])
        rows = [
            np.searchsorted(row, drawn * row[-1], side="right")
            for row, drawn in zip(bounds, draws, strict=True)
        ]
        return np.array(rows, self.dtype).reshape(draws.shape)
