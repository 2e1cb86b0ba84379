"""Lets an operation work on the blocked tensors that convolutions leave, and pass them on.

Their buffers have the axes (batch, block, y, x, lane).
"""

from __future__ import annotations

from functools import partial
from typing import Any

from opscope.engine.graph.layout import Layout
from opscope.engine.graph.memory_format import BLOCKED_BY_LANES
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.values import BLOCKED, blocked, plain

_LANES = {name: lanes for lanes, name in BLOCKED_BY_LANES.items()}


def lanes_of(value: Any) -> int:
    """The channels in a block, or 0 unless the value is blocked and unpadded."""
    if type(value) is not Stored or value.layout.padding or value.ndim < 2:
        return 0
    return _LANES.get(value.layout.format, 0)


def from_blocks(ctx: Context, buffer: Array, shape: tuple[Any, ...]) -> Stored:
    """A freshly computed buffer as a tensor. Its spare lanes are cleared."""
    lanes = buffer.shape[-1]
    if used := shape[1] % lanes:
        ctx.launch(partial(buffer[:, -1, ..., used:].fill, 0))
    return Stored(buffer, Layout(buffer.dtype, shape, BLOCKED_BY_LANES[lanes]))


def elements(ctx: Context, value: Array | Stored) -> Array:
    """The array for an elementwise function to go over. `shaped_like` takes its result."""
    return value.buffer if isinstance(value, Stored) and lanes_of(value) else plain(ctx, value)


def shaped_like(ctx: Context, result: Array, value: Array | Stored) -> Array | Stored:
    return from_blocks(ctx, result, value.shape) if lanes_of(value) else result


def against_blocks(ctx: Context, value: Any, rank: int, lanes: int) -> Array:
    """An array that broadcasts against the buffer of a blocked tensor as `value` does to it."""
    if lanes_of(value) == lanes and value.ndim == rank and value.shape[1] > 1:
        return value.buffer
    b, f, y, x = (1,) * (rank - value.ndim) + value.shape + (1,) * (4 - rank)
    if f == 1:
        return plain(ctx, value).reshape(b, 1, y, x, 1)

    def build() -> Array:
        array, name = plain(ctx, value).reshape(b, f, y, x), BLOCKED_BY_LANES[lanes]
        if name == BLOCKED:
            return blocked(ctx, array).buffer
        return Stored.from_logical(array, Layout(None, None, name)).buffer

    return ctx.derived(value, ("against blocks", rank, lanes), build)
