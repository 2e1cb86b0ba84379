"""A concatenation whose inputs have already been written side by side."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.compiler.operations.placed import Placed
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Stored
from opscope.engine.kernels.simd import W
from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.shape.slicing import Concat


@dataclass(frozen=True)
class Joined(Placed):
    """Each input is padded along the channels by the others, so all have the output's extents.

    The memory plan gives them one buffer, and then there is nothing to run. The debugger keeps
    every tensor apart, so there this copies each input's own channels.
    """

    family: ClassVar[Family] = "shape"
    kind: ClassVar[str] = "concat"
    moves_data: ClassVar[bool] = True

    def infer(self, *facts: Fact) -> Fact:
        fact = Concat(1).infer(*facts)
        return Fact(self.layout(fact.dtype, fact.shape))

    def run(self, ctx: Context, *values: Any) -> Stored:
        first, channels = values[0], 0
        out = ctx.empty(first.buffer.shape)
        for value in values:
            own = slice(channels // W, -(-(channels + value.shape[1]) // W))
            np.copyto(out[:, own], value.buffer[:, own])
            channels += value.shape[1]
        return Stored(out, self.layout(out.dtype, (first.shape[0], channels, *first.shape[2:])))
