"""The one count of multiply-adds, which every figure of work comes from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opscope.engine.graph.dims import Dim
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Composite, Op
from opscope.engine.ops.core.evaluate import infer_op


def multiply_adds(op: Op, facts: Sequence[Fact | None]) -> Dim:
    """For operands that pass the operation's shape rule. A composite's are those of its steps.

    Raises `Undecidable` if a rank that it needs is unknown.
    """
    if not isinstance(op, Composite):
        return op.multiply_adds(*facts)
    parts: list[Dim] = []

    def apply(step: Op, *args: Any, outputs: int = 1) -> Any:
        operands = [Fact.of_tensor(x) if isinstance(x, Tensor) else x for x in args]
        found = infer_op(step, operands, outputs)
        parts.append(multiply_adds(step, operands))
        return found[0] if outputs == 1 else found

    op.expand(apply, *facts)
    return sum(parts)
