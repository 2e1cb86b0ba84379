"""Activations that add their layer's bias first, or that gate another tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import expect_shape
from opscope.engine.ops.core.formula import Derived, Formula
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.shape.slicing import Split


@dataclass(frozen=True)
class Biased(Derived):
    activation: Activation

    family: ClassVar[Family] = "activation"

    @property
    def wrapped(self) -> Op:
        return self.activation

    def formula(self, f: Formula, x: Any, bias: Any = None) -> Any:
        return f(self.activation, f.total(x, bias))


@dataclass(frozen=True)
class Gated(Derived):
    """activation(gate) * value."""

    activation: Activation

    family: ClassVar[Family] = "activation"

    def formula(self, f: Formula, gate: Any, value: Any) -> Any:
        expect_shape(value, 1, "the value", gate.shape)
        return f.mul(f(self.activation, gate), value)


@dataclass(frozen=True)
class SplitGate(Derived):
    """Halves the last axis of x + bias, and gates the first half by the second."""

    activation: Activation

    family: ClassVar[Family] = "activation"

    def formula(self, f: Formula, x: Any, bias: Any) -> Any:
        value, gate = f(Split(-1, 2), f.total(x, bias), outputs=2)
        return f(Gated(self.activation), gate, value)
