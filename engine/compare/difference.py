"""What was measured of one tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from opscope.engine.compare.metrics import Errors
from opscope.engine.compare.outputs import Part
from opscope.engine.compare.tensor_matching import Twin
from opscope.engine.compare.tolerance import Tolerance
from opscope.engine.graph.node import Node


@dataclass(frozen=True)
class Difference:
    """`accumulated` is the error as it stands; `own` is what remains with the reference's inputs.

    `own` is None where that cannot be computed. `stands_out` says that it is far above rounding,
    and `effect` by what share it moves the outputs, where that was tried.
    """

    tensor: str
    twin: Twin
    node: Node
    depth: int
    precision: str
    accumulated: Errors
    own: Errors | None
    stands_out: bool = False
    effect: float | None = None
    parts: tuple[Part, ...] = ()  # of an output

    def is_over(self, tolerance: Tolerance) -> bool:
        return tolerance.exceeded(self.accumulated, self.precision) or any(
            part.is_over(tolerance, self.precision) for part in self.parts
        )

    def finding(self, tolerance: Tolerance) -> str:
        """A culprit is over tolerance by its own error, and a victim by what it was given."""
        if not self.is_over(tolerance):
            return ""
        if self.own is None:
            return "differs"
        return "culprit" if tolerance.exceeded(self.own, self.precision) else "victim"

    def to_json(self, tolerance: Tolerance) -> dict[str, Any]:
        return {
            "node": self.node.label,
            "operator": self.node.type,
            "twin": self.twin.name,
            "matched_by": self.twin.matched_by,
            **self.accumulated.to_json(),
            "own": self.own and self.own.to_json(),
            "effect": self.effect if self.effect != math.inf else None,
            "finding": self.finding(tolerance) or None,
            "tolerance": tolerance.relative_for(self.precision),
            "over_tolerance": self.is_over(tolerance),
        }
