"""Operations whose output has a format and padding that the compiler chose."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.graph.dims import Dim
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import NO_PADDING, Layout, Padding
from opscope.engine.graph.memory_format import PLAIN
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.cost import multiply_adds
from opscope.engine.ops.core.evaluate import infer_op, run_op
from opscope.engine.ops.core.image_grids import FLOAT32, Around, layout_grid
from opscope.engine.ops.core.values import in_layout


@dataclass(frozen=True, kw_only=True)
class Placed(Op):
    """It reads any format and padding, and writes its own straight away."""

    format: str = PLAIN
    padding: Padding = NO_PADDING

    family: ClassVar[Family] = "primitive"
    takes_stored: ClassVar[bool] = True

    def layout(self, dtype: Any, shape: Any) -> Layout:
        return Layout(dtype, None if shape is None else tuple(shape), self.format, self.padding)

    def margins(self, shape: Any) -> tuple[Around, float]:
        """What it would like around an input of these sizes, and the value to hold there."""
        return (), 0.0


@dataclass(frozen=True)
class Rearrange(Placed):
    """A reorder: the same elements in this format and with this padding."""

    widens: ClassVar[bool] = False
    kind: ClassVar[str] = "reorder"
    moves_data: ClassVar[bool] = True

    def infer(self, x: Fact) -> Fact:
        return Fact(self.layout(x.dtype, x.layout.shape), x.content, x.reason)

    def run(self, ctx: Context, x: Any) -> Any:
        ctx.kernel = f"reorder to {self.format}"
        return in_layout(ctx, x, self.layout(x.dtype, x.shape))

    def replays(self, ctx: Context, x: Any) -> bool:
        return x.dtype == FLOAT32 and layout_grid(self.layout(x.dtype, x.shape)) is not None


@dataclass(frozen=True)
class InFormat(Op):
    """An ordinary operation that can work on blocked tensors, and gives one."""

    op: Op
    format: str

    family: ClassVar[Family] = "primitive"
    takes_stored: ClassVar[bool] = True
    widens: ClassVar[bool] = False

    def infer(self, *facts: Any) -> Fact:
        (fact,) = infer_op(self.op, facts, 1)
        return Fact(fact.layout._replace(format=self.format), fact.content, fact.reason)

    def replays(self, ctx: Context, *values: Any) -> bool:
        return self.op.takes_stored and self.op.replays(ctx, *values)

    @property
    def wrapped(self) -> Op:
        return self.op

    def multiply_adds(self, *facts: Any) -> Dim:
        return multiply_adds(self.op, facts)

    def run(self, ctx: Context, *values: Any) -> Any:
        result = run_op(self.op, ctx, values)[0]
        return in_layout(ctx, result, Layout(result.dtype, result.shape, self.format))
