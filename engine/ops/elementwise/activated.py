"""Operations that a file fuses with a step before or after them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.formula import Derived, Formula
from opscope.engine.ops.elementwise.activations import Activation


@dataclass(frozen=True)
class Adapter(Derived):
    """It has the traits, the family and the result types of `op`."""

    op: Op

    @property
    def wrapped(self) -> Op:
        return self.op

    @property
    def family(self) -> Family:  # type: ignore[override]
        return self.op.family

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return self.op.result_types(*facts)


@dataclass(frozen=True)
class Activated(Adapter):
    activation: Activation

    moves_data: ClassVar[bool] = False

    def formula(self, f: Formula, *operands: Any) -> Any:
        return f(self.activation, f(self.op, *operands))


@dataclass(frozen=True)
class Prescaled(Adapter):
    """`op` of x * factor."""

    factor: float

    def formula(self, f: Formula, x: Any) -> Any:
        return f(self.op, x if self.factor == 1 else f.mul(x, self.factor))


@dataclass(frozen=True)
class Square(Derived):
    family: ClassVar[Family] = "arithmetic"

    def formula(self, f: Formula, x: Any) -> Any:
        return f.mul(x, x)


@dataclass(frozen=True)
class Rsqrt(Derived):
    family: ClassVar[Family] = "arithmetic"

    def formula(self, f: Formula, x: Any) -> Any:
        return f.unary("reciprocal", f.unary("sqrt", x))
