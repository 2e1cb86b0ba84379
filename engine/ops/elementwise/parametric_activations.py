"""Activations whose settings are operands."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.graph.dims import differ
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import expect_shape
from opscope.engine.ops.core.formula import (
    Derived,
    Formula,
    ints,
)
from opscope.engine.ops.elementwise.activations import Activation, PRelu
from opscope.engine.ops.norm.softmax import Softmax
from opscope.engine.ops.shape.slicing import Split


@dataclass(frozen=True)
class ChannelPRelu(Derived):
    """A list of slopes as long as the channels has one for each; any other shape broadcasts."""

    family: ClassVar[Family] = "activation"
    kind: ClassVar[str] = "prelu"

    def formula(self, f: Formula, x: Any, slope: Any) -> Any:
        if slope.ndim == 1 and x.ndim > 2 and not differ(slope.shape[0], x.shape[1]):
            slope = f.per_channel(slope, x)
        return f(PRelu(), x, slope)


@dataclass(frozen=True)
class HardSigmoid(Derived):
    family: ClassVar[Family] = "activation"

    def formula(self, f: Formula, x: Any, alpha: Any, beta: Any) -> Any:
        return f.clamp(f.add(f.mul(x, alpha), beta), 0, 1)


@dataclass(frozen=True)
class Selu(Derived):
    family: ClassVar[Family] = "activation"

    def formula(self, f: Formula, x: Any, alpha: Any, scale: Any) -> Any:
        return f.mul(f(PRelu(), f(Activation("elu", 1), x), alpha), scale)


@dataclass(frozen=True)
class Swish(Derived):
    family: ClassVar[Family] = "activation"

    def formula(self, f: Formula, x: Any, beta: Any) -> Any:
        return f.mul(x, f(Activation("sigmoid"), f.mul(x, beta)))


@dataclass(frozen=True)
class RegionYolo(Derived):
    """Turns each anchor's centre, objectness and class scores into probabilities.

    With `flatten` the classes share a softmax, and the result is flattened by it.
    """

    anchors: int
    coordinates: int
    classes: int
    flatten: Op | None

    family: ClassVar[Family] = "activation"

    def formula(self, f: Formula, x: Any) -> Any:
        entries, sigmoid = self.coordinates + 1 + self.classes, Activation("sigmoid")
        expect_shape(x, 0, "predictions", [None, self.anchors * entries, None, None])
        lengths = ints([2, self.coordinates - 2, 1, self.classes])
        boxes = f.reshape(x, 0, self.anchors, entries, -1)
        centre, size, objectness, scores = f(Split(2, 4), boxes, lengths, outputs=4)
        scores = f(Softmax(2) if self.flatten else sigmoid, scores)
        parts = f(sigmoid, centre), size, f(sigmoid, objectness), scores
        y = f.reshape(f.concat(2, *parts), f.sizes(x))
        return f(self.flatten, y) if self.flatten else y
