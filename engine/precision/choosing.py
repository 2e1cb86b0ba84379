"""Picks the nodes to keep in float. The forecast proposes, and a run of the real model decides."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from opscope.engine.errors import OpscopeError
from opscope.engine.precision.ordering import Point
from opscope.engine.precision.study import Study

# With no bound, a node stays in float if its own harm is above this.
_BREAKING = {"float16": 0.01, "bfloat16": 0.05, "int8": 0.1}
_NEGLIGIBLE = 1.05  # a forecast within this factor of the least is not worth more Casts
_CLOSE_SHARE = 0.005
_MOST_TRIES = 8

Judge = Callable[[frozenset[str]], float]  # the error with these nodes kept, from real runs


class Bounds(NamedTuple):
    max_error: float | None = None
    min_share: float | None = None

    def check(self) -> None:
        if self.max_error is not None and not 0 <= self.max_error < math.inf:
            raise OpscopeError(f"the largest error must be 0 or more, not {self.max_error}")
        if self.min_share is not None and not 0 <= self.min_share <= 1:
            raise OpscopeError(f"the least share must be from 0 to 1, not {self.min_share}")


def curve(study: Study, keep: Set[str] = frozenset(), min_share: float = 0.0) -> list[Point]:
    """From the largest share down. The nodes at risk are the first to go to float."""
    risky = [label for label in study.harms if label in study.risks]
    points: list[Point] = []
    for point in study.forecast.curve({*keep, *study.obstacles}, risky, min_share):
        kept = _without_futile(study, point.kept, keep)
        if not points or kept != points[-1].kept:
            points.append(point._replace(kept=kept))
    return points


def _without_futile(study: Study, kept: frozenset[str], by_hand: Set[str]) -> frozenset[str]:
    """Keeping a lone activation between narrow nodes adds two Casts and changes no value."""
    neighbours = sides.neighbours if (sides := study.conversion.sides) else {}
    lone = {x for x in kept & neighbours.keys() if neighbours[x].isdisjoint(kept)}
    return kept - {x for x in lone if not (study.shares[x] or x in by_hand or x in study.risks)}


def choose(study: Study, bounds: Bounds, keep: Set[str], error_of: Judge) -> frozenset[str]:
    """The nodes to keep. If the bounds cannot be met, the choice that comes nearest."""
    if bounds.max_error is not None:
        kept = _within_error(study, curve(study, keep), bounds.max_error, error_of)
        if study.forecast.share(kept) >= (bounds.min_share or 0):
            return kept
    if bounds.min_share is not None:
        return _with_share(study, curve(study, keep, bounds.min_share), error_of)
    return _unbroken(study, keep, error_of)


def _with_share(study: Study, points: Sequence[Point], error_of: Judge) -> frozenset[str]:
    last = points[-1]
    if study.conversion.sides is None:
        return last.kept
    safe = [x for x in points if last.kept & study.risks.keys() <= x.kept]
    enough = next(x for x in safe if x.error <= last.error * _NEGLIGIBLE)
    return enough.kept if math.isfinite(error_of(enough.kept)) else last.kept


def _unbroken(study: Study, keep: Set[str], error_of: Judge) -> frozenset[str]:
    harmful = {label for label, harm in study.harms.items() if harm.error > _BREAKING[study.to]}
    risky = study.risks.keys() & study.harms.keys()
    kept = _without_futile(study, frozenset({*keep, *study.obstacles, *risky, *harmful}), keep)
    if math.isfinite(error_of(kept)):
        return kept
    return _within_error(study, curve(study, kept), _BREAKING[study.to], error_of)


def _within_error(
    study: Study, points: Sequence[Point], bound: float, error_of: Judge
) -> frozenset[str]:
    """Narrows down on the first point within the bound, correcting the forecast as it goes."""
    risky = study.risks.keys() & study.harms.keys()
    if len(points) > 1 and not risky <= points[0].kept:  # they go narrow only if nothing else can
        points = points[1:] if points[1].share else points
    bad, good, factor = -1, len(points) - 1, 1.0
    for turn in range(4 * _MOST_TRIES):
        is_found = good < len(points) - 1
        is_close = is_found and points[bad + 1].share - points[good].share < _CLOSE_SHARE
        if good - bad == 1 or (is_found and turn >= _MOST_TRIES) or (is_close and turn > 1):
            break
        between = range(bad + 1, good)
        index = next((i for i in between if points[i].error * factor <= bound), good - 1)
        if turn % 3 == 2 or not 0 < factor < math.inf:  # in case the forecast is no guide
            index = (bad + good) // 2
        error = error_of(points[index].kept)
        factor = error / points[index].error if 0 < points[index].error < math.inf else math.inf
        bad, good = (bad, index) if error <= bound else (index, good)
    return _given_back(study, points[good].kept, points[0].kept, bound, error_of)


def _given_back(
    study: Study, kept: frozenset[str], fixed: Set[str], bound: float, error_of: Judge
) -> frozenset[str]:
    """The last step to float may have been a large one, which leaves room for smaller nodes."""
    forecast, error = study.forecast, error_of(kept)
    start = forecast.point(kept).error
    room = 0.95 * bound * (start / error if start and error else 1)
    fewer = kept
    for label in sorted(kept - fixed, key=lambda label: (-study.shares[label], label)):
        if study.shares[label] and forecast.point(fewer - {label}).error <= room:
            fewer -= {label}
    gains = forecast.share(fewer) - forecast.share(kept) >= _CLOSE_SHARE
    return fewer if gains and error_of(fewer) <= bound else kept
