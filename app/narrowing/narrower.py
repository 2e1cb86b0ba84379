"""The window's side of a study of precision. The run worker makes it and measures each choice."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Set
from functools import partial
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QObject, Signal

from opscope.app.document import Message
from opscope.app.jobs import Job
from opscope.app.shell.window import Window

if TYPE_CHECKING:
    from opscope.app.narrowing.listing import Listing
    from opscope.engine.analysis.trace import Trace
    from opscope.engine.graph.model import Model
    from opscope.engine.precision.outcome import Outcome
    from opscope.engine.precision.ranking import Progress
    from opscope.engine.precision.study import Study
    from opscope.engine.session import Session

TYPES = ("float16", "bfloat16", "int8")
Limits = tuple[float | None, float | None]  # the largest error and the least share
_NO_LIMITS: Limits = None, None


class Narrower(QObject):
    """`listing` is the choice that was measured last, and `kept` the one that is wanted."""

    changed = Signal()
    studied = Signal()  # a new study has come; `changed` went first
    converted = Signal()

    def __init__(self, window: Window) -> None:
        super().__init__(window.document)
        self._document, self._runner = window.document, window.runner
        self._job: Job | None = None
        self._forget()
        self._document.opened.connect(self.stop)
        self._document.changed.connect(self._follow)
        self._document.shown_changed.connect(self._follow)
        self._runner.changed.connect(self._follow)
        self._document.run_worker.finished.connect(self._job_finished)

    def _forget(self) -> None:
        self.listing: Listing | None = None
        self.kept: frozenset[str] = frozenset()
        self.origins: dict[str, str] = {}
        self._by_hand: frozenset[str] = frozenset()
        self._plan: Any = None
        self._followed: Any = None
        self._conversions: dict[Model, frozenset[str] | None] = {}  # what each one kept
        self._source: Model | None = None  # what those were made of

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    @property
    def applies(self) -> bool:
        """Whether the open revision is the model that was studied, or a conversion of it."""
        return self.listing is not None and self._float_model() is self.listing.outcome.study.model

    @property
    def is_outdated(self) -> bool:
        return not self.applies or self._plan != self._runner.plan

    @property
    def is_converted(self) -> bool:
        """Whether the open revision is the choice on show."""
        snapshot = self._document.snapshot
        return bool(snapshot and self._conversions.get(snapshot.model) == self.kept)

    @property
    def can_convert(self) -> bool:
        if self.listing is None or self.is_busy or self.is_converted:
            return False
        return self.applies and self._document.is_editable and self.listing.has_narrow

    def start(self, to: str) -> None:
        """If that fails or is cancelled, the study on show stays."""
        snapshot, model, plan = self._document.snapshot, self._float_model(), self._runner.plan
        if snapshot is None or model is None:
            return
        before, by_hand = self.listing and self.listing.outcome, self._by_hand
        limits = before.bounds if before and before.to == to else _NO_LIMITS
        origins: dict[str, str] = {}

        def work(progress: Progress) -> Outcome:
            # Imported late: they load numba and pyqtgraph, which would delay the start.
            from opscope.engine.feeds.series import open_runs
            from opscope.engine.precision.choosing import Bounds
            from opscope.engine.precision.outcome import decide
            from opscope.engine.precision.study import Study, sampled_inputs
            from opscope.engine.session import Session

            for slow in ("panels.precision.curve", "comparing.sides_view"):
                importlib.import_module(f"opscope.app.{slow}")
            run = partial(Session(model).run, optimize=False, fallback=True, batch_limit=0)
            runs = open_runs(model, plan.suited_to(model, snapshot.path), run)
            origins.update(runs.first().feeding.origins)
            study = Study(model, to, (x.feeds for x in runs), progress, sampled_inputs(runs))
            study.remarks = list(runs.notes)
            return decide(
                study, Bounds(*limits), study.conversion.keepable(by_hand), False, progress
            )

        def begin() -> None:
            self._plan, self.origins = plan, origins
            # An earlier conversion may still be replaced, but is no choice of this study.
            earlier = self._conversions if model is self._source else ()
            self._conversions, self._source = dict.fromkeys(earlier), model

        self._submit(work, f"Measuring {to}", begin, self.studied.emit)

    def stop(self) -> None:
        if self._job:
            self._job.cancel()
        self._job = None
        self._forget()
        self.changed.emit()

    def set_limits(self, limits: Limits) -> None:
        """Search for the best choice within them. What was kept by hand stays."""
        from opscope.engine.precision.choosing import Bounds
        from opscope.engine.precision.outcome import decide

        study, by_hand = self._study, self._by_hand
        self._submit(
            lambda progress: decide(study, Bounds(*limits), by_hand, False, progress), "Choosing"
        )

    def pick(self, kept: Set[str]) -> None:
        """Measure this very choice, such as a point of the curve."""
        from opscope.engine.precision.choosing import Bounds
        from opscope.engine.precision.outcome import Outcome

        self.kept = frozenset(kept)
        choice = partial(Outcome, self._study, self.kept, Bounds(), self._by_hand)
        self._submit(choice, "Measuring a choice")

    def selected(self) -> frozenset[str]:
        """The selected nodes that can be kept in float, by their names in the study."""
        ids, shown = set(self._document.selection.nodes), self._document.shown
        if not (ids and shown and self.applies and self._document.is_editable):
            return frozenset()
        labels = (node.label for _, node in shown.model.walk() if node.id in ids)
        return self._study.conversion.keepable(labels)

    def toggle(self, labels: Set[str]) -> None:
        """Keep them in float or, if they all are, make them narrow."""
        obstacles = self._study.obstacles
        if not labels <= self.kept:
            self._keep(labels)
        elif free := labels - obstacles.keys():
            self._by_hand -= free
            self.pick(self.kept - free)
        elif labels:
            name = min(labels)
            self._tell(f"'{name}' must stay in float: {obstacles[name]}.")

    def keep_found(self, query: str) -> None:
        from opscope.engine.precision.searching import nodes_found

        snapshot, conversion = self._document.snapshot, self._study.conversion
        assert snapshot is not None

        def keep(found: Iterable[str]) -> None:
            if not (self.listing and self._study.conversion is conversion):
                return
            if labels := conversion.keepable(found):
                self._keep(labels)
            else:
                self._tell(f"'{query}' finds no node that would compute in {conversion.to}.")

        self._document.view_worker.submit(lambda _: nodes_found(query, snapshot.analysis), keep)

    def convert(self) -> None:
        """One step of the history. It takes the place of an earlier conversion of this model."""
        if self.listing is None or not self.can_convert:
            return
        document, outcome = self._document, self.listing.outcome
        made: list[Model] = []

        def apply(session: Session) -> Trace:
            trace = session.apply(outcome.edit)
            made.append(session.model)
            return trace

        def applied() -> None:
            if self.listing and self._study is outcome.study:
                self._conversions[made[0]] = outcome.kept
                self.changed.emit()
                self.converted.emit()
                self._check(outcome)

        if document.snapshot and document.snapshot.model in self._conversions:
            document.undo()
        document.change(apply, applied, f"Converting to {outcome.to}")

    def _check(self, outcome: Outcome) -> None:
        from opscope.engine.precision import deployed

        def work(progress: Progress) -> Outcome:
            outcome.check = deployed.check(outcome.study, outcome.written.model, progress)
            return outcome

        if outcome.check is None and not self.is_busy and deployed.is_installed():
            self._submit(work, "Checking")

    @property
    def _study(self) -> Study:
        assert self.listing is not None
        return self.listing.outcome.study

    def _float_model(self) -> Model | None:
        model = self._document.snapshot.model if self._document.snapshot else None
        return self._source if model in self._conversions else model

    def _keep(self, labels: Set[str]) -> None:
        self._by_hand |= labels
        self.pick(self.kept | labels)

    def _tell(self, text: str) -> None:
        self._document.message.emit(Message("info", text))

    def _submit(
        self,
        work: Callable[[Progress], Outcome],
        title: str,
        before: Callable[[], object] = lambda: None,
        after: Callable[[], object] = lambda: None,
    ) -> None:
        earlier = self.listing

        def on_worker(job: Job) -> Listing:
            from opscope.app.narrowing.listing import Listing

            def progress(done: float | None, text: str) -> None:
                job.title = text or job.title  # a text of its own would be sent on every call
                job.report(done)

            return Listing(work(progress), earlier)

        def adopt(listing: Listing) -> None:
            before()
            self._show(listing)
            after()

        self._job = self._document.run_worker.submit(on_worker, adopt, title=title, key="precision")
        self.changed.emit()

    def _show(self, listing: Listing | None) -> None:
        self.listing = listing
        if listing:
            self.kept, self._by_hand = listing.outcome.kept, frozenset(listing.outcome.by_hand)
        self.changed.emit()

    def _job_finished(self, job: Job) -> None:
        """It comes before the job's result, and alone if the job failed or was cancelled."""
        if job is self._job:
            self._job = None
            self._show(self.listing)

    def _follow(self) -> None:
        document = self._document
        state = document.snapshot and document.snapshot.model, self._runner.plan
        if self.listing and self._followed != (*state, document.is_editable):
            self._followed = *state, document.is_editable
            self.changed.emit()
