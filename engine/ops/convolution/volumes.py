"""Rarer layers whose channels are last."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from opscope.engine.ops.core.checks import expect_rank, expect_shape
from opscope.engine.ops.core.formula import Formula
from opscope.engine.ops.elementwise.activated import Adapter


@dataclass(frozen=True)
class VolumeConv(Adapter):
    """x is (batch, depth, height, width, inputs), and weights are (*kernel, inputs, outputs)."""

    def formula(self, f: Formula, x: Any, weights: Any, bias: Any = None) -> Any:
        expect_rank(x, 0, "volumes", 5)
        expect_shape(weights, 1, "the weights", (None, None, None, x.shape[4], None), {3: (0, 4)})
        y = f(self.op, f.transpose(x, 0, 4, 1, 2, 3), f.transpose(weights, 4, 3, 0, 1, 2), bias)
        return f.transpose(y, 0, 2, 3, 4, 1)


@dataclass(frozen=True)
class OfSquares(Adapter):
    """The root of what a pool makes of the squares."""

    def formula(self, f: Formula, x: Any) -> Any:
        return f.unary("sqrt", f(self.op, f.mul(x, x)))
