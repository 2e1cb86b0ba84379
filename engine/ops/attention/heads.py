"""What every kind of attention shares. Heads are (batch, heads, positions, size)."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, differ, product
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.limits import TENSOR_BYTES
from opscope.engine.ops.core.checks import expect_rank, expect_shape, split_evenly
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_plain
from opscope.engine.ops.linear.matmul import matmul
from opscope.engine.ops.norm.softmax import Softmax


class Heads(NamedTuple):
    batch: Dim
    number: Dim
    length: Dim
    size: Dim

    @property
    def merged(self) -> tuple[Dim, Dim, Dim]:
        return self.batch, self.length, self.number * self.size


def heads_of(x: Any, slot: int, name: str, number: int) -> Heads:
    """The sizes of an operand that is either heads or (batch, positions, `number` * size)."""
    expect_rank(x, slot, name, 3, 4)
    if x.ndim == 4:
        return Heads(*x.shape)
    size = split_evenly(x.shape[2], number, "heads", (slot, 2))
    return Heads(x.shape[0], number, x.shape[1], size)


def check_heads(query: Heads, key: Heads, value: Heads) -> None:
    """They are operands 0, 1 and 2."""
    for what, first, second, slots in (
        ("batch size", query.batch, key.batch, (0, 1)),
        ("batch size", query.batch, value.batch, (0, 2)),
        ("head size", query.size, key.size, (0, 1)),
        ("number of heads", key.number, value.number, (1, 2)),
        ("length", key.length, value.length, (1, 2)),
    ):
        if differ(first, second):
            names = " and ".join(("the query", "the key", "the value")[slot] for slot in slots)
            raise GraphError(
                f"expected {names} to have one {what}, found {first} and {second}",
                [(slot, None) for slot in slots],
            )
    if isinstance(key.number, int):
        split_evenly(query.number, key.number, "groups, one for each key head", (0, None))


def cached_length(key: Heads, value: Heads, past_key: Any, past_value: Any, slot: int) -> Dim:
    """How many positions a cache holds. Its keys are at `slot` and its values follow."""
    if (past_key is None) != (past_value is None):
        raise GraphError("the past keys and the past values must be given together")
    if past_key is None:
        return 0
    expect_shape(past_key, slot, "the past keys", (key.batch, key.number, None, key.size))
    length = past_key.shape[2]
    expect_shape(past_value, slot + 1, "the past values", value._replace(length=length))
    return length


def check_bias(bias: Any, slot: int, name: str, scores: tuple[Dim | None, ...]) -> None:
    """It must broadcast to the scores."""
    if bias is not None:
        expect_rank(bias, slot, name, 1, 2, 3, 4)
        sizes = zip(bias.shape, scores[-bias.ndim :], strict=True)
        expect_shape(bias, slot, name, [size if differ(n, 1) else None for n, size in sizes])


def split_heads(x: Array, number: int) -> Array:
    if x.ndim == 4:
        return x
    return x.reshape(*x.shape[:2], number, x.shape[2] // number).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    batch, number, length, size = x.shape
    return np.ascontiguousarray(x.swapaxes(1, 2)).reshape(batch, length, number * size)


def after_cache(past: Array | None, new: Array) -> Array:
    return np.ascontiguousarray(new) if past is None else np.concatenate((past, new), axis=2)


def band(positions: Array, keys: int, behind: int, ahead: int) -> Array:
    """Which keys each query sees, as (batch, 1, queries, keys). A negative reach has no end.

    `positions` are the queries', for all of the batch or for each item.
    """
    TENSOR_BYTES.check(positions.size * keys * 8, "its mask")
    distance = np.arange(keys) - np.atleast_2d(positions)[:, None, :, None]
    return ((behind < 0) | (distance >= -behind)) & ((ahead < 0) | (distance <= ahead))


def grouped_product(ctx: Context, left: Array, right: Array) -> Array:
    """left @ right, where consecutive heads of `left` share each head of `right`."""
    (batch, number, rows, depth), shared = left.shape, right.shape[1]
    grouped = left.reshape(batch, shared, number // shared * rows, depth)
    return matmul(ctx, grouped, right).reshape(batch, number, rows, right.shape[3])


def score_scale(query: Array, scale: float | None) -> float:
    return max(query.shape[3], 1) ** -0.5 if scale is None else scale


def scaled_scores(ctx: Context, query: Array, key: Array, scale: float | None) -> Array:
    factor = score_scale(query, scale)
    return grouped_product(ctx, np.multiply(query, factor, order="C"), key.swapaxes(2, 3))


def soft_capped(scores: Array, cap: float) -> Array:
    return np.tanh(scores / cap) * cap if cap > 0 else scores


def softmax(ctx: Context, scores: Array) -> Array:
    return run_plain(Softmax(-1), ctx, scores)


def multiply_adds(keys: Fact, values: Fact, scores: Fact) -> Dim:
    """Each score is a product with a key, and weighs a value. Masked scores count too."""
    return product(scores.shape) * (keys.shape[3] + values.shape[3])
