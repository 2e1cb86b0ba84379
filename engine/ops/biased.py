"""Activations that add their layer's bias first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from opscope.engine.ops.activations import Activation, Gated
from opscope.engine.ops.base import Apply, Composite
from opscope.engine.ops.fused import total
from opscope.engine.ops.slicing import Split

FAMILY = "activation"


@dataclass(frozen=True)
class Biased(Composite):
    activation: Activation

    def expand(self, apply: Apply, x: Any, bias: Any = None) -> Any:
        return apply(self.activation, total(apply, x, bias))


@dataclass(frozen=True)
class SplitGate(Composite):
    """Halves the last axis of x + bias, and gates the first half by the second."""

    activation: Activation

    def expand(self, apply: Apply, x: Any, bias: Any) -> Any:
        value, gate = apply(Split(-1, 2), total(apply, x, bias), outputs=2)
        return apply(Gated(self.activation), gate, value)
