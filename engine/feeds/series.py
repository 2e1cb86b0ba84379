"""The ways to get many runs: from a plan, or from a script's own feeds."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from opscope.engine.errors import FeedError
from opscope.engine.feeds.carrying import carried_pairs, check_pairs
from opscope.engine.feeds.conform import conform, input_layout
from opscope.engine.feeds.file_runs import FileRuns
from opscope.engine.feeds.generation import Generation
from opscope.engine.feeds.loading import SCRIPT, Feeding, completed
from opscope.engine.feeds.runs import Outputs, Run, Runs, carried_feeds
from opscope.engine.feeds.samples import complete_feeds
from opscope.engine.feeds.sources import FeedPlan
from opscope.engine.graph.model import Model


def open_runs(
    model: Model, plan: FeedPlan, evaluate: Callable[[dict[str, Any]], Outputs] | None = None
) -> Runs:
    """`for run in open_runs(...)` gives each `run.feeds`. A plan for one run gives one.

    `evaluate` runs the model. It is called only when the next run depends on outputs that the
    loop has not left in `run.outputs`.
    """
    runs = Generation(model, plan) if plan.generates else FileRuns(model, plan)
    runs.evaluate = evaluate
    return runs


def run_each(
    model: Model,
    many_feeds: Iterable[Mapping[str, Any]],
    carry: Mapping[str, str] | None,
    evaluate: Callable[[dict[str, Any]], dict[str, Any]],
) -> Iterator[dict[str, Any]]:
    """A pair that was asked for beats a later run's own feed, which beats an evident pair."""
    if isinstance(many_feeds, Mapping):
        raise FeedError("give a list of feeds, one for each run, and not the feeds of one run")
    check_pairs(model, carry or {})

    def each() -> Iterator[dict[str, Any]]:
        pairs, state = dict(carry or {}), None
        for given in many_feeds:
            if not isinstance(given, Mapping):
                raise FeedError(f"a run's feeds are arrays by name, not {type(given).__name__}")
            if state is None:
                if carry is None:
                    pairs = _evident(model, given)
                start = complete_feeds(model, given, states=pairs.values())[0] if pairs else {}
                feeds = {name: start[name] for name in pairs.values()} | dict(given)
            else:
                feeds = {**state, **given} if carry is None else {**given, **state}
            outputs = evaluate(feeds)
            # Copies, since the caller may change the outputs before it asks for the next.
            state = {n: x.copy() for n, x in carried_feeds(model, pairs, outputs).items()}
            yield outputs

    return each()


class ListedRuns(Runs):
    """A script's feeds. An evident pair is not carried if the second run has a feed for it."""

    def __init__(
        self, model: Model, many_feeds: Iterable[Mapping[str, Any]], carry: Mapping[str, str] | None
    ) -> None:
        super().__init__(model, FeedPlan())
        check_pairs(model, carry or {})
        copies = map(copy.deepcopy, many_feeds)  # a generator may fill one array again each time
        if not (start := list(islice(copies, 2))):
            raise FeedError("the list of feeds is empty")
        later = start[1] if start[1:] else ()
        evident = _evident(model, start[0]) if carry is None else {}
        self.carry = dict(carry or {o: name for o, name in evident.items() if name not in later})
        self._waiting, self._is_chosen = chain(start, copies), carry is not None

    def first(self) -> Run:
        return Run(0, "", self._feeding(next(self._waiting)), begins=True)

    def after(self, run: Run, outputs: Outputs, leader: Run | None = None) -> Run | None:
        if (given := next(self._waiting, None)) is None:
            return None
        begins = not self._is_chosen and any(name in given for name in self.carry.values())
        state = {} if begins else carried_feeds(self.model, self.carry, outputs)
        return Run(run.index + 1, "", self._feeding({**given, **state}), begins=begins)

    def _feeding(self, given: Mapping[str, Any]) -> Feeding:
        graph = self.model.graph
        feeds = {name: conform(name, x, input_layout(graph, name)) for name, x in given.items()}
        return completed(self.model, Feeding({}, {}).overridden(feeds, SCRIPT), self.carry.values())


def _evident(model: Model, given: Collection[str]) -> dict[str, str]:
    """The first feeds may hold a state's start, so what they name is not always data."""
    named = carried_pairs(model, {}, (), model.graph.inputs)
    data = [name for name in model.graph.inputs if name in given and name not in named.values()]
    is_complete = all(name in given for name in model.graph.required_inputs)
    return carried_pairs(model, named, data[:1] if is_complete else data)
