"""What `Workspace.compare` does."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compare import targets
from opscope.engine.compare.agreement import RunsVerdict
from opscope.engine.compare.over_runs import own_pictures, survey
from opscope.engine.compare.runtimes.registry import RUNTIMES, Deployment
from opscope.engine.compare.tolerance import Tolerance
from opscope.engine.compare.torch_reference import IN_TRAINING, as_array, is_module, is_training
from opscope.engine.compare.verdict import Verdict
from opscope.engine.errors import FeedError, OpscopeError
from opscope.engine.feeds.loading import load_given
from opscope.engine.feeds.runs import Runs
from opscope.engine.feeds.samples import complete_feeds
from opscope.engine.feeds.scripted import is_file, picture_choices, plan_of
from opscope.engine.feeds.series import ListedRuns, open_runs
from opscope.engine.feeds.sources import listed
from opscope.engine.runtime.store import Store

_OTHERS = ("channels", "normalise", "mean", "std")


def target_of(reference: Any, tolerance: Tolerance, provider: str, level: str) -> targets.Target:
    if isinstance(reference, str) and reference in RUNTIMES:
        return targets.OtherRuntime(Deployment(reference, provider, level), tolerance)
    if provider or level:
        raise OpscopeError("a provider or a level needs a runtime as the reference")
    if isinstance(reference, targets.Target):
        return reference
    if isinstance(reference, str | os.PathLike):
        return targets.from_file(Path(reference))
    if is_module(reference):
        if is_training(reference):
            warnings.warn(IN_TRAINING, stacklevel=4)  # the script's line, past `taking_turns`
        return targets.TorchModule(reference)
    if isinstance(reference, Mapping):
        arrays = {name: np.asarray(as_array(value)) for name, value in reference.items()}
        return targets.SavedTensors("the given arrays", arrays)
    raise OpscopeError(
        "the reference must be a path, a workspace, a runtime's name, arrays by name or a "
        f"PyTorch module, not {type(reference).__name__}"
    )


@dataclass(frozen=True)
class Comparer:
    analysis: Analysis
    store: Store
    target: targets.Target
    tolerance: Tolerance
    by_hand: Mapping[str, str] | None

    def verdict(self, feeds: Any, options: Mapping[str, Any], path: Path | None) -> Verdict:
        """Options that start with `other_` say how the reference reads pictures."""
        model, target = self.analysis.model, self.target
        theirs = {name: options[f"other_{name}"] for name in _OTHERS if f"other_{name}" in options}
        options = {n: x for n, x in options.items() if n not in {f"other_{t}" for t in theirs}}
        pictures = picture_choices(theirs)
        if pictures and not isinstance(target, targets.OtherModel):
            raise OpscopeError("only a second model can have options of its own for pictures")
        if not isinstance(feeds, Mapping):
            if isinstance(feeds, str | os.PathLike | np.ndarray) or not isinstance(feeds, Iterable):
                raise FeedError("give the feeds by their input's name, or a list of such feeds")
            if pictures or options.keys() - {"carry"}:
                raise FeedError("a list of feeds takes no option but carry")
            return self._of_many(ListedRuns(model, map(_arrays, feeds), options.get("carry")), {})
        feeds = _arrays(feeds)
        if not (options or pictures or any(is_file(model, *feed) for feed in feeds.items())):
            return self._of_one(feeds)
        plan = plan_of(model, path, feeds, options)
        if plan.is_many:
            return self._of_many(open_runs(model, plan), pictures)
        if plan.carry:
            raise FeedError("carry needs several runs: give a list, a folder, chunk or steps")
        feeding = load_given(model, plan)
        if isinstance(target, targets.OtherModel):
            target.feeds = own_pictures(model, target.model, plan, feeding, pictures)
        return self._of_one(feeding.feeds)

    def _of_many(self, runs: Runs, pictures: Mapping[str, Any]) -> Verdict:
        if isinstance(self.target, targets.TorchModule):
            raise OpscopeError("a PyTorch module is the reference of one run: compare each in turn")
        found = survey(self.analysis, runs, self.store, self.target, self.tolerance, pictures)
        if isinstance(self.target, targets.OtherModel):
            self.target.feeds = found.feeds
        note = found.worst.feeding.note
        notes = [*found.notes, f"{note[0].upper()}{note[1:]}."] if note else found.notes
        one = self._of_one(found.worst.feeds)
        return RunsVerdict.of(one, found.each_run, found.worst.index + 1, notes)

    def _of_one(self, feeds: Mapping[str, Any]) -> Verdict:
        """Inputs that are not given come from the reference, or else get sample data."""
        model, target = self.analysis.model, self.target
        given = {**feeds, **target.inputs(model, model.graph.required_inputs.keys() - feeds.keys())}
        sampled: list[str] = []
        if model.graph.required_inputs.keys() - given.keys():
            given, sampled = complete_feeds(model, {n: np.asarray(x) for n, x in given.items()})
        comparison = targets.compare(self.analysis, given, self.store, target, self.by_hand)
        if comparison.failure:
            raise comparison.failure
        if not comparison.twins and not comparison.outputs:
            raise OpscopeError(f"no tensor has a twin in {comparison.reference.title}; give pairs")
        verdict = comparison.verdict(self.tolerance)
        notes = [f"Sample data stood in for {listed(sampled)}."] if sampled else []
        return replace(verdict, notes=[*verdict.notes, *notes])


def _arrays(feeds: Any) -> dict[str, Any]:
    if not isinstance(feeds, Mapping):
        raise FeedError(f"a run's feeds are arrays by name, not {type(feeds).__name__}")
    return {name: as_array(value) for name, value in feeds.items()}
