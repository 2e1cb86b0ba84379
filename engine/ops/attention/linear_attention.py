"""Layers that carry a fixed-size state from token to token, in place of a growing cache."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, product
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.linear_attention import advance
from opscope.engine.limits import TENSOR_BYTES
from opscope.engine.ops.attention.heads import heads_of
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import (
    common_type,
    expect_rank,
    expect_shape,
    filled,
    split_evenly,
)
from opscope.engine.ops.core.context import Context


def _by_head(x: Array | None, number: int) -> Array:
    if x is None:
        return np.empty((0, 0, 0, 0), np.float32)
    return x.astype(np.float32, order="C").reshape(*x.shape[:2], number, x.shape[2] // number)


@dataclass(frozen=True)
class LinearAttention(Op):
    """Operands: query, key, value, and optionally a state, log decays and delta-rule rates.

    It gives the result, the last state and, with `keeps_states`, the state after each token.
    """

    query_heads: int
    key_heads: int
    value_heads: int
    scale: float | None = None
    keeps_states: bool = False

    family: ClassVar[Family] = "attention"
    widens: ClassVar[bool] = False  # the state may be wider than the rest

    def infer(
        self,
        query: Any,
        key: Any,
        value: Any,
        state: Any = None,
        decay: Any = None,
        rates: Any = None,
    ) -> tuple[Fact, ...]:
        dtype, heads = common_type(query, key, value, None, decay, rates), self.value_heads
        for slot, operand in enumerate((query, key, value)):
            expect_rank(operand, slot, "packed heads", 3)
        batch, _, steps, key_size = heads_of(query, 0, "a query", self.query_heads)
        value_size = heads_of(value, 2, "a value", heads).size
        readers = max(self.query_heads, heads)
        for number in (self.query_heads, heads):
            split_evenly(number, self.key_heads, "groups, one for each key head", (1, None))
            split_evenly(readers, number, "groups of heads", (0, None))
        expect_shape(key, 1, "the key", (batch, steps, self.key_heads * key_size))
        expect_shape(value, 2, "the value", (batch, steps, None))
        held = (batch, heads, key_size, value_size)
        expect_shape(state, 3, "the state", held)
        for slot, name, operand, brief, full in (
            (4, "the decays", decay, heads, heads * key_size),
            (5, "the rates", rates, 1, heads),
        ):
            if operand is not None:
                width = None if operand.shape[-1:] == (brief,) else full
                expect_shape(operand, slot, name, (batch, steps, width))
        state_type = dtype if state is None else state.dtype
        return (
            Fact.of(dtype, (batch, steps, readers * value_size)),
            Fact.of(state_type, held),
            Fact.of(state_type, (batch, steps, *held[1:])),
        )

    def multiply_adds(self, *facts: Any) -> Dim:
        """Each token writes to the state and reads from it."""
        y, state, _ = self.infer(*facts)
        return 2 * product(y.shape) * state.shape[2]

    def run(self, ctx: Context, query: Array, key: Array, value: Array, *others: Any) -> Any:
        layouts: Any = self.infer(query, key, value, *others)
        first, decay, rates = filled(others, 3)
        y = ctx.empty(layouts[0].shape)
        state = ctx.empty(layouts[1].shape)
        state[...] = 0 if first is None else first
        trail = ctx.empty(layouts[2].shape if self.keeps_states else (0,) * 5)
        readers = max(self.query_heads, self.value_heads)
        advance(
            _by_head(query, self.query_heads),
            _by_head(key, self.key_heads),
            _by_head(value, self.value_heads),
            np.exp(_by_head(decay, self.value_heads)),
            _by_head(rates, 1 if rates is None else rates.shape[2]),
            state,
            y.reshape(*y.shape[:2], readers, state.shape[3]),
            trail,
        )
        y *= max(state.shape[2], 1) ** -0.5 if self.scale is None else self.scale
        ctx.kernel = "linear attention"
        outputs = zip((y, state, trail), layouts, strict=True)
        return tuple(x.astype(layout.dtype, copy=False) for x, layout in outputs)


@dataclass(frozen=True)
class CausalConv(Op):
    """A depthwise convolution along time that also gives the samples that the next call needs.

    Operands: x (batch, channels, length), weights (channels, 1, taps), and optionally a bias and
    the earlier samples.
    """

    dilation: int = 1
    silu: bool = False

    family: ClassVar[Family] = "attention"

    def infer(self, x: Any, weights: Any, bias: Any = None, past: Any = None) -> tuple[Fact, Fact]:
        dtype = common_type(x, weights, bias, past)
        expect_rank(x, 0, "an input", 3)
        batch, channels, _ = x.shape
        expect_shape(weights, 1, "the weights", (channels, 1, None), {0: (0, 1)})
        expect_shape(bias, 2, "the bias", (channels,), {0: (0, 1)})
        if self.dilation < 1 or weights.shape[2] == 0:
            raise GraphError("the dilation and the number of taps must be at least 1")
        held = (batch, channels, (weights.shape[2] - 1) * self.dilation)
        expect_shape(past, 3, "the state", held)
        return Fact.of(dtype, x.shape), Fact.of(dtype, held)

    def multiply_adds(self, x: Fact, weights: Fact, *others: Any) -> Dim:
        return product(x.shape) * weights.shape[2]

    def run(
        self, ctx: Context, x: Array, weights: Array, bias: Any = None, past: Any = None
    ) -> tuple[Array, Array]:
        held: Any = self.infer(x, weights, bias, past)[1].shape
        TENSOR_BYTES.check(held[0] * held[1] * held[2] * x.itemsize, "its state")
        samples = np.concatenate((np.zeros(held, x.dtype) if past is None else past, x), axis=2)
        y, length = np.zeros(x.shape, x.dtype), x.shape[2]
        for tap in range(weights.shape[2]):
            y += weights[:, :, tap] * samples[..., tap * self.dilation :][..., :length]
        if bias is not None:
            y += bias[:, None]
        return y / (1 + np.exp(-y)) if self.silu else y, samples[..., length:].copy()
