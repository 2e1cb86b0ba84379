"""Scaled dot-product attention."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, at_most, format_shape
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.stored import Array
from opscope.engine.ops.attention import heads
from opscope.engine.ops.core.base import Call, Calls, ControlOp, Family, InferGraph, Op
from opscope.engine.ops.core.checks import common_type, expect_rank, expect_shape, filled
from opscope.engine.ops.core.context import Context

PRODUCTS, CAPPED, BIASED, WEIGHTS = range(4)


def _widened(x: Array, dtype: Any = None) -> Array:
    return x.astype(np.float64 if (dtype or x.dtype) == np.float64 else np.float32, copy=False)


@dataclass(frozen=True)
class Attention(Op):
    """Operands: query, key and value, then optionally a mask, past keys and values, and lengths.

    The mask is added to the scores or, if boolean, says which count. `lengths` says how many keys
    of each item are not padding. It gives the result, all keys, all values, and the scores at the
    stage `shown`. A query sees keys up to `behind` before and `ahead` after it; -1 has no end.
    """

    query_heads: int = 0
    key_heads: int = 0
    scale: float | None = None
    softcap: float = 0.0
    behind: int = -1
    ahead: int = -1
    shown: int | None = None

    family: ClassVar[Family] = "attention"
    widens: ClassVar[bool] = False  # the values may have a type of their own

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return facts[0].dtype, facts[0].dtype, facts[2].dtype, facts[0].dtype

    def infer(self, query: Any, key: Any, value: Any, *others: Any) -> tuple[Fact, ...]:
        mask, past_key, past_value, lengths = filled(others, 4)
        dtype = common_type(query, key, None, None, past_key)
        q = heads.heads_of(query, 0, "a query", self.query_heads)
        k = heads.heads_of(key, 1, "a key", self.key_heads)
        v = heads.heads_of(value, 2, "a value", self.key_heads)
        heads.check_heads(q, k, v)
        total = heads.cached_length(k, v, past_key, past_value, 4) + k.length
        expect_shape(lengths, 6, "the key lengths", (q.batch,))
        if lengths is not None and past_key is not None:
            raise GraphError("it takes either key lengths or past keys", [(4, None), (6, None)])
        if mask is not None:
            expect_rank(mask, 3, "a mask", 1, 2, 3, 4)
            width = total if at_most(total, mask.shape[-1]) else mask.shape[-1]
            heads.check_bias(mask, 3, "the mask", (*q[:3], width))
        y = q._replace(size=v.size)
        return (
            Fact.of(dtype, y.merged if query.ndim == 3 else y),
            Fact.of(dtype, k._replace(length=total)),
            Fact.of(value.dtype, v._replace(length=total)),
            Fact.of(dtype, (*q[:3], total)),
        )

    def multiply_adds(self, *facts: Any) -> Dim:
        return heads.multiply_adds(*self.infer(*facts)[1:])

    def run(self, ctx: Context, query: Array, key: Array, value: Array, *others: Any) -> Any:
        self.infer(query, key, value, *others)
        mask, past_key, past_value, lengths = filled(others, 4)
        q = heads.split_heads(query, self.query_heads)
        k = heads.after_cache(past_key, heads.split_heads(key, self.key_heads))
        v = heads.after_cache(past_value, heads.split_heads(value, self.key_heads))
        products = heads.scaled_scores(ctx, _widened(q), _widened(k), self.scale)
        capped = heads.soft_capped(products, self.softcap)
        bias = self._bias(products, mask, 0 if past_key is None else past_key.shape[2], lengths)
        biased = capped + bias
        weights = heads.softmax(ctx, biased)
        if (blind := np.isneginf(bias).all(axis=-1, keepdims=True)).any():
            weights = np.where(blind, 0, weights)
        y = heads.grouped_product(ctx, weights, _widened(v, q.dtype)).astype(q.dtype, copy=False)
        ctx.kernel = "attention"
        outputs = heads.merge_heads(y) if query.ndim == 3 else y, k, v
        if self.shown is None:
            return outputs
        return *outputs, (products, capped, biased, weights)[self.shown].astype(q.dtype)

    def _bias(self, scores: Array, mask: Array | None, past: int, lengths: Array | None) -> Array:
        queries, keys = scores.shape[2:]
        first = past if lengths is None else lengths[:, None] - queries
        seen = heads.band(first + np.arange(queries), keys, self.behind, self.ahead)
        if lengths is not None:
            seen = seen & (np.arange(keys) < lengths.reshape(-1, 1, 1, 1))
        bias = np.where(seen, 0, -np.inf).astype(scores.dtype)
        if mask is None:
            return bias
        added = (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask).astype(scores.dtype)
        missing = [(0, 0)] * (mask.ndim - 1) + [(0, max(keys - mask.shape[-1], 0))]
        return bias + np.pad(added, missing, constant_values=-np.inf)


@dataclass(frozen=True)
class FlexAttention(ControlOp):
    """Attention over heads, in which subgraphs may change the scores and the weights."""

    scale: float | None = None
    precision: np.dtype[Any] | None = None
    score_mod: Graph | None = None
    prob_mod: Graph | None = None

    family: ClassVar[Family] = "attention"

    def _layouts(self, query: Any, key: Any, value: Any) -> tuple[Fact, Fact]:
        """Of the result and of the scores."""
        for slot, operand in enumerate((query, key, value)):
            expect_rank(operand, slot, "heads", 4)
        y, *_, scores = Attention().infer(query, key, value)
        usual = np.float64 if query.dtype == np.float64 else np.float32
        return y, Fact.of(usual if self.precision is None else self.precision, scores.shape)

    def infer(self, infer_graph: InferGraph, query: Fact, key: Fact, value: Fact) -> Fact:
        y, scores = self._layouts(query, key, value)
        for graph in filter(None, (self.score_mod, self.prob_mod)):
            infer_graph(graph, [scores])
        return y

    def multiply_adds(self, *facts: Any) -> Dim:
        return Attention().multiply_adds(*facts)

    def calls(self, ctx: Context, query: Array, key: Array, value: Array) -> Calls:
        dtype = self._layouts(query, key, value)[1].dtype
        scores = heads.scaled_scores(ctx, _widened(query), _widened(key), self.scale)
        scores = yield from self._modified("score_mod", scores.astype(dtype, copy=False))
        weights = yield from self._modified("prob_mod", heads.softmax(ctx, scores))
        y = heads.grouped_product(ctx, _widened(weights), _widened(value, dtype))
        return [y.astype(query.dtype, copy=False)]

    def _modified(self, title: str, scores: Array) -> Any:
        if (graph := getattr(self, title)) is None:
            return scores
        (changed,) = yield Call(graph, [scores], title)
        if changed.shape != scores.shape:
            raise GraphError(
                f"expected its {title} to give {format_shape(scores.shape)}, "
                f"found {format_shape(changed.shape)}"
            )
        return changed
