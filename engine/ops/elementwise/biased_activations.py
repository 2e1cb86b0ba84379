"""Activations that add their layer's bias first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.ops.core.base import Apply, Composite, Family
from opscope.engine.ops.elementwise.activations import Activation, Gated
from opscope.engine.ops.linear.fused import total
from opscope.engine.ops.shape.slicing import Split


@dataclass(frozen=True)
class Biased(Composite):
    activation: Activation

    family: ClassVar[Family] = "activation"

    def expand(self, apply: Apply, x: Any, bias: Any = None) -> Any:
        return apply(self.activation, total(apply, x, bias))


@dataclass(frozen=True)
class SplitGate(Composite):
    """Halves the last axis of x + bias, and gates the first half by the second."""

    activation: Activation

    family: ClassVar[Family] = "activation"

    def expand(self, apply: Apply, x: Any, bias: Any) -> Any:
        value, gate = apply(Split(-1, 2), total(apply, x, bias), outputs=2)
        return apply(Gated(self.activation), gate, value)
