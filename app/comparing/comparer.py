"""The window's side of a comparison. The run worker makes it and reads its tensors."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QObject, Signal

from opscope.app.comparing.open_model import OpenModel
from opscope.app.jobs import Job
from opscope.app.shell.window import Window

if TYPE_CHECKING:
    from opscope.app.comparing.compared_feeds import ComparedFeeds
    from opscope.engine.compare.comparison import Comparison
    from opscope.engine.compare.difference import Difference
    from opscope.engine.compare.over_runs import Survey
    from opscope.engine.compare.targets import Target
    from opscope.engine.compare.tolerance import Tolerance
    from opscope.engine.compare.verdict import Verdict
    from opscope.engine.feeds.runs import Run
    from opscope.engine.graph.model import Model

# Reads files, so it is called on the worker.
Choice = Callable[["Model"], "Target"]


class Comparer(QObject):
    changed = Signal()
    finished = Signal()  # a new comparison has come; `changed` went first
    listing_changed = Signal()  # of `lists_structure`

    def __init__(self, window: Window) -> None:
        super().__init__(window.document)
        document = self._document = window.document
        self._runner = window.runner
        self.lists_structure = False
        self._job: Job | None = None
        self.shows_both = True
        self._forget()
        document.opened.connect(self.stop)
        window.windows.changed.connect(self._note_edit)

    def _note_edit(self) -> None:
        """In this window or, as the reference may be open there, in another."""
        if self.comparison:
            self.changed.emit()

    def _forget(self) -> None:
        self.comparison: Comparison | None = None
        self.tolerance: Tolerance | None = None
        self.verdict: Verdict | None = None
        self.origins: Mapping[str, str] = {}  # where the inputs of the comparison came from
        self.fed: ComparedFeeds | None = None
        self.was_modified = False
        self.breaks_on_divergence = False
        self._target: Target | None = None
        self._open_model: OpenModel | None = None  # the target, if another window has it
        self._by_hand: Mapping[str, str] = {}
        self._compared: Any = None
        self.survey: Survey | None = None  # of many runs
        self.pictures: Mapping[str, Any] = {}  # the reference's own options for them
        self._run_index = 0

    @property
    def is_outdated(self) -> bool:
        snapshot = self._document.snapshot
        if self._open_model and self._open_model.newer():
            return True
        return self._compared != (snapshot and snapshot.model, self._runner.plan)

    def start(self, choice: Choice) -> None:
        """If that fails, the comparison on show stays."""
        self._compare(choice, {})

    def again(self, by_hand: Mapping[str, str] | None = None) -> None:
        if (target := self._target) is not None:
            newer = self._open_model.newer() if self._open_model else None
            self._compare(newer or (lambda _: target), {**self._by_hand, **(by_hand or {})})

    def look_at_run(self, index: int) -> None:
        """Bring the debugger to one of many runs, and compare that in detail."""
        self._runner.go_to_run(index)
        if (target := self._target) is not None:
            self._compare(lambda _: target, self._by_hand, keeps_survey=not self.is_outdated)

    def set_pictures(self, options: Mapping[str, Any]) -> None:
        self.pictures = options
        self.again()

    def stop(self) -> None:
        if self._job:
            self._job.cancel()
        self._forget()
        self._changed()

    def set_tolerance(self, **changes: float | None) -> None:
        assert self.tolerance is not None
        self.tolerance = replace(self.tolerance, **changes)
        self._changed()

    def set_breaking(self, breaking: bool) -> None:
        self.breaks_on_divergence = breaking
        self._changed()

    def set_shows_both(self, shows_both: bool) -> None:
        self.shows_both = shows_both
        self.changed.emit()

    def set_lists_structure(self, listed: bool) -> None:
        """Whether the user is looking at the structural changes, and not at the errors."""
        self.lists_structure = listed
        self.listing_changed.emit()

    def selected(self) -> Difference | None:
        """That of the selected tensor, or of the selected node's first matched output."""
        nodes, tensor = self._document.selection
        if self.comparison is None or not self._document.is_editable:
            return None
        ours = (d for d in self.comparison.differences if d.tensor == tensor or d.node.id in nodes)
        blamed = self.verdict and self.verdict.blamed.tensor
        return min(ours, key=lambda found: found.tensor != blamed, default=None)

    def _changed(self) -> None:
        comparison, tolerance = self.comparison, self.tolerance
        self.verdict = comparison.verdict(tolerance) if comparison and tolerance else None
        if self.verdict and (survey := self.survey):
            from opscope.engine.compare.agreement import RunsVerdict

            number = self._run_index + 1
            self.verdict = RunsVerdict.of(self.verdict, survey.each_run, number, survey.notes)
        if comparison and tolerance and self.breaks_on_divergence:
            self._runner.set_check(
                lambda _, outputs: comparison.divergence(outputs, tolerance), self._run_index
            )
        elif self._runner.breakpoints.check:
            self._runner.set_check(None)
        self.changed.emit()

    def _compare(
        self, choice: Choice, by_hand: Mapping[str, str], keeps_survey: bool = False
    ) -> None:
        session, snapshot = self._document.session, self._document.snapshot
        assert session is not None and snapshot is not None
        model, plan, current = snapshot.model, self._runner.plan, self._runner.current_run()
        known, pictures, tolerance = (
            self.survey if keeps_survey else None,
            self.pictures,
            self.tolerance,
        )

        def work(job: Job) -> tuple[Target, Comparison, Survey | None, Run, ComparedFeeds]:
            # Imported late: it loads numba, which would delay the start.
            from opscope.app.comparing.compared_feeds import ComparedFeeds
            from opscope.engine.compare.over_runs import own_pictures, survey
            from opscope.engine.compare.targets import OtherInput, OtherModel, OtherRuntime, compare
            from opscope.engine.compare.tolerance import Tolerance
            from opscope.engine.feeds.series import open_runs

            for slow in ("panels.compare.error_plot", "comparing.sides_view"):
                importlib.import_module(f"opscope.app.{slow}")
            target, surveyed, analysis = choice(model), known, snapshot.analysis
            if known is None and plan.is_many and isinstance(target, OtherModel | OtherRuntime):
                runs = open_runs(model, plan.suited_to(model, snapshot.path))
                limits = tolerance or Tolerance()
                surveyed = survey(
                    analysis, runs, session.store, target, limits, pictures, job.report
                )
            run = surveyed.worst if surveyed and known is None else current(model)
            if isinstance(target, OtherModel):
                is_worst = surveyed is not None and surveyed.worst.index == run.index
                own = own_pictures(model, target.model, plan, run.feeding, pictures)
                target.feeds = surveyed.feeds if surveyed and is_worst else own
            chosen = {*plan.sources, *plan.values, *(run.feeds if plan.text else ())}
            wanted = model.graph.inputs.keys() - chosen
            if isinstance(target, OtherModel):  # it only has better sample data
                wanted &= set(() if surveyed else run.feeding.sampled)
            given = run.feeds | target.inputs(model, wanted)
            pairs = {name: twin for name, twin in by_hand.items() if model.graph.defines(name)}
            comparison = compare(analysis, given, session.store, target, pairs, job.report)
            feeding = run.feeding._replace(feeds=given)
            fed = ComparedFeeds(analysis, plan, feeding, isinstance(target, OtherInput))
            return target, comparison, surveyed, run, fed

        def adopt(outcome: tuple[Target, Comparison, Survey | None, Run, ComparedFeeds]) -> None:
            from opscope.engine.compare.tolerance import Tolerance

            if outcome[0] is not self._target:
                self._open_model = choice if isinstance(choice, OpenModel) else None
            self._target, self.comparison, self.survey, run, self.fed = outcome
            self._by_hand, self._compared, self._run_index = by_hand, (model, plan), run.index
            self.origins = {name: str(path) for name, path in run.feeding.files.items()}
            self.was_modified = snapshot.modified
            self.tolerance = self.tolerance or Tolerance()
            self._changed()
            report = self._runner.report
            is_elsewhere = known is None and self.survey and self._runner.run_index != run.index
            if is_elsewhere and report.finished and not report.patches:
                self._runner.go_to_run(run.index)  # so that the cards show the run that is told of
            self.finished.emit()
            if self.comparison.failure:
                self._document.report(self.comparison.failure)

        self._document.message.emit(None)
        self._job = self._document.run_worker.submit(work, adopt, title="Comparing", key="compare")
