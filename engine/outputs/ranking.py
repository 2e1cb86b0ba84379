"""The highest scores along one axis, with their labels."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.values import real_numbers
from opscope.engine.outputs.labels import Labels, fitting

_SCORES = re.compile(r"logit|prob|softmax|score|class|pred", re.I)
_MASKS = ("[MASK]", "<mask>")


class Ranked(NamedTuple):
    """`probability` is the score, or its softmax if the scores do not all lie from 0 to 1."""

    index: int  # type: ignore[assignment]
    label: str
    score: float
    probability: float

    def __str__(self) -> str:
        share = f"{self.probability:7.1%}" if np.isfinite(self.probability) else ""
        return f"{self.index:8} {self.score:10.4g} {share:7}  {self.label}".rstrip()


def top(scores: Array, count: int, labels: Labels | None = None) -> list[Ranked]:
    """Of a vector, the highest first. NaN is left out, and makes every probability NaN."""
    flat = real_numbers(scores).reshape(-1)
    known = np.flatnonzero(~np.isnan(flat))
    if (count := min(count, len(known))) < 1:
        return []
    values = flat[known]
    least = np.partition(values, -count)[-count]
    best = [*known[values > least].tolist(), *known[values == least][:count].tolist()][:count]
    best.sort(key=lambda place: (-flat[place].item(), place))
    shares = flat if are_probabilities(flat) else softmax(flat)
    return [Ranked(i, labels(i) if labels else "", float(flat[i]), float(shares[i])) for i in best]


def are_probabilities(scores: Array) -> bool:
    return bool(((scores >= 0) & (scores <= 1.0001)).all())


def softmax(scores: Array) -> Array:
    with np.errstate(all="ignore"):
        powers = np.exp(scores.astype(np.float64) - scores.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)


def evident_scores(
    name: str, array: Array, candidates: Sequence[Labels], fed: Sequence[str] = ()
) -> tuple[int, tuple[int, ...]] | None:
    """If an output plainly scores classes or tokens: their axis, and a place on every axis.

    `fed` has the tokens of this run. The place is that of the masked one, or else of the last.
    """
    long = [axis for axis, size in enumerate(array.shape) if size > 1]
    if not long or not array.size or array.dtype.kind not in "fV":
        return None
    axis, start = long[-1], [0] * array.ndim
    labels = fitting(candidates, array.shape[axis])
    if labels and labels.are_tokens:
        if not fed or axis != array.ndim - 1 or long[:-1] not in ([], [axis - 1]):
            return None
        if len(long) == 2:
            masked = (place for place, token in enumerate(fed) if token.strip() in _MASKS)
            start[axis - 1] = min(next(masked, len(fed) - 1), array.shape[axis - 1] - 1)
        return axis, tuple(start)
    if len(long) > 1:
        return None
    scores = real_numbers(array)
    sums_to_one = are_probabilities(scores) and abs(scores.sum(dtype=np.float64) - 1) < 0.02
    is_named = (
        axis == 1 and array.ndim != 3 and (_SCORES.search(name) or array.size in (1000, 1001))
    )
    return (axis, tuple(start)) if labels or sums_to_one or is_named else None


def vector_at(array: Array, axis: int, place: tuple[int, ...]) -> Array:
    return np.moveaxis(array, axis, -1)[(*place[:axis], *place[axis + 1 :])]
