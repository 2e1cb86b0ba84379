"""One tensor put through several operations in turn."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Apply, Composite, Family, Op


@dataclass(frozen=True)
class Stepwise(Composite):
    """A step is an operation, then its other operands as numbers, which get the tensor's type."""

    steps: tuple[tuple[Op, *tuple[Any, ...]], ...]

    family: ClassVar[Family] = "arithmetic"

    def expand(self, apply: Apply, x: Any) -> Any:
        for op, *numbers in self.steps:
            x = apply(op, x, *(Tensor.of(number, x.dtype) for number in numbers))
        return x
