"""The default boxes of single-shot detectors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import product
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.checks import checked_shape, expect_rank, expect_shape, integers
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.formula import (
    FLOAT32,
    Derived,
    Formula,
)


class Anchor(NamedTuple):
    """A box in pixels, whose centre is `shift` away from that of its cell."""

    width: float
    height: float
    shift: tuple[float, float] = (0, 0)
    clipped: bool = False


@dataclass(frozen=True)
class PriorBoxes(Op):
    """Operands: the height and width of a feature map, then those of the image.

    It gives two rows: the corners of the anchors at each cell, from 0 to 1, and their variances.
    `steps` are the pixels between cells, along x and y; 0 spreads the cells over the image. With
    `relative`, sizes and steps are fractions of the image's height.
    """

    anchors: tuple[Anchor, ...]
    variances: tuple[float, ...]
    steps: tuple[float, float]
    offset: float
    clip: bool
    relative: bool = False

    def __post_init__(self) -> None:
        if len(self.variances) not in (1, 4):
            raise GraphError(f"expected 1 or 4 variances, found {len(self.variances)}")

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (FLOAT32,)

    def infer(self, cells: Fact, image: Fact) -> Fact:
        for slot, fact in enumerate((cells, image)):
            expect_shape(fact, slot, "a height and a width", [2])
        return Fact.of(FLOAT32, (2, 4 * len(self.anchors) * product(cells.sizes())))

    def run(self, ctx: Context, cells: Array, image: Array) -> Array:
        out = ctx.empty(checked_shape(self, cells, image))
        (rows, columns), extent = integers(cells), image[::-1].astype(np.float64)
        unit = extent[1] if self.relative else 1
        steps = np.multiply(self.steps, unit) if any(self.steps) else extent / (columns, rows)
        if min(self.steps) < 0:
            steps = np.full(2, extent[1] / rows)
        centres = (np.stack(np.meshgrid(range(columns), range(rows)), -1) + self.offset) * steps
        boxes = out[0].reshape(rows, columns, len(self.anchors), 4)
        for index, anchor in enumerate(self.anchors):
            half, centre = np.multiply(anchor[:2], unit / 2), centres + anchor.shift
            box = np.concatenate([(centre - half) / extent, (centre + half) / extent], -1)
            boxes[:, :, index] = box.clip(0, 1) if self.clip or anchor.clipped else box
        out[1].reshape(-1, 4)[:] = self.variances
        return out


@dataclass(frozen=True)
class PriorBoxesOf(Derived):
    """Takes the feature map and the image themselves. A size in `image` overrides that one's."""

    boxes: PriorBoxes
    image: tuple[int, int] = (0, 0)

    kind: ClassVar[str] = "priorboxes"

    def formula(self, f: Formula, features: Any, image: Any) -> Any:
        for slot, x in enumerate((features, image)):
            expect_rank(x, slot, "images", 4)
        sizes = f.listed(*(size or f.size(image, axis) for axis, size in enumerate(self.image, 2)))
        return f.unsqueeze(f(self.boxes, f.sizes(features, 2), sizes), 0)
