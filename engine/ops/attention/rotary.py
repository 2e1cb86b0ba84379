"""Rotary position embeddings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import at_most, differ, product
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.attention.heads import heads_of, merge_heads, split_heads
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import common_type, expect_rank, expect_shape
from opscope.engine.ops.core.context import Context


@dataclass(frozen=True)
class RotaryEmbedding(Op):
    """Turns pairs among the first `rotated` elements of each head (by default, all).

    Operands: x, cosines, sines and optionally positions. With positions (batch, length), or with
    only the first of them, the tables have a row for each position. Without, they are (batch,
    length, pairs). If `heads` is 0, the tables' width tells the size of a head.
    """

    heads: int = 0
    rotated: int = 0
    interleaved: bool = False

    family: ClassVar[Family] = "attention"

    def _head_count(self, x: Any, cos: Any) -> Any:
        if self.heads or x.ndim != 3 or cos.shape[-1] == 0:
            return self.heads
        return x.shape[2] // (2 * cos.shape[-1])

    def infer(self, x: Any, cos: Any, sin: Any, positions: Any = None) -> Fact:
        result = Fact.of(common_type(x, cos, sin), x.shape)
        expect_rank(cos, 1, "cosines", 3 if positions is None else 2)
        expect_shape(sin, 2, "the sines", cos.shape)
        if not isinstance(count := self._head_count(x, cos), int):
            return result
        batch, _, length, size = heads_of(x, 0, "an input", count)
        rotated = self.rotated or size
        if isinstance(rotated, int) and (rotated < 0 or rotated % 2 or at_most(size + 1, rotated)):
            raise GraphError(f"cannot turn {rotated} of a head's {size} in pairs", [(0, None)])
        if positions is None:
            items = None if cos.shape[0] == 1 else batch
            expect_shape(cos, 1, "the cosines", (items, length, rotated // 2))
        else:
            # A table as wide as half a head may serve a partial turn.
            pairs = size // 2 if cos.shape[1] == size // 2 else rotated // 2
            expect_shape(cos, 1, "the cosines", (None, pairs))
            if positions.ndim > 1 or differ(product(positions.shape), 1):
                items = None if positions.shape[0] == 1 else batch
                expect_shape(positions, 3, "the positions", (items, length))
        return result

    def run(
        self, ctx: Context, x: Array, cos: Array, sin: Array, positions: Array | None = None
    ) -> Array:
        self.infer(x, cos, sin, positions)
        heads = split_heads(x, self._head_count(x, cos))
        if positions is not None:
            if positions.ndim < 2:
                positions = positions.item() + np.arange(heads.shape[2])[None]
            if ((positions < 0) | (positions >= len(cos))).any():
                raise GraphError(f"a position is not among the tables' {len(cos)}", [(3, None)])
            cos, sin = cos[positions], sin[positions]
        pairs = (self.rotated or heads.shape[3]) // 2
        cos, sin = cos[:, None, :, :pairs], sin[:, None, :, :pairs]
        gap, step = (1, 2) if self.interleaved else (pairs, 1)
        real, imaginary = (np.s_[..., at : at + step * pairs : step] for at in (0, gap))
        y = heads.copy(order="K")
        y[real] = heads[real] * cos - heads[imaginary] * sin
        y[imaginary] = heads[real] * sin + heads[imaginary] * cos
        return merge_heads(y) if x.ndim == 3 else np.ascontiguousarray(y)
