"""Turns a detector's offsets and scores into boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.dims import differ, format_shape, product
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.checks import (
    checked_shape,
    expect_rank,
    expect_shape,
    replaced,
    split_evenly,
)
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.formula import (
    FLOAT32,
    INT64,
    Derived,
    Formula,
    values_of,
)
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.reduction.selection import TopK
from opscope.engine.ops.shape.gather import GatherND
from opscope.engine.ops.vision.regions import NonMaxSuppression, suppress


def _moved(boxes: Array, offsets: Array) -> Array:
    """Shifts the centres by shares of the sizes, and scales the sizes by powers of e."""
    sizes = boxes[..., 2:] - boxes[..., :2]
    centres = boxes[..., :2] + sizes * (offsets[..., :2] + 0.5)
    halves = np.exp(offsets[..., 2:]) * sizes / 2
    return np.concatenate([centres - halves, centres + halves], -1)


def _best(scores: Array, most: int) -> Array:
    """The indices of the highest scores, best first. A negative `most` takes all."""
    return np.argsort(-scores, kind="stable")[: most if most >= 0 else None]


@dataclass(frozen=True)
class DetectionOutput(Op):
    """Operands: offsets, scores and priors, then optionally a first stage's scores and offsets.

    It gives rows of (item, class, score, left, top, right, bottom); an item of -1 ends them.
    `image` is the width and height of priors in pixels, which have five columns. With
    `best_class_only`, each prior competes for one class, and classes are numbered from 0 on.
    """

    classes: int | None
    background: int
    centred: bool
    shares_location: bool
    has_variances: bool
    image: tuple[int, int] | None
    least_score: float
    least_objectness: float
    overlap: float
    most_candidates: int
    most_kept: int
    clip_before: bool
    clip_after: bool
    best_class_only: bool

    roles: ClassVar[tuple[Role, ...]] = ("data", "data", "setting")

    def infer(self, offsets: Fact, scores: Fact, priors: Fact, *first_stage: Fact) -> Fact:
        expect_rank(priors, 2, "priors", 3)
        expect_shape(priors, 2, "the priors", [None, 2 if self.has_variances else None, None])
        count = split_evenly(priors.shape[2], 5 if self.image else 4, "coordinates", (2, 2))
        batch, found = offsets.shape[0], product(scores.shape[1:])
        classes = self.classes or (found // count if count else 0)
        places = 4 * (1 if self.shares_location else classes)
        if len(first_stage) not in (0, 2):
            raise GraphError(f"expected 3 or 5 inputs, found {3 + len(first_stage)}")
        operands = zip((offsets, scores, *first_stage), (places, classes, 2, places), strict=False)
        for slot, (fact, each) in zip((0, 1, 3, 4), operands, strict=False):
            if differ(product(fact.shape), batch * count * each):
                raise GraphError(
                    f"expected {each} values for each of {count} priors in {batch} items, "
                    f"found {format_shape(fact.shape)}",
                    [(slot, fact.ndim - 1), (2, 2)],
                )
        rows = classes * (self.most_candidates if self.most_candidates > 0 else count)
        return Fact.of(
            offsets.dtype, (1, 1, batch * (self.most_kept if self.most_kept > 0 else rows), 7)
        )

    def run(
        self, ctx: Context, offsets: Array, scores: Array, priors: Array, *first: Array
    ) -> Array:
        out = np.zeros(checked_shape(self, offsets, scores, priors, *first), offsets.dtype)
        count, rows, filled = priors.shape[2] // (5 if self.image else 4), out[0, 0], 0
        for item in range(len(offsets) if count else 0):
            stages = [x[item].reshape(count, -1, 4) for x in (*first[1:], offsets)]
            boxes = self._decode(priors[min(item, len(priors) - 1)], stages)
            table = scores[item].reshape(count, -1)
            if first:
                is_object = first[0][item].reshape(count, 2)[:, 1:] >= self.least_objectness
                table = np.where(is_object, table, np.arange(table.shape[1]) == self.background)
            found = self._detect(np.broadcast_to(boxes, (*table.shape, 4)), table)
            found = found[: len(rows) - filled]
            rows[filled : filled + len(found)] = np.insert(found, 0, item, 1)
            filled += len(found)
        rows[filled : filled + 1, 0] = -1
        ctx.kernel = "keep_distinct"
        return out

    def _decode(self, priors: Array, stages: Sequence[Array]) -> Array:
        count = len(stages[0])
        boxes = priors[0].reshape(count, 1, -1)[..., -4:] / np.tile(
            np.array(self.image or (1, 1), FLOAT32), 2
        )
        variances = priors[1, : 4 * count].reshape(count, 1, 4) if self.has_variances else 1
        for offsets in stages:
            boxes = (_moved if self.centred else np.add)(boxes, offsets * variances)
            boxes = boxes.clip(0, 1) if self.clip_before else boxes
        return boxes

    def _detect(self, boxes: Array, scores: Array) -> Array:
        """One item's rows, by class and then by score."""
        eligible = scores > self.least_score
        if self.best_class_only:
            labels = scores[:, 1:].argmax(1) + 1
            best = _best(scores[np.arange(len(scores)), labels], self.most_candidates)
            eligible = np.zeros(scores.shape, bool)
            eligible[best, labels[best]] = scores[best, labels[best]] >= self.least_score
        pairs = [np.empty((0, 2), np.int64)]
        for label in np.flatnonzero(eligible.any(0)):
            if label != self.background:
                chosen = np.flatnonzero(eligible[:, label])
                chosen = chosen[_best(scores[chosen, label], self.most_candidates)]
                kept = suppress(
                    boxes[chosen, label], scores[chosen, label], self.overlap, len(chosen)
                )
                pairs.append(np.stack(np.broadcast_arrays(chosen[kept], label), 1))
        priors, labels = np.concatenate(pairs).T
        kept = np.sort(_best(scores[priors, labels], self.most_kept))
        priors, labels = priors[kept], labels[kept]
        corners = boxes[priors, labels].clip(0, 1) if self.clip_after else boxes[priors, labels]
        return np.column_stack([labels - self.best_class_only, scores[priors, labels], corners])


@dataclass(frozen=True)
class Proposal(Op):
    """Operands: scores, offsets, and the image's height, width and scale.

    It gives rows of (item, left, top, right, bottom), and their scores. Caffe counts a box's last
    pixel; `tensorflow` does not, and lists y before x.
    """

    base_size: int
    ratios: tuple[float, ...]
    scales: tuple[float, ...]
    stride: int
    least_size: int
    overlap: float
    most_candidates: int
    most_kept: int
    divisors: tuple[float, float]  # of the offsets of a centre, and of a size
    clip_before: bool
    clip_after: bool
    normalize: bool
    tensorflow: bool

    roles: ClassVar[tuple[Role, ...]] = ("data", "data", "setting")

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[0].dtype,) * 2

    def infer(self, scores: Fact, offsets: Fact, image: Fact) -> tuple[Fact, ...]:
        count = len(self.ratios) * len(self.scales)
        expect_shape(scores, 0, "the scores", [None, 2 * count, None, None])
        expect_shape(offsets, 1, "the offsets", replaced(scores.shape, 1, 4 * count))
        if isinstance(size := image.shape[-1], int) and size < 3:
            raise GraphError(
                f"expected a height, a width and a scale, found {size} values", [(2, 0)]
            )
        rows = scores.shape[0] * self.most_kept
        return Fact.of(scores.dtype, (rows, 5)), Fact.of(scores.dtype, (rows,))

    def run(self, ctx: Context, scores: Array, offsets: Array, image: Array) -> tuple[Array, ...]:
        out = np.zeros(checked_shape(self, scores, offsets, image), scores.dtype)
        out_scores, pixel = np.zeros(len(out), scores.dtype), int(not self.tensorflow)
        info = image.reshape(-1, image.shape[-1])[0]
        extent = np.tile(info[:2] if self.tensorflow else info[1::-1], 2)
        least = self.least_size * info[[3 if len(info) == 4 else 2, 2]]
        last = np.array([0, 0, pixel, pixel], FLOAT32)
        anchors = self._anchors(*scores.shape[2:])
        anchors = anchors.clip(0, extent) if self.tensorflow else anchors
        for item, start in enumerate(range(0, len(out), max(self.most_kept, 1))):
            moves = offsets[item].transpose(1, 2, 0).reshape(-1, 4) / np.repeat(self.divisors, 2)
            boxes = _moved(anchors + last, moves)
            boxes = boxes.clip(0, extent - pixel) if self.clip_before else boxes
            ranks = scores[item, scores.shape[1] // 2 :].transpose(1, 2, 0).ravel()
            ranks = ranks * (boxes[:, 2:] - boxes[:, :2] + pixel >= least).all(1)
            chosen = _best(ranks, self.most_candidates)
            kept = chosen[
                suppress(boxes[chosen] + last, ranks[chosen], self.overlap, self.most_kept)
            ]
            boxes = boxes[kept].clip(0, extent) if self.clip_after else boxes[kept]
            rows = out[start : start + self.most_kept]
            rows[: len(kept)] = np.insert(boxes / extent if self.normalize else boxes, 0, item, 1)
            rows[len(kept) : len(kept) + 1, 0] = -1
            out_scores[start : start + len(kept)] = ranks[kept]
        ctx.kernel = "keep_distinct"
        return out, out_scores

    def _anchors(self, rows: int, columns: int) -> Array:
        pixel, fit = (0, np.asarray) if self.tensorflow else (1, lambda x: np.floor(x + 0.5))
        widths = fit(self.base_size / np.sqrt(self.ratios))
        shapes = np.stack([widths, fit(widths * self.ratios)], 1)
        halves = (shapes[:, None] * np.reshape(self.scales, (-1, 1)) - pixel).reshape(-1, 2) / 2
        cells = np.stack(np.meshgrid(range(columns), range(rows)), -1).reshape(-1, 1, 2)
        centres = (cells[..., ::-1] if self.tensorflow else cells) * self.stride
        centres = centres + pixel * (self.base_size - 1) / 2
        return np.concatenate([centres - halves, centres + halves], -1).reshape(-1, 4)


@dataclass(frozen=True)
class RankedSuppression(Derived):
    """`NonMaxSuppression` that also gives rows of (item, class, score), and their number."""

    suppression: NonMaxSuppression
    best_first: bool
    index_type: Any

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return self.index_type, facts[1].dtype, self.index_type

    def formula(self, f: Formula, boxes: Any, scores: Any, *settings: Any) -> Any:
        if len(settings) > 3 and settings[3] is not None and any(values_of(settings[3])):
            raise UnsupportedError("soft suppression is not implemented")
        types = INT64, FLOAT32, FLOAT32
        given = [x if x is None else f.cast(x, t) for x, t in zip(settings, types, strict=False)]
        rows = f(self.suppression, boxes, scores, *given)
        found, count = f(GatherND(), scores, rows), f.size(rows, 0)
        if self.best_first:
            found, order = f(TopK(0), found, count, outputs=2)
            rows = f.take(rows, order)
        scored = f.concat(1, f.cast(f.cut(rows, 1, 0, 2), scores.dtype), f.unsqueeze(found, 1))
        return f.cast(rows, self.index_type), scored, f.cast(count, self.index_type)
