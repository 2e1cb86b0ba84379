"""Turns a detector's tensors into boxes on the picture."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opscope.engine.errors import NotFoundError, OpscopeError
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.values import real_numbers
from opscope.engine.outputs.colours import BOX_COLOURS
from opscope.engine.outputs.framing import Frame
from opscope.engine.outputs.heads import BoxHead
from opscope.engine.outputs.labels import IMAGENET, Labels
from opscope.engine.outputs.ranking import softmax

THRESHOLD = 0.5
MOST_BOXES = 300
_LARGEST_FRACTION = 2.0
_UNUSED = "???"  # older TensorFlow Lite lists start with it, for a background that is not counted
# The stride of each grid, and how many rows each of its cells has.
_GRIDS = {"yolox": ((8, 1), (16, 1), (32, 1)), "mediapipe": ((8, 2), (16, 6))}


class Box(NamedTuple):
    """In the picture's own pixels. `index` is the class, or None if the detector has none."""

    left: float
    top: float
    right: float
    bottom: float
    score: float
    index: int | None  # type: ignore[assignment]
    label: str

    @property
    def title(self) -> str:
        name = self.label or ("" if self.index is None else f"class {self.index}")
        return f"{name}: {self.score:.2f}".removeprefix(": ")

    @property
    def colour(self) -> str:
        """The same on the screen and in a drawn picture."""
        return BOX_COLOURS[(self.index or 0) % len(BOX_COLOURS)]

    def __str__(self) -> str:
        left, top, right, bottom = map(round, self[:4])
        return f"{self.title}  from {left}, {top} to {right}, {bottom}"


class Detections(NamedTuple):
    """`damaged` counts the rows that were left out for a NaN or an Inf.

    `best` is the highest score of any row, and `source` names the file of the labels.
    """

    boxes: list[Box]
    damaged: int
    threshold: float
    best: float
    source: str

    @property
    def summary(self) -> str:
        count = len(self.boxes)
        text = f"{count or 'no'} box{'es' * (count != 1)}"
        text = f"the best {text}" if count == MOST_BOXES else text
        return text + f" ({self.damaged:,} rows hold NaN or Inf)" * (self.damaged > 0)

    @property
    def report(self) -> str:
        text = f"{self.summary} with a score of {self.threshold:g} or more"
        if not self.boxes and 0 < self.best < self.threshold:
            return f"{text}; the best has {self.best:.2g}"
        return f"{text}, labelled from {self.source}" if self.source and self.boxes else text


def check_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise OpscopeError(f"the threshold is from 0 to 1, not {threshold}")


def detect(
    head: BoxHead,
    tensors: Mapping[str, Array],
    frame: Frame,
    threshold: float = THRESHOLD,
    candidates: Sequence[Labels] = (),
) -> Detections:
    """The boxes of the batch's first item that score at least `threshold`, the best first."""
    table = _Table(head.boxes, tensors, head.axis)
    with np.errstate(all="ignore"):
        scores, classes, count = _scores(head, tensors, table)
        corners = _corners(head, table, frame.input)
    used = np.ones(len(scores), bool)
    if head.item_column >= 0:
        items = table.columns(head.item_column)[:, 0]
        used = np.logical_and.accumulate(items >= 0) & (items == 0)
    sound = np.isfinite(scores) & np.isfinite(corners).all(1) & np.isfinite(classes)
    damaged, used = np.count_nonzero(used & ~sound), used & sound
    if head.units == "pixels" or (head.units == "auto" and _are_pixels(corners[used])):
        corners = corners / np.tile(frame.input, 2)
    rows = np.flatnonzero(used & (scores >= threshold) & (corners[:, 2:] > corners[:, :2]).all(1))
    kept = suppressed(rows, corners, scores, classes, head.overlap)
    labels, has_class = _labels(head, candidates, count), count > 1 or head.class_column >= 0
    boxes = []
    for row, (left, top, right, bottom) in zip(
        kept, frame.on_picture(corners[kept]).tolist(), strict=True
    ):
        index = int(classes[row])
        label = labels(index) if labels else ""
        if right > left and bottom > top:  # or else it lies on the padding
            shown = index if has_class else None
            boxes.append(Box(left, top, right, bottom, float(scores[row]), shown, label))
    best = float(scores[used].max(initial=0))
    return Detections(boxes, int(damaged), threshold, best, labels.source if labels else "")


def suppressed(
    rows: Array, corners: Array, scores: Array, classes: Array, overlap: float
) -> list[int]:
    """Without those whose intersection over union with a better box of its class is above that."""
    waiting, kept = rows[np.argsort(-scores[rows], kind="stable")], list[int]()
    while len(waiting) and len(kept) < MOST_BOXES:
        kept.append(int(waiting[0]))
        best, waiting = corners[waiting[0]], waiting[1:]
        others = corners[waiting]
        with np.errstate(all="ignore"):
            sides = np.minimum(others[:, 2:], best[2:]) - np.maximum(others[:, :2], best[:2])
            shared = sides.clip(0).prod(1)
            both = (others[:, 2:] - others[:, :2]).prod(1) + (best[2:] - best[:2]).prod()
            overlaps = (shared / (both - shared)).clip(max=1) > overlap
        waiting = waiting[~overlaps | (classes[waiting] != classes[kept[-1]])]
    return kept


class _Table:
    """A tensor as rows and columns. It must have as many rows as `beside`."""

    def __init__(
        self, name: str, tensors: Mapping[str, Array], axis: int, beside: _Table | None = None
    ) -> None:
        if name not in tensors:
            raise NotFoundError(f"'{name}' is not one of the outputs: {', '.join(tensors)}")
        array = real_numbers(tensors[name])
        self._title = f"'{name}', which is {format_shape(array.shape)},"
        if beside and array.shape == beside.whole:
            array, axis = array[..., None], -1
        if not -array.ndim <= axis < array.ndim:
            raise OpscopeError(f"{self._title} has no axis {axis}")
        array = np.moveaxis(array, axis, -1)
        self.whole: tuple[int, ...] = array.shape[:-1]
        array = array[0] if array.ndim > 2 and len(array) else array
        self.grid = array.shape[:-1]
        self.rows = array.reshape(math.prod(self.grid), array.shape[-1])
        if beside and len(self.rows) != len(beside.rows):
            raise OpscopeError(f"{self._title} has no row for each of {len(beside.rows):,} boxes")

    def columns(self, first: int, count: int | None = 1) -> Array:
        """With no count, all from the first on."""
        if first < 0 or (last := first + (count or 1) - 1) >= self.rows.shape[1]:
            raise OpscopeError(f"{self._title} has no column {first if first < 0 else last}")
        return self.rows[:, first : count and first + count].astype(np.float64)


def _scores(head: BoxHead, tensors: Mapping[str, Array], boxes: _Table) -> tuple[Array, Array, int]:
    """Each row's score and class, and how many classes are scored."""
    if head.score_column < 0 and head.class_scores < 0:
        raise OpscopeError("choose the column of the score, or the first of the classes' scores")
    table = _Table(head.scores, tensors, head.axis, boxes) if head.scores else boxes
    scores, classes, count = np.ones(len(boxes.rows)), np.zeros(len(boxes.rows)), 0
    if head.score_column >= 0:
        scores = table.columns(head.score_column)[:, 0]
        scores = _sigmoid(scores) if head.activation == "sigmoid" else scores
    if head.class_scores >= 0:
        each = table.columns(head.class_scores, None)
        each = {"sigmoid": _sigmoid, "softmax": softmax}.get(head.activation, np.array)(each)
        if head.background != "none":
            each[:, 0 if head.background == "first" else -1] = -1
        best, classes, count = each.max(1), each.argmax(1), each.shape[1]
        scores = scores**0.6 * best**0.4 if head.convention == "fastestdet" else scores * best
    if head.class_column >= 0:
        table = _Table(head.classes, tensors, head.axis, boxes) if head.classes else boxes
        classes = table.columns(head.class_column)[:, 0]
    return scores, classes, count


def _corners(head: BoxHead, table: _Table, size: tuple[int, int]) -> Array:
    numbers = table.columns(head.box_column, 4)
    place, extent = numbers[:, :2], numbers[:, 2:]
    if head.convention in ("xyxy", "yxyx"):
        return numbers if head.convention == "xyxy" else numbers[:, [1, 0, 3, 2]]
    if head.convention == "xywh":
        return np.hstack([place, place + extent])
    if head.convention == "fastestdet":
        if len(table.grid) != 2:
            raise OpscopeError(f"'{head.boxes}' is not a grid of rows and columns of cells")
        place = (np.tanh(place) + _cells(*table.grid)) / table.grid[::-1]
        extent = _sigmoid(extent)
    elif head.convention in _GRIDS:
        anchors = np.vstack([_anchors(size, *grid) for grid in _GRIDS[head.convention]])
        if len(anchors) != len(numbers):
            raise OpscopeError(
                f"for an input of {size[0]}x{size[1]}, that convention has {len(anchors):,} rows, "
                f"and '{head.boxes}' has {len(numbers):,}"
            )
        cells, strides = anchors[:, :2], anchors[:, 2:]
        if head.convention == "yolox":
            place, extent = (place + cells) * strides, np.exp(extent) * strides
        else:
            place = place + (cells + 0.5) * strides
    return np.hstack([place - extent / 2, place + extent / 2])


def _cells(down: int, across: int) -> Array:
    return np.indices((down, across)).reshape(2, -1)[::-1].T


def _anchors(size: tuple[int, int], stride: int, each: int) -> Array:
    cells = _cells(-(-size[1] // stride), -(-size[0] // stride)).repeat(each, 0)
    return np.column_stack([cells, np.full(len(cells), stride)])


def _sigmoid(numbers: Array) -> Array:
    return 1 / (1 + np.exp(-numbers))


def _are_pixels(corners: Array) -> bool:
    ends = corners[:, 2:][corners[:, 2:] != 0]  # unused rows are zeros
    return bool(ends.size and np.median(ends) > _LARGEST_FRACTION)


def _labels(head: BoxHead, candidates: Sequence[Labels], count: int) -> Labels | None:
    for labels in (labels for labels in candidates if not labels.are_tokens):
        # With only a class's number to go by, any list fits but a classifier's.
        if count == labels.count or (not count and not labels.along(IMAGENET)):
            is_padded = not count and head.convention == "yxyx" and labels(0) == _UNUSED
            return replace(labels, offset=1) if is_padded else labels
        if head.background != "none" and labels.count == count - 1:
            return replace(labels, offset=-(head.background == "first"))
    return None
