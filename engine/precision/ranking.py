"""Measures each node's harm: the error at the outputs when it alone is narrow."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.graph.stored import Array
from opscope.engine.precision.conversion import Conversion
from opscope.engine.precision.distance import Outputs, distances, relative, sizes
from opscope.engine.precision.ordering import Source
from opscope.engine.precision.probes import Prober

_MOST_RUNS = 4  # to try each node on
_MOST_PROBES = 1024  # nodes times runs, above which each node is tried on fewer runs
_MOST_ALONE = 400  # above this, nodes are tried in groups, and only the harmful groups are split
_GROUPS, _SPLITS, _PIECES = 48, 32, 4

Progress = Callable[[float | None, str], None]  # the part that is done, and of what


class Case(NamedTuple):
    """One run's feeds, and what the float model gives for them."""

    feeds: Mapping[str, Any]
    outputs: Outputs


class Harm(NamedTuple):
    """A node that was tried with `among - 1` harmless others has an equal part of their error."""

    error: float
    among: int = 1


class Ranking:
    def __init__(
        self, conversion: Conversion, prober: Prober, labels: Sequence[str], progress: Progress
    ) -> None:
        self._conversion, self._prober, self._labels = conversion, prober, labels
        self._progress = progress
        self.harms: dict[str, Harm] = {}
        self.runs = 0  # that each node was tried on
        self._parts: dict[str, dict[str, float]] = {}

    def measure(self, cases: Sequence[Case], suspects: Sequence[str]) -> None:
        """The `suspects` are tried alone in any case."""
        if not self._labels:
            return
        self._choose_cases(cases)
        if len(self._labels) <= _MOST_ALONE or self._conversion.layers:
            self._try([[label] for label in self._labels], 0.1, 1)
            return
        alone = set(suspects[: _MOST_ALONE // 2])
        rest = [label for label in self._labels if label not in alone]
        groups = [*([label] for label in sorted(alone)), *_pieces(rest, _GROUPS)]
        self._try(groups, 0.1, 0.5)
        for turn in range(_SPLITS):
            worst = max(groups, key=lambda x: (len(x) > 1, self.harms[x[0]].error * len(x) ** 0.5))
            if len(worst) == 1:
                break
            groups.remove(worst)
            groups += (pieces := _pieces(worst, _PIECES))
            self._try(pieces, 0.5 + turn / _SPLITS / 2, 0.5 + (turn + 1) / _SPLITS / 2)

    def sources(self) -> list[Source]:
        """Two int8 layers share the rounding of the tensor between them, so it counts once."""
        found, shared = [], defaultdict(dict)  # type: ignore[var-annotated]
        for label, harm in self.harms.items():
            parts = self._parts.get(label, {})
            total = sum(parts.values())
            if not (0 < total < math.inf and math.isfinite(harm.error)):
                parts, total = {"": 1.0}, 1.0
            for name, part in parts.items():
                if name:
                    shared[name][label] = harm.error**2 * part / total
            found.append(Source(frozenset([label]), harm.error**2 * parts[""] / total))
        for name, by_layer in shared.items():
            layers = self._conversion.layers
            if any(layers[label].output == name for label in by_layer):
                found.append(Source(frozenset(by_layer), sum(by_layer.values()) / len(by_layer)))
            else:
                found += [Source(frozenset([label]), x) for label, x in by_layer.items()]
        return found

    def _choose_cases(self, cases: Sequence[Case]) -> None:
        """Those that suffer most when all is narrow, since they decide the error over all."""
        self.runs = max(1, min(len(cases), _MOST_RUNS, _MOST_PROBES // len(self._labels)))
        self._cases, self._started = list(cases), None
        self._size = np.sum([sizes(case.outputs) for case in cases], 0)
        if self.runs == len(cases):
            return
        found = []
        for index, case in enumerate(cases):
            self._progress(0.1 * index / len(cases), "Finding the runs that suffer most")
            found.append(self._distances(case, self._labels))
        order = np.argsort([-relative(each, self._size).max() for each in found], kind="stable")
        self._cases = [cases[index] for index in order[: self.runs]]
        whole, part = sum(found), sum(found[index] for index in order[: self.runs])
        with np.errstate(all="ignore"):
            ratio = part / whole
        # What they show is scaled to all the runs.
        self._size = self._size * np.where(ratio > 0, ratio, self.runs / len(cases))

    def _try(self, groups: Sequence[Sequence[str]], start: float, end: float) -> None:
        totals: list[Any] = [0.0] * len(groups)
        for turn, case in enumerate(self._cases):
            for index, group in enumerate(groups):
                done = (turn + index / len(groups)) / len(self._cases)
                self._progress(start + (end - start) * done, "Measuring each node's harm")
                if not turn and (layer := self._conversion.layers.get(group[0])):
                    self._start(case)
                    with np.errstate(all="ignore"):
                        self._parts[group[0]] = self._prober.parts(layer)
                totals[index] += self._distances(case, group)
        for group, total in zip(groups, totals, strict=True):
            error = float(relative(total, self._size).max()) / math.sqrt(len(group))
            self.harms |= dict.fromkeys(group, Harm(error, len(group)))

    def _start(self, case: Case) -> None:
        if case is not self._started:
            self._prober.start(case.feeds)
            self._started = case  # type: ignore[assignment]

    def _distances(self, case: Case, labels: Sequence[str]) -> Array:
        self._start(case)
        got = self._prober.outputs_with(labels)
        return np.full(len(case.outputs), np.inf) if got is None else distances(got, case.outputs)


def _pieces(labels: Sequence[str], count: int) -> list[list[str]]:
    size = math.ceil(len(labels) / count)
    return [list(labels[start : start + size]) for start in range(0, len(labels), size)]
