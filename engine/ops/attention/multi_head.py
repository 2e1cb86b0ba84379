"""Attention as optimisers fuse it: with its projections' biases, and masks of integers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, format_shape, product
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.attention import heads
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import (
    common_type,
    expect_rank,
    expect_shape,
    filled,
    split_evenly,
)
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.formula import Derived, Formula, known
from opscope.engine.ops.core.traits import Coding
from opscope.engine.ops.linear.matmul import MatMul
from opscope.engine.ops.quantised.quantized_layers import ScaledMatMul
from opscope.engine.ops.shape.slicing import Split


@dataclass(frozen=True)
class MultiHeadAttention(Op):
    """Operands: query, key and value, then optionally one bias for all three, a mask, a bias for
    the scores, and past keys and values. It gives the result, all keys, all values and the scores.

    The mask is 0 at keys that get `penalty` added, or holds each item's end and then its start.
    Keys and values that are already heads take no bias.
    """

    number: int
    scale: float | None = None
    causal: bool = False
    penalty: float = -10000.0

    family: ClassVar[Family] = "attention"
    kind: ClassVar[str] = "attention"
    replayed_results: ClassVar[int] = 4
    replays_any_type: ClassVar[bool] = True

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[0].dtype,) * 4

    def infer(self, query: Any, key: Any, value: Any, *others: Any) -> tuple[Fact, ...]:
        bias, mask, score_bias, past_key, past_value = filled(others, 5)
        dtype = common_type(query, key, value, bias, None, score_bias, past_key, past_value)
        expect_rank(query, 0, "a query", 3)
        q = heads.heads_of(query, 0, "a query", self.number)
        k = heads.heads_of(key, 1, "a key", self.number)
        v = heads.heads_of(value, 2, "a value", self.number)
        heads.check_heads(q, k, v)
        expect_shape(bias, 3, "the bias", [self.number * (q.size + k.size + v.size)])
        total = heads.cached_length(k, v, past_key, past_value, 6) + k.length
        if mask is not None and mask.ndim != 1:
            sizes = (q.batch, total) if mask.ndim == 2 else (q.batch, q.length, total)
            expect_shape(mask, 4, "the mask", sizes)
        heads.check_bias(score_bias, 5, "the attention bias", (*q[:3], total))
        return (
            Fact.of(dtype, q._replace(size=v.size).merged),
            Fact.of(dtype, k._replace(length=total)),
            Fact.of(dtype, v._replace(length=total)),
            Fact.of(dtype, (*q[:3], total)),
        )

    def multiply_adds(self, *facts: Any) -> Dim:
        return heads.multiply_adds(*self.infer(*facts)[1:])

    def replays(self, ctx: Context, *operands: Any) -> bool:
        """Then the products and the softmax are large enough for kernels."""
        if any(isinstance(x, Stored) for x in operands) or operands[0].dtype != np.float32:
            return False
        return all(known(product(fact.shape)) > ctx.small for fact in self.infer(*operands))

    def run(self, ctx: Context, query: Array, key: Array, value: Array, *others: Any) -> Any:
        self.infer(query, key, value, *others)
        bias, mask, score_bias, past_key, past_value = filled(others, 5)
        cuts = [query.shape[2], 2 * query.shape[2]]
        biases = [None] * 3 if bias is None else np.split(bias, cuts)
        parts = zip((query, key, value), biases, (None, past_key, past_value), strict=True)
        q, k, v = (self._heads(ctx, *part) for part in parts)
        ctx.launch(partial(np.multiply, q, heads.score_scale(q, self.scale), q))
        scores = heads.grouped_product(ctx, q, k.swapaxes(2, 3))
        batch, _, queries, keys = scores.shape
        if score_bias is not None:
            ctx.launch(partial(np.add, scores, score_bias, scores))
        if mask is not None:
            ctx.launch(partial(self._penalise, scores, mask))
        if self.causal and queries > 1:
            past = 0 if past_key is None else past_key.shape[2]
            hidden = ~heads.band(past + np.arange(queries), keys, -1, 0)
            ctx.launch(partial(np.copyto, scores, np.finfo(scores.dtype).min, where=hidden))
        y = heads.grouped_product(ctx, heads.softmax(ctx, scores), v).swapaxes(1, 2)
        ctx.launch(partial(np.copyto, merged := ctx.empty(y.shape, y.dtype), y))
        ctx.kernel = "attention"
        return merged.reshape(batch, queries, y.shape[2] * y.shape[3]), k, v, scores

    def _heads(self, ctx: Context, x: Array, bias: Array | None, past: Array | None) -> Array:
        """In new memory, with the bias added, after those of the past."""
        new, start = heads.split_heads(x, self.number), 0 if past is None else past.shape[2]
        out = ctx.empty((*new.shape[:2], start + new.shape[2], new.shape[3]), x.dtype)
        if past is not None:
            ctx.launch(partial(np.copyto, out[:, :, :start], past))
        if bias is None or x.ndim == 4:
            ctx.launch(partial(np.copyto, out[:, :, start:], new))
        else:
            each = bias.reshape(self.number, 1, new.shape[3])
            ctx.launch(partial(np.add, new, each, out[:, :, start:]))
        return out

    def _penalise(self, scores: Array, mask: Array) -> None:
        kept = _kept(mask, scores.shape[0], scores.shape[3])
        scores += np.where(kept, *np.array([0, self.penalty], scores.dtype))


def _kept(mask: Array, batch: int, keys: int) -> Array:
    if mask.ndim > 1:
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    if len(mask) not in (batch, 2 * batch, 3 * batch + 2):
        raise GraphError(
            f"expected an end, or an end and a start, for each of {batch} items, "
            f"found {format_shape(mask.shape)}",
            [(4, 0)],
        )
    limits, at = mask.reshape(-1, 1, 1, 1), np.arange(keys)
    return (at < limits[:batch]) & (at >= (limits[batch:] if len(mask) == 2 * batch else 0))


@dataclass(frozen=True)
class SelfAttention(Derived):
    """Operands: x and the weights of all three projections, then optionally their bias, a mask,
    the past, and a bias for the scores. It gives the result and the present.

    The past and the present are keys stacked on values. `widths` are the projections' if unequal.
    """

    attention: MultiHeadAttention
    widths: tuple[int, ...] = ()
    keeps_present: bool = False

    family: ClassVar[Family] = "attention"

    def formula(self, f: Formula, x: Any, weights: Any, *others: Any) -> Any:
        self._check(x, weights)
        return self._attend(f, f(MatMul(), x, weights), *filled(others, 4))

    def _check(self, x: Any, weights: Any) -> None:
        expect_rank(x, 0, "an input", 3)
        width: Dim | None = sum(self.widths) or None
        expect_shape(weights, 1, "the weights", (x.shape[2], width), {0: (0, 2)})
        if len(self.widths) not in (0, 3):
            raise GraphError(f"expected three hidden sizes, found {len(self.widths)}")
        if not self.widths:
            split_evenly(weights.shape[1], 3, "projections", (1, 1))

    def _attend(
        self, f: Formula, projected: Any, bias: Any, mask: Any, past: Any, score_bias: Any
    ) -> Any:
        if mask is not None and mask.ndim == 2 and mask.shape[1] == 1:
            mask = None  # it is the same for every key, which the softmax cancels
        widths = Tensor.of(self.widths) if self.widths else None
        parts = f(Split(2, 3), projected, widths, outputs=3)
        cache = () if past is None else [f.take(past, at) for at in (0, 1)]
        y, *present = f(self.attention, *parts, bias, mask, score_bias, *cache, outputs=3)
        if not self.keeps_present:
            return y
        return y, f.concat(0, *(f.unsqueeze(x, 0) for x in present))


@dataclass(frozen=True)
class QuantizedSelfAttention(SelfAttention):
    """Operands: codes of x and the weights, the bias, both scales, a mask, both zeros, the past."""

    widens: ClassVar[bool] = False
    codings: ClassVar[tuple[Coding, ...]] = (Coding(0, 3, 6), Coding(1, 4, 7))

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[2].dtype,) * 2

    def formula(self, f: Formula, x: Any, weights: Any, *others: Any) -> Any:
        bias, x_scale, w_scale, mask, x_zero, w_zero, past = filled(others, 7)
        self._check(x, weights)
        projected = f(ScaledMatMul(), x, weights, x_scale, w_scale, x_zero, w_zero)
        return self._attend(f, projected, bias, mask, past, None)
