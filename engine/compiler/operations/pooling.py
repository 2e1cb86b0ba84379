"""A maximum or average pool that writes the padding which its readers want."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.compiler.operations.placed import Placed
from opscope.engine.graph.fact import Fact
from opscope.engine.ops.convolution.pooling import Pool, plan_of
from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.image_grids import FLOAT32, Around
from opscope.engine.ops.core.values import in_layout


@dataclass(frozen=True)
class PoolLayer(Placed):
    pool: Pool

    family: ClassVar[Family] = "pooling"
    kind: ClassVar[str] = "pool"

    def infer(self, x: Fact) -> Fact:
        return Fact(self.layout(FLOAT32, self.pool.geometry(x.shape)[0]))

    def margins(self, shape: Any) -> tuple[Around, float]:
        plan = plan_of(self.pool, shape)
        return plan.around, plan.fill

    def replays(self, ctx: Context, x: Any) -> bool:
        return True

    def run(self, ctx: Context, x: Any) -> Any:
        plan = plan_of(self.pool, x.shape)
        layout = self.layout(FLOAT32, plan.shape)
        if 0 in x.shape:
            return in_layout(ctx, np.zeros(plan.shape, FLOAT32), layout)
        return plan.run(ctx, x, layout)
