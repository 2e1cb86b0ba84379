"""The last step of a single-shot detector: from offsets against anchors to the best boxes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import checked_shape, expect_shape
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.formula import FLOAT32


@dataclass(frozen=True)
class DecodeDetections(Op):
    """Operands: (1, boxes, 4) offsets, (1, boxes, classes) scores and (boxes, 4) anchors.

    Offsets and anchors are (y, x, height, width), and `divisors` scale the offsets down. A first
    class beyond `classes` is the background. It gives boxes as (top, left, bottom, right), their
    classes, their scores and how many there are; the rest is 0. With `per_class` above 0, each
    class keeps that many boxes of its own. Otherwise boxes compete by their best class.
    """

    classes: int
    most: int
    classes_per_box: int
    per_class: int
    least_score: float
    most_overlap: float
    divisors: tuple[float, ...]

    family: ClassVar[Family] = "reduction"

    def __post_init__(self) -> None:
        if min(self.classes, self.classes_per_box, self.most + 1, self.per_class + 1) < 1:
            raise GraphError("expected positive numbers of classes and detections")

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (FLOAT32,) * 4

    def infer(self, offsets: Fact, scores: Fact, anchors: Fact) -> tuple[Fact, ...]:
        expect_shape(offsets, 0, "the box encodings", (1, None, None))
        expect_shape(scores, 1, "the scores", (1, offsets.shape[1], None), {1: (0, 1)})
        expect_shape(anchors, 2, "the anchors", (offsets.shape[1], 4), {0: (0, 1)})
        if isinstance(width := offsets.shape[2], int) and width < 4:
            raise GraphError(f"expected 4 numbers for each box, found {width}", [(0, 2)])
        if isinstance(found := scores.shape[2], int) and found - self.classes not in (0, 1):
            message = f"expected scores for {self.classes} classes and perhaps the background"
            raise GraphError(f"{message}, found {format_shape(scores.shape)}", [(1, 2)])
        rows = self.most * self.classes_per_box
        shapes = (1, rows, 4), (1, rows), (1, rows), (1,)
        return tuple(Fact.of(FLOAT32, shape) for shape in shapes)

    def run(self, ctx: Context, offsets: Array, scores: Array, anchors: Array) -> tuple[Array, ...]:
        table = np.zeros((checked_shape(self, offsets, scores, anchors)[1], 6), FLOAT32)
        boxes, scores = self._corners(offsets[0], anchors), scores[0, :, -self.classes :]
        if self.per_class:
            found = [
                (box, kind)
                for kind in range(self.classes)
                for box in self._survivors(boxes, scores[:, kind], self.per_class)
            ]
            found = sorted(found, key=lambda pair: -scores[pair])[: self.most]
            rows = dict(enumerate(found))
        else:
            found = self._survivors(boxes, scores.max(1), self.most)
            rows = {
                rank * self.classes_per_box + place: (box, kind)
                for rank, box in enumerate(found)
                for place, kind in enumerate(_best_first(scores[box])[: self.classes_per_box])
            }
        for row, (box, kind) in rows.items():
            table[row] = *boxes[box], kind, scores[box, kind]
        parts = table[None, :, :4], table[None, :, 4], table[None, :, 5]
        return *map(np.ascontiguousarray, parts), np.array([len(found)], FLOAT32)

    def _corners(self, offsets: Array, anchors: Array) -> Array:
        moves = offsets[:, :4].astype(np.float64) / self.divisors
        centres = (moves[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(FLOAT32)
        halves = (np.exp(moves[:, 2:]) / 2 * anchors[:, 2:]).astype(FLOAT32)
        return np.hstack([centres - halves, centres + halves])

    def _survivors(self, boxes: Array, scores: Array, most: int) -> list[Any]:
        waiting = np.flatnonzero(scores >= np.float32(self.least_score))
        waiting, kept = waiting[_best_first(scores[waiting])], list[int]()
        areas = np.prod(boxes[:, 2:] - boxes[:, :2], 1)
        while len(waiting) and len(kept) < most:
            best, waiting = waiting[0], waiting[1:]
            kept.append(best)
            sides = np.minimum(boxes[waiting, 2:], boxes[best, 2:])
            sides -= np.maximum(boxes[waiting, :2], boxes[best, :2])
            shared = np.prod(np.maximum(sides, 0), 1)
            overlap = shared / (areas[best] + areas[waiting] - shared)
            waiting = waiting[~(overlap > np.float32(self.most_overlap))]
        return kept


def _best_first(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")
