"""Classical models: each scores rows of features, and a classifier also picks a label."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, differ
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.checks import checked_shape, expect_rank
from opscope.engine.ops.core.context import Context

_LEAST_CHANCE = 1e-7


class Scorer(Protocol):
    """Maps float64 rows of features to rows of `width` scores."""

    @property
    def width(self) -> int: ...

    def check_features(self, count: Dim) -> None: ...

    def scores(self, ctx: Context, rows: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Linear:
    """`weights` has a row for each score."""

    weights: Array
    intercepts: Array

    @property
    def width(self) -> int:
        return len(self.weights)

    def check_features(self, count: Dim) -> None:
        if differ(count, wanted := self.weights.shape[1]):
            raise GraphError(f"expected {wanted} features, found {count}", [(0, 1)])

    def scores(self, ctx: Context, rows: Array) -> Array:
        return rows @ self.weights.T + self.intercepts


@dataclass(frozen=True, eq=False)
class SupportVectors:
    """A linear model over a row's likeness to each vector, as `kernel` measures it."""

    vectors: Array
    kernel: str  # LINEAR, POLY, RBF or SIGMOID
    gamma: float
    offset: float
    degree: float
    mixing: Linear

    @property
    def width(self) -> int:
        return self.mixing.width

    def check_features(self, count: Dim) -> None:
        Linear(self.vectors, np.zeros(1)).check_features(count)

    def scores(self, ctx: Context, rows: Array) -> Array:
        likeness = rows @ self.vectors.T
        if self.kernel == "RBF":
            squares = np.square(rows).sum(1, keepdims=True) + np.square(self.vectors).sum(1)
            likeness = np.exp(self.gamma * (2 * likeness - squares))
        elif self.kernel == "POLY":
            likeness = (self.gamma * likeness + self.offset) ** self.degree
        elif self.kernel == "SIGMOID":
            likeness = np.tanh(self.gamma * likeness + self.offset)
        return self.mixing.scores(ctx, likeness)


@dataclass(frozen=True, eq=False)
class Regressor(Op):
    """The scores, after `transform`. They are float32 unless `keeps_type`."""

    scorer: Scorer
    transform: str
    keeps_type: bool = False

    def infer(self, x: Fact) -> Fact:
        return Fact.of(self.result_types(x)[0], (_row_count(self.scorer, x), self.scorer.width))

    def run(self, ctx: Context, x: Array) -> Array:
        checked_shape(self, x)
        scores = _transformed(self.scorer.scores(ctx, _rows(x)), self.transform)
        return scores.astype(*self.result_types(x))

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[0].dtype if self.keeps_type else np.dtype(np.float32),)


@dataclass(frozen=True, eq=False)
class Classifier(Op):
    """Gives each row's best label and its scores.

    A single score for two labels is that of the second. The first then has `total` minus it.
    """

    scorer: Scorer
    labels: Array
    transform: str
    total: float = 0.0

    def infer(self, x: Fact) -> tuple[Fact, Fact]:
        count = _row_count(self.scorer, x)
        return Fact.of(self.labels.dtype, (count,)), Fact.of(np.float32, (count, self._width()))

    def run(self, ctx: Context, x: Array) -> tuple[Array, Array]:
        checked_shape(self, x)
        best, scores = self._decide(self.scorer.scores(ctx, _rows(x)))
        return self.labels[best], _transformed(scores, self.transform).astype(np.float32)

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return self.labels.dtype, np.dtype(np.float32)

    def _width(self) -> int:
        return len(self.labels)

    def _decide(self, scores: Array) -> tuple[Array, Array]:
        scores = self._two_sided(scores)
        # Rounded first, so that a tie in the output is a tie here, and goes to the first label.
        return scores.astype(np.float32).argmax(1), scores

    def _two_sided(self, scores: Array) -> Array:
        single = scores.shape[1] == 1 and len(self.labels) == 2
        return np.hstack([self.total - scores, scores]) if single else scores


@dataclass(frozen=True, eq=False)
class PairwiseClassifier(Classifier):
    """Each score is one pair of labels' vote, for the earlier one if it is positive.

    With `calibration`, the slope and offset of each pair's sigmoid, the output is probabilities.
    """

    calibration: Array | None = None

    def _width(self) -> int:
        return max(len(self.labels), self.scorer.width if self.calibration is None else 0)

    def _decide(self, scores: Array) -> tuple[Array, Array]:
        count = len(self.labels)
        first, second = np.triu_indices(count, 1)
        votes = (np.where(scores > 0, first, second)[..., None] == np.arange(count)).sum(1)
        if self.calibration is None:
            return votes.argmax(1), self._two_sided(scores)
        slopes, offsets = self.calibration
        chances = _logistic(-(scores * slopes + offsets)).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        beats = np.zeros((len(scores), count, count))
        beats[:, first, second], beats[:, second, first] = chances, 1 - chances
        return votes.argmax(1), _coupled(beats)


def pairwise_weights(coefficients: Array, vectors_per_class: Array) -> Array:
    """A row of weights on the support vectors for each pair of classes, from libsvm's table."""
    owner = np.repeat(np.arange(len(vectors_per_class)), vectors_per_class)
    table = coefficients.reshape(len(vectors_per_class) - 1, len(owner))
    pairs = itertools.combinations(range(len(vectors_per_class)), 2)
    return np.array([table[j - 1] * (owner == i) + table[i] * (owner == j) for i, j in pairs])


def _row_count(scorer: Scorer, x: Fact) -> Dim:
    expect_rank(x, 0, "features", 1, 2)
    scorer.check_features(x.shape[-1])
    return x.shape[0] if x.ndim == 2 else 1


def _rows(x: Array) -> Array:
    return np.array(x, np.float64, order="C", ndmin=2)


def _logistic(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _transformed(scores: Array, transform: str) -> Array:
    if transform == "SIGN":
        return np.where(scores > 0, 1, -1)
    if transform == "LOGISTIC":
        return _logistic(scores)
    if transform == "PROBIT":  # by Winitzki's approximation of erfinv, as the runtimes have it
        log, a = np.log(4 * scores * (1 - scores)), 0.147
        middle = 2 / (math.pi * a) + log / 2
        return np.sign(scores - 0.5) * np.sqrt(2 * (np.sqrt(middle**2 - log / a) - middle))
    if transform in ("SOFTMAX", "SOFTMAX_ZERO"):
        powers = np.exp(scores - scores.max(1, keepdims=True))
        if transform == "SOFTMAX_ZERO":
            powers[np.abs(scores) <= _LEAST_CHANCE] = 0
        return powers / powers.sum(1, keepdims=True)
    return scores


def _coupled(beats: Array) -> Array:
    """Class probabilities from the chance that each beats each other one (Wu, Lin and Weng).

    The search stops where libsvm's does, because models were validated against that.
    """
    count = beats.shape[1]
    form = np.eye(count) * np.square(beats).sum(1)[:, None] - beats * beats.mT
    chances = np.full(beats.shape[:2], 1 / count)
    for _ in range(max(100, count)):
        moving = None
        for label in range(count):
            slopes = np.einsum("nij,nj->ni", form, chances)
            gaps = (chances * slopes).sum(1, keepdims=True) - slopes
            if moving is None:
                moving = np.abs(gaps).max(1) >= 0.005 / count
                if not moving.any():
                    return chances
            chances[:, label] += moving * gaps[:, label] / form[:, label, label]
            chances /= chances.sum(1, keepdims=True)
    return chances
