"""One tensor put through several operations in turn."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.formula import Derived, Formula


@dataclass(frozen=True)
class Stepwise(Derived):
    """A step is an operation, then its other operands as numbers, which get the tensor's type."""

    steps: tuple[tuple[Op, *tuple[Any, ...]], ...]

    family: ClassVar[Family] = "arithmetic"

    def formula(self, f: Formula, x: Any) -> Any:
        for op, *numbers in self.steps:
            x = f(op, x, *(Tensor.of(number, x.dtype) for number in numbers))
        return x
