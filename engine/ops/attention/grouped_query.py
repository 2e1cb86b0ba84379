"""A decoder's attention, whose cache may be longer than what each item has written to it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, maximum
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.attention import heads
from opscope.engine.ops.attention.rotary import RotaryEmbedding
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import (
    checked_shape,
    common_type,
    expect_rank,
    expect_shape,
    single,
)
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_plain
from opscope.engine.ops.norm.normalize import RMSNorm


class _Operands(NamedTuple):
    query: Any  # holds the key and the value too, if they are left out
    key: Any
    value: Any
    past_key: Any
    past_value: Any
    last_positions: Any  # of each item, after this step
    total: Any  # the longest item's length after this step
    cos: Any = None
    sin: Any = None
    positions: Any = None
    score_bias: Any = None
    sinks: Any = None  # for each head, a score that takes its share and attends to nothing
    query_norm: Any = None
    key_norm: Any = None


@dataclass(frozen=True)
class GroupedQueryAttention(Op):
    """It takes `_Operands`, and gives the result, both caches, and the scores or the weights.

    A query sees the last `window` keys, or all if that is negative. `smooth` is a sink of 0.
    """

    query_heads: int
    key_heads: int
    scale: float | None = None
    softcap: float = 0.0
    causal: bool = True
    window: int = -1
    smooth: bool = False
    rotary: bool = False
    interleaved: bool = False
    epsilons: tuple[float, float] = (1e-6, 1e-6)
    shows_weights: bool = False

    family: ClassVar[Family] = "attention"
    kind: ClassVar[str] = "attention"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[0].dtype,) * 4

    def _heads(self, given: _Operands) -> tuple[heads.Heads, heads.Heads]:
        expect_rank(given.query, 0, "a query", 3)
        if (given.key is None) != (given.value is None):
            raise GraphError("the key and the value must be given together")
        if given.key is None:
            number = self.query_heads + 2 * self.key_heads
            packed = heads.heads_of(given.query, 0, "a query", number)
            q, k = packed._replace(number=self.query_heads), packed._replace(number=self.key_heads)
        else:
            q = heads.heads_of(given.query, 0, "a query", self.query_heads)
            k = heads.heads_of(given.key, 1, "a key", self.key_heads)
            expect_shape(given.value, 2, "the value", given.key.shape)
        heads.check_heads(q, k, k)
        return q, k

    def infer(self, *operands: Any) -> tuple[Fact, ...]:
        given = _Operands(*operands)
        dtype, (q, k) = common_type(*given[:5]), self._heads(given)
        room = heads.cached_length(k, k, given.past_key, given.past_value, 3)
        if self.rotary and (given.cos is None or given.sin is None):
            raise GraphError("a rotary embedding needs the tables of cosines and sines")
        heads.check_bias(given.score_bias, 10, "the attention bias", (*q[:3], None))
        expect_shape(given.sinks, 11, "the sinks", [self.query_heads])
        total = single(given.total.sizes(), "the total length", 6)
        cache = Fact.of(dtype, k._replace(length=maximum(room, total)))
        return Fact.of(dtype, q.merged), cache, cache, Fact.of(dtype, (*q[:3], total))

    def multiply_adds(self, *facts: Any) -> Dim:
        return heads.multiply_adds(*self.infer(*facts)[1:])

    def run(self, ctx: Context, *operands: Any) -> tuple[Array, ...]:
        batch, queries, _ = checked_shape(self, *operands)
        given = _Operands(*operands)
        total, lengths = given.total.item(), given.last_positions.reshape(-1).astype(np.int64) + 1
        q, k, v = self._split(given)
        # A prompt starts at 0 and is padded on the right; later tokens end at each item's length.
        starts = np.zeros_like(lengths) if queries == total else lengths - k.shape[2]
        if len(lengths) != batch or ((starts < 0) | (lengths < 1) | (lengths > total)).any():
            raise GraphError(
                f"expected {batch} last positions that hold the new tokens and are below {total}",
                [(5, None), (6, None)],
            )
        q, k = self._placed(ctx, given, q, k, starts)
        keys = _written(ctx, given.past_key, k, starts, total)
        values = _written(ctx, given.past_value, v, starts, total)
        scores = heads.scaled_scores(ctx, q, keys[:, :, :total], self.scale)
        scores = heads.soft_capped(scores, self.softcap)
        if given.score_bias is not None:
            scores += given.score_bias[..., :total]
        behind = max(self.window - 1, 0) if self.window >= 0 else -1
        positions = np.minimum(starts[:, None] + np.arange(queries), lengths[:, None] - 1)
        seen = heads.band(positions, total, behind, 0 if self.causal else -1)
        seen = seen & (np.arange(total) < lengths.reshape(-1, 1, 1, 1))
        weights = self._weights(ctx, np.where(seen, scores, -np.inf), given.sinks)
        y = heads.merge_heads(heads.grouped_product(ctx, weights, values[:, :, :total]))
        ctx.kernel = "attention"
        return y, keys, values, weights if self.shows_weights else np.where(seen, scores, 0)

    def _split(self, given: _Operands) -> list[Array]:
        if given.key is None:
            packed = heads.split_heads(given.query, self.query_heads + 2 * self.key_heads)
            return np.split(packed, [self.query_heads, self.query_heads + self.key_heads], axis=1)
        numbers = self.query_heads, self.key_heads, self.key_heads
        return list(map(heads.split_heads, given, numbers))

    def _placed(self, ctx: Context, given: _Operands, q: Array, k: Array, starts: Array) -> Any:
        """The query and the key, normalised and turned to their positions."""
        positions = given.positions
        if positions is None:
            positions = starts[:, None] + np.arange(q.shape[2])
        elif positions.size == 1 or (positions.size and q.shape[2] == given.total.item()):
            positions = positions.ravel()[:1]  # all of a prompt counts on from the first
        for x, gain, epsilon in zip((q, k), given[-2:], self.epsilons, strict=True):
            if gain is not None:
                x = run_plain(RMSNorm(-1, epsilon), ctx, x, gain)
            if self.rotary:
                turn = RotaryEmbedding(0, 2 * given.cos.shape[-1], self.interleaved)
                x = turn.run(ctx, x, given.cos, given.sin, positions)
            yield x

    def _weights(self, ctx: Context, scores: Array, sinks: Array | None) -> Array:
        if sinks is None and not self.smooth:
            return heads.softmax(ctx, scores)
        extra = np.zeros((*scores.shape[:3], 1), scores.dtype)
        extra += 0 if sinks is None else sinks[:, None, None]
        return heads.softmax(ctx, np.concatenate((scores, extra), axis=3))[..., :-1]


def _written(ctx: Context, past: Array | None, new: Array, starts: Array, total: int) -> Array:
    batch, number, length, size = new.shape
    room = 0 if past is None else past.shape[2]
    if starts.max(initial=0) > room:
        raise GraphError(f"a cache of {room} cannot hold {starts.max()} past tokens", [(3, 2)])
    cache = ctx.empty((batch, number, max(room, total), size), new.dtype)
    for item, start in enumerate(starts.tolist()):
        if past is not None:
            cache[item, :, :start] = past[item, :, :start]
        cache[item, :, start : start + length] = new[item]
        cache[item, :, start + length :] = 0
    return cache
