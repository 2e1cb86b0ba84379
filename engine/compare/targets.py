"""What the user can choose to compare with, and the one call that does it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compare import references
from opscope.engine.compare.coded_ends import samples_within_codes
from opscope.engine.compare.comparison import Comparison
from opscope.engine.compare.interface import interface_changes
from opscope.engine.compare.references import Reference
from opscope.engine.compare.runtimes.deployed import runtime_reference
from opscope.engine.compare.runtimes.registry import Deployment
from opscope.engine.compare.sides import Run
from opscope.engine.compare.tolerance import Tolerance
from opscope.engine.compare.torch_reference import IN_TRAINING, is_training, module_outputs
from opscope.engine.feeds.conform import conform
from opscope.engine.feeds.files import read_named
from opscope.engine.formats.detect import read_model
from opscope.engine.graph.model import Model
from opscope.engine.graph.stored import Array
from opscope.engine.runtime.store import Store


class Target(ABC):
    """One can serve again after an edit, with the results that it has kept."""

    store: Store | None = None

    @abstractmethod
    def reference(self, run: Run, wait: Callable[[], None]) -> Reference: ...

    def inputs(self, model: Model, wanted: Iterable[str]) -> dict[str, Any]:
        """The feeds that it brings along, among those that the user has not given."""
        return {}


@dataclass(eq=False)
class OtherModel(Target):
    """`before_resizing` is the first model as its file has it, if sizes were set for the run."""

    title: str
    model: Model
    store: Store = field(default_factory=Store)

    before_resizing: Model | None = field(default=None, kw_only=True)
    feeds: Mapping[str, Any] = field(default_factory=dict, kw_only=True)  # its own, by its names

    def __post_init__(self) -> None:
        self._analysis = Analysis(self.model)
        self._analysis.settle_in_place()

    def reference(self, run: Run, wait: Callable[[], None]) -> Reference:
        reference = references.another_model(
            run, self.title, self._analysis, self.store, wait, self.feeds
        )
        samples = samples_within_codes(run.analysis.model, self.model)
        if made_up := [f"'{n}'" for n, x in samples.items() if np.array_equal(x, run.feeds[n])]:
            note = f"Sample data that the reference's codes hold stood in for {', '.join(made_up)}."
            reference = replace(reference, notes=[*reference.notes, note])
        if self.before_resizing is None:
            return reference
        as_filed = interface_changes(Analysis(self.before_resizing).settled()[0], self._analysis)
        return replace(reference, interface=min(as_filed, reference.interface, key=len))

    def inputs(self, model: Model, wanted: Iterable[str]) -> dict[str, Any]:
        samples = samples_within_codes(model, self.model)
        return {name: samples[name] for name in wanted if name in samples}


@dataclass(eq=False)
class OtherInput(Target):
    title: str
    feeds: Mapping[str, Any]
    store: Store = field(default_factory=Store)

    def reference(self, run: Run, wait: Callable[[], None]) -> Reference:
        return references.another_input(run, self.title, self.feeds, self.store)


@dataclass(eq=False)
class OtherRuntime(Target):
    """`tolerance` says which outputs are wrong enough to look for the cause."""

    deployment: Deployment
    tolerance: Tolerance = field(default_factory=Tolerance)

    def reference(self, run: Run, wait: Callable[[], None]) -> Reference:
        return runtime_reference(run, self.deployment, self.tolerance, wait)


@dataclass(eq=False)
class SavedTensors(Target):
    title: str
    arrays: Mapping[str, Array]

    def reference(self, run: Run, wait: Callable[[], None]) -> Reference:
        return references.saved_tensors(run, self.title, self.arrays, wait)

    def inputs(self, model: Model, wanted: Iterable[str]) -> dict[str, Any]:
        layouts = model.graph.inputs
        return {n: conform(n, self.arrays[n], layouts[n]) for n in wanted if n in self.arrays}


@dataclass(eq=False)
class TorchModule(Target):
    module: Any

    def reference(self, run: Run, wait: Callable[[], None]) -> Reference:
        feeds = {name: run.feeds[name] for name in run.analysis.graph.required_inputs}
        title, arrays = type(self.module).__name__, module_outputs(self.module, feeds)
        reference = references.saved_tensors(run, f"PyTorch's {title}", arrays, wait)
        notes = [IN_TRAINING] * is_training(self.module)
        return replace(reference, notes=[*notes, *reference.notes])


def from_file(path: Path) -> Target:
    if path.suffix.lower() == ".npz":
        return SavedTensors(path.name, read_named(path))
    return OtherModel(path.name, read_model(path))


def compare(
    analysis: Analysis,
    feeds: Mapping[str, Any],
    store: Store,
    target: Target,
    by_hand: Mapping[str, str] | None = None,
    report: Callable[[float | None], None] = lambda _: None,
) -> Comparison:
    """`report` gets the share that is done, if that is known, and may raise to cancel.

    While both sides run on our engine, each has half of the store's budget.
    """
    budget = store.budget
    if target.store is not None:
        store.set_budget(budget - budget // 2)
        target.store.set_budget(max(1, budget // 2))
    try:
        run = Run(analysis.settled()[0] if analysis.invalid else analysis, feeds, store)
        comparison = Comparison(run, target.reference(run, lambda: report(None)), by_hand)
        comparison.measure(report)
    finally:
        store.set_budget(budget)
    return comparison
