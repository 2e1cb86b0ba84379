"""What a narrower type would do to a model on some runs, and the search for what to keep."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from opscope.engine.collector import collecting_rarely
from opscope.engine.dialects.registry import Binder
from opscope.engine.errors import FeedError, InternalError, RunError
from opscope.engine.feeds.conform import conform_feeds
from opscope.engine.feeds.runs import Runs
from opscope.engine.feeds.samples import describe_sample
from opscope.engine.feeds.sources import SAMPLE
from opscope.engine.formats.files.on_disk import check_weights
from opscope.engine.graph.model import Model
from opscope.engine.precision.calibration import Calibrator
from opscope.engine.precision.conversion import Conversion
from opscope.engine.precision.distance import Outputs, distances, relative, sizes
from opscope.engine.precision.edit import Written
from opscope.engine.precision.hazards import Hazard, HazardWatch
from opscope.engine.precision.ordering import Forecast
from opscope.engine.precision.probes import Prober, machine_for
from opscope.engine.precision.ranking import Case, Progress, Ranking
from opscope.engine.precision.types import FLOATS, INT8
from opscope.engine.runtime.machine import Machine
from opscope.engine.runtime.store import Store
from opscope.engine.session import Session

ENOUGH_RUNS = 8  # to set a quarter of them aside
_FAINT = 0.1  # of an output's usual norm


class Errors:
    """Of each output over all runs, and the worst over those that were set aside.

    `worst` is what a bound is held against.
    """

    def __init__(self, study: Study, found: Sequence[Any]) -> None:
        size, unseen = study.sizes[: len(found)], [i for i in study.unseen if i < len(found)]
        by_output = map(float, relative(np.sum(found, 0), size.sum(0)))
        self.outputs = dict(zip(study.cases[0].outputs, by_output, strict=True))
        self.error = max(self.outputs.values())
        self.unseen: float | None = None
        self.worst, self.are_unseen_faint = self.error, False
        if unseen:
            distance, own = np.array(found)[unseen].sum(0), size[unseen].sum(0)
            self.unseen = float(relative(distance, own).max())
            # Where a detector finds nothing, any difference is large beside its output.
            least = _FAINT**2 * len(unseen) * size.mean(0)
            fair = float(relative(distance, np.maximum(own, least)).max())
            self.worst, self.are_unseen_faint = max(self.error, fair), bool((own < least).any())


class Study:
    """Making one runs the model many times. `progress` is called often, and may raise to cancel.

    `obstacles` has the nodes that cannot be narrow, and `risks` those that had better not be,
    each with its reason. `unseen` numbers the runs that are used only to judge.
    """

    @collecting_rarely()
    def __init__(
        self,
        model: Model,
        to: str,
        runs: Iterable[Mapping[str, Any]],
        progress: Progress = lambda *_: None,
        sampled: Sequence[str] = (),
        keep: Iterable[str] = (),
    ) -> None:
        check_weights(model)
        progress(0, "Simplifying")
        self.conversion = Conversion(model, to)
        self.conversion.prepared.labels(keep)  # a mistyped name should not wait for the runs
        self.model, self.to, self.sampled = model, self.conversion.to, sampled
        feeds = []
        for each in runs:
            progress(0.02, "Reading the inputs")
            feeds.append(conform_feeds(model.graph, each))
        if not feeds:
            raise FeedError("give the feeds of at least one run")
        count = len(feeds) // 4 if len(feeds) >= ENOUGH_RUNS else 0
        self.unseen = sorted(map(int, np.random.default_rng(0).permutation(len(feeds))[:count]))
        self.hazards: list[Hazard] = []
        self.remarks: Sequence[str] = ()  # on the runs, such as the files that were skipped
        self.obstacles: dict[str, str] = {}
        self.risks: dict[str, str] = {}
        self.cases: list[Case] = []
        self._measured: dict[frozenset[str], Errors] = {}
        self._latest: tuple[frozenset[str], Written] | None = None
        prober = Prober(self.conversion)
        if self.to != INT8:
            self._find_hazards(feeds, _part(progress, 0.02, 0.1))
        self._survey(prober, feeds, _part(progress, 0.1, 0.2))
        labels = [label for label in self.conversion.candidates if label not in self.obstacles]
        ranking = Ranking(self.conversion, prober, labels, _part(progress, 0.2, 1))
        seen = [case for index, case in enumerate(self.cases) if index not in self.unseen]
        ranking.measure(seen, [label for label in labels if label in self.risks])
        self.harms = dict(sorted(ranking.harms.items(), key=lambda entry: -entry[1].error))
        self.forecast = Forecast(ranking.sources(), self.shares)

    def written(self, kept: Set[str]) -> Written:
        """The model with these nodes kept in float. Only the latest is remembered."""
        if (latest := self._latest) is None or latest[0] != kept:
            self._latest = None
            latest = self._latest = frozenset(kept), self.conversion.write(kept)
        return latest[1]

    def measure(self, kept: Set[str], progress: Progress = lambda *_: None) -> Errors:
        """Writes the model with these nodes kept in float, and runs it on everything."""
        if (key := frozenset(kept)) not in self._measured:
            session = Session(self.written(kept).model)

            def run(feeds: Mapping[str, Any]) -> Outputs | None:
                try:
                    return session.run(feeds, False, True, 0)
                except InternalError:
                    raise
                except RunError:
                    return None

            self._measured[key] = self.errors_of(run, progress, "Measuring a choice")
        return self._measured[key]

    @property
    def measured(self) -> dict[frozenset[str], Errors]:
        return dict(self._measured)

    def errors_of(
        self, run: Callable[[Any], Outputs | None], progress: Progress, title: str
    ) -> Errors:
        """`run` gives None for a run that fails."""
        found = []
        for index, (feeds, expected) in enumerate(self.cases):
            progress(index / len(self.cases), title)
            got = run(feeds)
            found.append(
                np.full(len(expected), math.inf) if got is None else distances(got, expected)
            )
        return Errors(self, found)

    def _find_hazards(self, runs: Sequence[dict[str, Any]], progress: Progress) -> None:
        """In the model as the user has it, before simplifying takes some of them away."""
        watch, binder, store = HazardWatch(self.model, FLOATS[self.to]), Binder(self.model), Store()
        for index, feeds in enumerate(runs):
            watch.watch_feeds(feeds)
            machine = machine_for(self.model, binder, store, feeds)
            for finished in _steps(machine):
                progress(index / len(runs), "Looking for overflow")
                watch.watch(machine, finished)
        self.hazards = watch.hazards()

    def _survey(self, prober: Prober, runs: Sequence[dict[str, Any]], progress: Progress) -> None:
        conversion = self.conversion
        calibrator = Calibrator(conversion.prepared, conversion.layers)
        watch = (
            HazardWatch(conversion.prepared.model, FLOATS[self.to]) if conversion.sides else None
        )
        has_subgraphs = any(node.subgraphs for node in self.model.graph.nodes.values())
        work: Counter[str] = Counter()
        by_sizes: dict[Any, Counter[str]] = {}
        for index, feeds in enumerate(runs):
            progress(index / len(runs), "Running in float")
            key = index if has_subgraphs else tuple(getattr(x, "shape", 0) for x in feeds.values())
            is_stepped = (is_new := key not in by_sizes) or watch is not None
            machine = prober.machine(feeds) if is_stepped else prober.float_run(feeds)
            counts = by_sizes.setdefault(key, Counter())
            if watch:
                watch.watch_feeds(feeds)
            for finished in _steps(machine):
                progress(index / len(runs), "Running in float")
                if watch:
                    watch.watch(machine, finished)
                for frame, node in finished if is_new else ():
                    counts[node.label] += frame.results[node.id].multiply_adds
            work.update(counts)
            if index not in self.unseen:
                calibrator.watch(machine)
            self.cases.append(Case(feeds, machine.outputs()))
        self.sizes = np.array([sizes(case.outputs) for case in self.cases])
        conversion.calibration, self.obstacles = calibrator.calibration(), calibrator.obstacles()
        self.risks = watch.at_risk() if watch else {}
        if not work.total():  # then every node counts the same
            work = Counter(conversion.candidates.keys())
        total = work.total()
        self.shares = {label: work[label] / total for label in conversion.candidates}
        # Such as recurrent layers in int8, and the bodies of functions.
        self.beyond_reach = {n: x / total for n, x in work.items() if x and n not in self.shares}


def sampled_inputs(runs: Runs) -> list[str]:
    """Those that get sample data. A zero state is how a real run starts too."""
    feeding = runs.first().feeding
    carried = runs.carry.values()
    return [name for name in unrealistic(feeding.feeds, feeding.sampled) if name not in carried]


def unrealistic(feeds: Mapping[str, Any], made_up: Sequence[str]) -> list[str]:
    """Not an empty cache, nor the masks and positions that go with given tokens."""

    def goes_with_given(name: str) -> bool:
        is_whole = isinstance(x := feeds[name], np.ndarray) and x.dtype.kind in "iub"
        return is_whole and len(made_up) < len(feeds) and describe_sample(name, x) != SAMPLE

    return [n for n in made_up if getattr(feeds[n], "size", 1) and not goes_with_given(n)]


def _steps(machine: Machine) -> Iterable[list[Any]]:
    """The nodes that each step of a run has finished, with their frames."""
    while machine.node is not None:
        machine.finished = []
        machine.step(enter=True)
        yield machine.finished


def _part(progress: Progress, start: float, end: float) -> Progress:
    return lambda done, title: progress(start + (end - start) * (done or 0), title)
