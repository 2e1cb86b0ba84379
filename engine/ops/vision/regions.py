"""What detectors do with boxes: thin them out, and pool the features inside them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Unknown, best_known
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.regions import align_regions, keep_distinct, pool_regions
from opscope.engine.limits import Limit
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import checked_shape, expect_rank, expect_shape
from opscope.engine.ops.core.context import Context

_SAMPLES = Limit("samples along one side", 2**16)


def suppress(corners: Array, scores: Array, threshold: float, most: int) -> Array:
    """The indices of at most `most` boxes, best first, none of which overlaps a better one.

    `corners` is [boxes, 4], low corner first. Overlap is intersection over union above `threshold`.
    """
    order = np.argsort(-scores, kind="stable")
    kept = np.empty(max(min(most, len(order)), 0), np.int64)
    ranked = readable(corners[order].astype(np.float32, copy=False))
    return order[kept[: keep_distinct(ranked, np.float32(threshold), kept)]]


@dataclass(frozen=True)
class NonMaxSuppression(Op):
    """Gives rows of (item, class, box). A box is two corners or else a centre and a size."""

    centred: bool

    family: ClassVar[Family] = "pooling"

    def infer(self, boxes: Fact, scores: Fact, *settings: Fact | None) -> Fact:
        expect_shape(boxes, 0, "the boxes", [None, None, 4])
        batch, count, _ = boxes.layout.shape or (None, None, None)
        expect_shape(scores, 1, "the scores", [batch, None, count], {0: (0, 0), 2: (0, 1)})
        return Fact.of(np.int64, (Unknown("it depends on how many boxes are kept"), 3))

    def run(
        self,
        ctx: Context,
        boxes: Array,
        scores: Array,
        most: Array | None = None,
        overlap: Array | None = None,
        least_score: Array | None = None,
    ) -> Array:
        checked_shape(self, boxes, scores)
        limit, threshold = (0 if x is None else x.item() for x in (most, overlap))
        if not 0 <= threshold <= 1:
            raise GraphError(f"expected an overlap threshold from 0 to 1, found {threshold:g}")
        a, b = boxes[..., :2], boxes[..., 2:]
        halves = (a - b / 2, a + b / 2) if self.centred else (np.minimum(a, b), np.maximum(a, b))
        corners = np.concatenate(halves, -1)
        eligible = (
            np.ones(scores.shape, bool) if least_score is None else scores > least_score.item()
        )
        rows = [np.empty((0, 3), np.int64)]
        for item, label in np.argwhere(eligible.any(-1)):
            chosen = np.flatnonzero(eligible[item, label])
            kept = suppress(corners[item, chosen], scores[item, label, chosen], threshold, limit)
            rows.append(np.stack(np.broadcast_arrays(item, label, chosen[kept]), 1))
        ctx.kernel = "keep_distinct"
        return np.concatenate(rows)


@dataclass(frozen=True)
class RoiAlign(Op):
    """`samples` to a side of a bin; with 0, as many as it has pixels."""

    bins: tuple[int, int]
    scale: float
    samples: int
    half_pixel: bool
    largest: bool

    family: ClassVar[Family] = "pooling"

    def infer(self, x: Fact, regions: Fact, items: Fact) -> Fact:
        _check_pooling(x, regions, 4, self.bins)
        expect_shape(items, 2, "the batch indices", [regions.shape[0]], {0: (1, 0)})
        count = best_known(regions.shape[0], items.shape[0])
        return Fact.of(x.dtype, (count, x.shape[1], *self.bins))

    def run(self, ctx: Context, x: Array, regions: Array, items: Array) -> Array:
        out = ctx.empty(checked_shape(self, x, regions, items), x.dtype)
        corners = _finite(regions * self.scale - 0.5 * self.half_pixel)
        sizes = corners[:, 2:] - corners[:, :2]
        sizes = sizes if self.half_pixel else np.maximum(sizes, 1)
        bins = np.array(self.bins[::-1], sizes.dtype)
        grids = np.full(sizes.shape, self.samples) if self.samples > 0 else np.ceil(sizes / bins)
        _SAMPLES.check(int((grids * bins).max(initial=0)), "a region")
        boxes = np.concatenate([corners[:, :2], sizes], 1, dtype=np.float64).ravel()
        counts = np.maximum(grids, 0).astype(np.int64).ravel()
        align_regions(*_images(x, items), boxes, counts, self.largest, out)
        ctx.kernel = "align_regions"
        return out


@dataclass(frozen=True)
class MaxRoiPool(Op):
    """A region is (item, left, top, right, bottom), its last pixels included."""

    bins: tuple[int, ...]
    scale: float

    family: ClassVar[Family] = "pooling"

    def infer(self, x: Fact, regions: Fact) -> Fact:
        _check_pooling(x, regions, 5, self.bins)
        return Fact.of(x.dtype, (regions.shape[0], x.shape[1], *self.bins))

    def run(self, ctx: Context, x: Array, regions: Array) -> Array:
        out = ctx.empty(checked_shape(self, x, regions), x.dtype)
        scaled = _finite(regions[:, 1:] * self.scale)
        left, top, right, bottom = np.trunc(scaled + np.copysign(0.5, scaled)).T
        ys = _bin_edges(top, bottom, self.bins[0], x.shape[2])
        xs = _bin_edges(left, right, self.bins[1], x.shape[3])
        pool_regions(*_images(x, regions[:, 0]), ys, xs, out)
        ctx.kernel = "pool_regions"
        return out


def _check_pooling(x: Fact, regions: Fact, columns: int, bins: tuple[int, ...]) -> None:
    if len(bins) != 2 or min(bins) < 1:
        raise GraphError(f"expected an output height and width of at least 1, found {list(bins)}")
    expect_rank(x, 0, "images", 4)
    expect_shape(regions, 1, "the regions", [None, columns])


def _finite(corners: Array) -> Array:
    if not np.isfinite(corners).all():
        raise GraphError("a region's corner is NaN or infinite", [(1, None)])
    return corners


def _images(x: Array, items: Array) -> tuple[Any, ...]:
    """The arguments that both pooling kernels start with."""
    if x.dtype.kind != "f" or 0 in x.shape[2:]:
        raise GraphError("expected images of floats with at least one pixel", [(0, None)])
    for item in items[~((items >= 0) & (items < len(x)))][:1]:
        raise GraphError(f"a region is in item {item:g} of a batch of {len(x)}")
    return readable(x), x.shape[2], x.shape[3], items.astype(np.int64)


def _bin_edges(first: Array, last: Array, bins: int, size: int) -> Array:
    """[regions, bins, 2]: where each bin starts and ends, within the image."""
    step = np.maximum(last - first + 1, 1) / bins
    edges = step[:, None] * np.arange(bins + 1, dtype=step.dtype)
    pairs = np.stack([np.floor(edges[:, :-1]), np.ceil(edges[:, 1:])], -1) + first[:, None, None]
    return np.nan_to_num(pairs).clip(0, size).astype(np.int64, order="C")
