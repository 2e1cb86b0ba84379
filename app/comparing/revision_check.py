"""Tells whether an edit of the whole model has kept the outputs, on the current inputs."""

from __future__ import annotations

from PySide6.QtCore import QObject, Signal

from opscope.app.comparing import choices
from opscope.app.jobs import Job
from opscope.app.shell.window import Window
from opscope.engine.errors import InternalError, OpscopeError


class RevisionCheck(QObject):
    """It leaves alone any comparison that the user has open."""

    told = Signal(str, bool)  # the verdict, and whether it is a cause for concern

    def __init__(self, window: Window) -> None:
        super().__init__(window.document)
        self._document, self._runner = window.document, window.runner
        self._job: Job | None = None

    def cancel(self) -> None:
        if self._job:
            self._job.cancel()
        self._job = None

    def start(self) -> None:
        session, snapshot = self._document.session, self._document.snapshot
        assert session is not None and snapshot is not None
        choice, feeds = choices.previous(session, snapshot), self._runner.feeds()

        def work(job: Job) -> tuple[str, bool]:
            from opscope.engine.compare.targets import compare
            from opscope.engine.compare.tolerance import Tolerance

            model = snapshot.model
            try:
                found = compare(
                    snapshot.analysis, feeds(model), session.store, choice(model), report=job.report
                )
            except InternalError:
                raise
            except OpscopeError as error:
                return f"Cannot tell whether the outputs are the same: {error}", True
            if found.failure:
                raise found.failure
            verdict = found.verdict(Tolerance())
            stopped = f" It stopped at {verdict.stopped}." if verdict.stopped else ""
            return verdict.headline + stopped, not verdict.outputs_agree

        def done(outcome: tuple[str, bool]) -> None:
            if self._job is job:
                self.told.emit(*outcome)

        self.cancel()
        worker = self._document.run_worker
        self._job = job = worker.submit(work, done, title="Comparing", key="revision check")
