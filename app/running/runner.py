"""The window's side of the debugger: it sends commands to the run worker and holds its report."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QObject, Signal

from opscope.app.document import Document
from opscope.app.jobs import Job
from opscope.app.running.report import Reading, Report, Request
from opscope.app.settings import settings
from opscope.engine.feeds.sources import FeedPlan, Source
from opscope.engine.runtime.breakpoints import Breakpoints

if TYPE_CHECKING:
    from opscope.app.running.host import Host
    from opscope.engine.graph.model import Model
    from opscope.engine.graph.node import Node
    from opscope.engine.runtime.debugger import Debugger

Action = Callable[["Debugger"], object]


class Runner(QObject):
    """It runs whatever the document shows: the model, or a graph derived from it."""

    changed = Signal()  # `report`, `busy` or a setting is new
    moved = Signal()  # tensors may have other values
    halted = Signal(str)  # a command has ended: "run", "step", "patch" or "restart"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._document = document
        self.budget = int(settings().value("run/budget", 0, int)) or None  # type: ignore[call-overload]
        self.thumbnails = bool(settings().value("run/thumbnails", True, bool))
        self._forget()
        document.opened.connect(self._forget)
        document.shown_changed.connect(self._refresh)
        document.run_worker.finished.connect(self._job_finished)

    def _forget(self) -> None:
        for job in getattr(self, "_jobs", ()):
            job.cancel()
        self.report, self.breakpoints, self.batch_limit = Report(), Breakpoints(), 0
        self.sources: dict[str, Source] = {}
        self._hosts: list[Host] = []  # the worker makes the one host, as importing it is slow
        self._jobs: list[Job] = []
        self._commands: list[Job] = []
        self.changed.emit()

    @property
    def busy(self) -> bool:
        return bool(self._commands)

    def run(self) -> None:
        """Go on or, after the end, start another run."""

        def go(debugger: Debugger) -> None:
            if debugger.current is None:
                debugger.restart(keep_patches=True)
            debugger.resume()

        self.command("run", go)

    def profile(self) -> None:
        """Run from the start with nothing kept, so that the times leave out one-off preparation."""

        def go(debugger: Debugger) -> None:
            debugger.restart(keep_patches=True)
            debugger.machine.store.forget_runs()
            debugger.resume()

        self.command("run", go)

    def pause(self) -> None:
        for job in self._commands[1:]:
            job.cancel()
        for host in self._hosts:
            host.pause()

    def restart(self, keep_patches: bool = False) -> None:
        self.pause()
        self.command("restart", lambda debugger: debugger.restart(keep_patches))

    def reset_state(self) -> None:
        """Fill every mutable buffer again, and start the run anew."""

        def reset(debugger: Debugger) -> None:
            debugger.machine.mutable_buffers.reset(debugger.machine.model)
            debugger.restart()

        self.command("restart", reset)

    def patch(self, name: str, change: Callable[[Debugger], Any]) -> None:
        """`change` gives the new value, or None to take the patch away. It runs on the worker."""
        self.command("patch", lambda debugger: debugger.patch(name, change(debugger)))

    def command(self, kind: str, action: Action) -> None:
        if self._document.shown is None:
            return
        outcome: list[str] = []
        title = "Running" if kind == "run" else ""
        self._document.message.emit(None)
        job = self._submit(
            lambda host, job: host.command(job, action), lambda _: outcome.append(kind), title=title
        )
        self._commands.append(job)
        # A job of its own, so that a cancelled run still shows how far it got.
        self._submit(lambda host, _: host.report(False, False), lambda r: self._adopt(r, outcome))
        self.changed.emit()

    def read(
        self,
        name: str,
        done: Callable[[Reading], object],
        failed: Callable[[Exception], object] | None = None,
        key: str = "",
    ) -> Job:
        """An evicted tensor is computed again. A later read with the same `key` cancels this."""
        return self._submit(lambda host, _: host.read(name), done, failed, key=key)

    def feeds(self) -> Callable[[Model], dict[str, Any]]:
        """A function for a worker to call, which gives a model the inputs that are set here."""
        snapshot, sources = self._document.snapshot, self.sources

        def load(model: Model) -> dict[str, Any]:
            from opscope.engine.feeds.loading import load_feeds

            path = snapshot.path if snapshot else None
            return load_feeds(model, FeedPlan.remembered(model, path, sources)).feeds

        return load

    def kernel_of(self, node: int) -> str:
        step = self.report.steps.get(node)
        return step.kernel if step else ""

    def set_source(self, name: str, source: Source | None) -> None:
        others = {other: kept for other, kept in self.sources.items() if other != name}
        self.sources = others | ({name: source} if source else {})
        self._refresh()

    def set_breakpoints(self, **changes: Any) -> None:
        self.breakpoints = replace(self.breakpoints, **changes)
        self.changed.emit()

    def set_check(self, check: Callable[[Node, dict[str, Any]], str] | None) -> None:
        self.set_breakpoints(check=check)

    def set_batch_limit(self, limit: int) -> None:
        self.batch_limit = limit
        self._refresh()

    def set_budget(self, nbytes: int) -> None:
        self.budget = nbytes
        settings().setValue("run/budget", nbytes)
        self._refresh()

    def set_thumbnails(self, shown: bool) -> None:
        self.thumbnails = shown
        settings().setValue("run/thumbnails", shown)
        self._refresh()

    def _refresh(self) -> None:
        if self._document.shown is not None:
            self._submit(lambda host, _: host.report(False, False), self._adopt, key="report")
        self.changed.emit()

    def _adopt(self, report: Report, outcome: list[str] | None = None) -> None:
        self.report = replace(report, peak_flops=self.report.peak_flops)
        self.changed.emit()
        for kind in outcome or ():
            self.halted.emit(kind)
        self.moved.emit()
        self._survey()

    def _survey(self) -> None:
        def adopt(report: Report) -> None:
            self.report = report
            self.changed.emit()
            if not report.surveyed:
                self._survey()

        thumbnails = self.thumbnails
        if self.report.steps and not self.busy:
            self._submit(lambda host, _: host.report(True, thumbnails), adopt, key="survey")

    def _submit(
        self,
        work: Callable[[Host, Job], Any],
        done: Callable[[Any], object],
        failed: Callable[[Exception], object] | None = None,
        title: str = "",
        key: str = "",
    ) -> Job:
        document, hosts = self._document, self._hosts
        assert document.session and document.snapshot and document.shown
        request = Request(
            document.session,
            document.snapshot,
            document.shown,
            self.sources,
            self.batch_limit,
            self.budget,
        )

        def on_worker(job: Job) -> Any:
            # Imported late: it loads numba, which would delay the start.
            from opscope.app.running.host import Host

            if not hosts:
                hosts.append(Host(request, lambda: self.breakpoints))
            hosts[0].follow(request)
            return work(hosts[0], job)

        self._jobs.append(document.run_worker.submit(on_worker, done, failed, title, key))
        return self._jobs[-1]

    def _job_finished(self, job: Job) -> None:
        self._jobs = [other for other in self._jobs if other is not job]
        if job in self._commands:
            self._commands.remove(job)
            self.changed.emit()
