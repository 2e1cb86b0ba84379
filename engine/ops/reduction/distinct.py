from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.formula import Derived, Formula
from opscope.engine.ops.reduction.selection import Unique


@dataclass(frozen=True)
class Distinct(Derived):
    """The distinct elements as they are first seen, and which of them each element of x is."""

    index_type: Any

    family: ClassVar[Family] = "reduction"
    kind: ClassVar[str] = "unique"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return facts[0].dtype, self.index_type

    def formula(self, f: Formula, x: Any) -> Any:
        values, _, which = f(Unique(sorted=False), x, outputs=3)
        return values, f.cast(which, self.index_type)
