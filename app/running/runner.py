"""The window's side of the debugger: it sends commands to the run worker and holds its report."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QObject, Signal

from opscope.app.document import Document
from opscope.app.jobs import Job
from opscope.app.running.report import Progress, Reading, Report, Request
from opscope.app.settings import settings
from opscope.engine.feeds.sources import FeedPlan, Source
from opscope.engine.runtime.breakpoints import Breakpoints

if TYPE_CHECKING:
    from opscope.app.running.host import Host
    from opscope.engine.feeds.runs import Run
    from opscope.engine.graph.model import Model
    from opscope.engine.graph.node import Node
    from opscope.engine.runtime.debugger import Debugger

Action = Callable[["Debugger"], object]
_SHARE_FOR_PROGRESS = 0.25  # of the GUI thread's time


class Runner(QObject):
    """It runs whatever the document shows: the model, or a graph derived from it."""

    changed = Signal()  # `report`, `busy` or a setting is new
    moved = Signal()  # tensors may have other values
    halted = Signal(str)  # a command has ended: "run", "step", "seek", "patch" or "restart"
    starting = Signal()  # a command is about to take the settings
    progressed = Signal()  # `progress` is new

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._document = document
        self.budget = int(settings().value("run/budget", 0, int)) or None  # type: ignore[call-overload]
        self.thumbnails = bool(settings().value("run/thumbnails", True, bool))
        self._resting_until = 0.0
        self._forget()
        document.opened.connect(self._forget)
        document.shown_changed.connect(self._refresh)
        document.run_worker.progressed.connect(self._job_progressed)
        document.run_worker.finished.connect(self._job_finished)

    def _forget(self) -> None:
        for job in getattr(self, "_jobs", ()):
            job.cancel()
        self.report, self.breakpoints, self.batch_limit = Report(), Breakpoints(), 0
        self.plan, self._heading_for, self._checked_run = FeedPlan(), -1, 0
        self.progress: Progress | None = None  # None unless many runs have been started
        self.watched: tuple[str, ...] = ()
        self._hosts: list[Host] = []  # the worker makes the one host, as importing it is slow
        self._jobs: list[Job] = []
        self._commands: list[Job] = []
        self.progressed.emit()
        self.changed.emit()

    @property
    def busy(self) -> bool:
        return bool(self._commands)

    @property
    def sources(self) -> Mapping[str, Source]:
        return self.plan.sources

    @property
    def run_index(self) -> int:
        return self.progress.index if self.progress else 0

    def run(self) -> None:
        """Go on, through all the runs if there are many. After the end, start again."""
        self._command("run", lambda host: host.play())

    def go_to_run(self, index: int) -> None:
        """Bring the debugger to the end of that run. No breakpoint stops it on the way."""
        self.pause()
        self._heading_for = index
        self._command("seek", lambda host: host.go_to(index))

    def move_by(self, runs: int) -> None:
        start = self._heading_for if self.busy and self._heading_for >= 0 else self.run_index
        last = self.progress.count - 1 if self.progress else 0
        self.go_to_run(min(max(start + runs, 0), last))

    def watch(self, name: str) -> None:
        """Have the timeline keep a tensor's figures too, which takes the runs so far again."""
        self.watched = (*self.watched, name)
        self._command("seek", lambda host: host.measure_again())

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
        """Go back to the start of the current run."""
        self.pause()
        self.command("restart", lambda debugger: debugger.restart(keep_patches))

    def restart_all(self) -> None:
        """Go back to the start of the first run."""
        self.pause()
        self._command("restart", lambda host: host.start_over())

    def reset_state(self) -> None:
        """Fill every mutable buffer again, and start anew."""

        def reset(host: Host) -> None:
            machine = host.debugger.machine
            machine.mutable_buffers.reset(machine.model)
            host.start_over()

        self._command("restart", reset)

    def patch(self, name: str, change: Callable[[Debugger], Any]) -> None:
        """`change` gives the new value, or None to take the patch away. It runs on the worker."""
        self.command("patch", lambda debugger: debugger.patch(name, change(debugger)))

    def command(self, kind: str, action: Action) -> None:
        self._command(kind, lambda host: action(host.debugger))

    def _command(self, kind: str, action: Callable[[Host], object]) -> None:
        if self._document.shown is None:
            return
        self.starting.emit()
        self._heading_for = self._heading_for if kind == "seek" else -1
        outcome: list[str] = []
        title = "Running" if kind in ("run", "seek") else ""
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

    def look(
        self, work: Callable[[Callable[[str], Reading]], Any], done: Callable[[Any], object]
    ) -> Job:
        """`work` runs on the worker, with a function that reads any number of tensors."""
        return self._submit(lambda host, _: work(host.read), done, key="look")

    def feeds(self) -> Callable[[Model], dict[str, Any]]:
        """A function for a worker to call, which gives a model the inputs that are set here."""
        load = self.current_run()
        return lambda model: dict(load(model).feeds)

    def current_run(self) -> Callable[[Model], Run]:
        """As `feeds`, but with the whole run: the one that the user has gone to, or the first."""
        snapshot, plan, hosts = self._document.snapshot, self.plan, self._hosts

        def load(model: Model) -> Run:
            from opscope.engine.feeds.series import open_runs

            current = hosts[0].current_run(model, plan) if hosts else None
            suited = plan.suited_to(model, snapshot.path if snapshot else None)
            return current or open_runs(model, suited).first()

        return load

    def kernel_of(self, node: int) -> str:
        step = self.report.steps.get(node)
        return step.kernel if step else ""

    def set_source(self, name: str, source: Source | None) -> None:
        self.set_plan(self.plan.with_source(name, source))

    def set_values(self, name: str, text: str) -> None:
        """With no text, the input goes back to what it would get otherwise."""
        others = {other: kept for other, kept in self.plan.values.items() if other != name}
        self.change_plan(values=others | ({name: text} if text.strip() else {}))

    def change_plan(self, **changes: Any) -> None:
        self.set_plan(replace(self.plan, **changes))

    def set_plan(self, plan: FeedPlan) -> None:
        if self.progress and plan != self.plan:
            self.pause()
        self.plan = plan
        self._refresh()

    def set_breakpoints(self, **changes: Any) -> None:
        self.breakpoints = replace(self.breakpoints, **changes)
        self.changed.emit()

    def set_check(self, check: Callable[[Node, dict[str, Any]], str] | None, run: int = 0) -> None:
        """Of many runs, it holds only in this one."""
        self._checked_run = run
        self.set_breakpoints(check=check)

    def _breakpoints_in(self, run: int) -> Breakpoints:
        points = self.breakpoints
        return replace(points, check=None) if points.check and run != self._checked_run else points

    def _job_progressed(self) -> None:
        """Showing many runs takes ever longer, and must leave time for a click on Pause."""
        if (began := time.monotonic()) >= self._resting_until:
            self._follow_progress()
            self._resting_until = began + (time.monotonic() - began) / _SHARE_FOR_PROGRESS

    def _follow_progress(self) -> None:
        if (progress := self._hosts[0].progress if self._hosts else None) is not self.progress:
            self.progress = progress
            self.progressed.emit()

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
        self._follow_progress()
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
            self.plan,
            self.batch_limit,
            self.budget,
            self.watched,
        )

        def on_worker(job: Job) -> Any:
            # Imported late: it loads numba, which would delay the start.
            from opscope.app.running.host import Host

            if not hosts:
                hosts.append(Host(request, self._breakpoints_in))
            hosts[0].follow(request)
            return work(hosts[0], job)

        self._jobs.append(document.run_worker.submit(on_worker, done, failed, title, key))
        return self._jobs[-1]

    def _job_finished(self, job: Job) -> None:
        self._jobs = [other for other in self._jobs if other is not job]
        if job in self._commands:
            self._commands.remove(job)
            self.changed.emit()
