"""The window's side of a profile: it has the run worker time the nodes, and colours the cards."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from opscope.app.debugging.measures import logarithmic
from opscope.app.jobs import Job
from opscope.app.marks import Colouring
from opscope.app.running.report import seconds_text
from opscope.app.shell.colour_chooser import BY_OPERATOR
from opscope.app.shell.window import Window
from opscope.engine.compare.runtimes.registry import RUNTIMES, Deployment

if TYPE_CHECKING:
    from opscope.engine.graph.model import Model
    from opscope.engine.profiling.profile import Profile

OWN = "opscope"
TITLES = {OWN: "Opscope"} | {name: each.title for name, each in RUNTIMES.items() if each.profile}
_COLOURS = "profile"


class Deployments(dict[str, Deployment]):
    """The provider and level that the user last chose for each runtime."""

    def __init__(self, _: Window) -> None:
        super().__init__({name: Deployment(name) for name in RUNTIMES})


class Profiler(QObject):
    """`runtime` is a key of `TITLES`, or empty while Steps shows the debugger's own run."""

    changed = Signal()

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._window, self._document = window, window.document
        self.runtime = ""
        self.profile: Profile | None = None
        self._profiled: Model | None = None
        self._job: Job | None = None
        window.colours.add(_COLOURS, "Profile", self._colouring)
        self._document.opened.connect(self.stop)
        self._document.changed.connect(lambda: self.changed.emit() if self.profile else None)
        self._document.run_worker.finished.connect(self._job_finished)

    @property
    def is_outdated(self) -> bool:
        snapshot = self._document.snapshot
        return snapshot is not None and snapshot.model is not self._profiled

    def start(self, runtime: str) -> None:
        if (snapshot := self._document.snapshot) is None:
            return self.stop()
        feeds, deployment = (
            self._window.runner.feeds(),
            self._window.shared(Deployments).get(runtime),
        )

        def work(job: Job) -> Profile:
            # Imported late: it loads numba, which would delay the start.
            from opscope.engine.profiling.measure import profile_model

            runs = [feeds(snapshot.model)]
            return profile_model(snapshot.analysis, runs, deployment, wait=job.report)

        def adopt(profile: Profile) -> None:
            self.runtime, self.profile, self._profiled = runtime, profile, snapshot.model
            if not self._document.is_editable:
                self._document.show(None)
            self._window.colours.choose(_COLOURS)
            self._window.colours.refresh(_COLOURS)
            self._window.show_panel("Steps")
            self._window.make_room("Steps", height=0.32)
            self.changed.emit()

        self._document.message.emit(None)
        title = f"Profiling in {TITLES[runtime]}"
        self._job = self._document.run_worker.submit(work, adopt, title=title, key="profile")
        self.runtime, self.profile = runtime, None
        return self.changed.emit()

    def stop(self) -> None:
        if self._job:
            self._job.cancel()
        self.runtime, self.profile, self._profiled, self._job = "", None, None, None
        if self._window.colours.currentData() == _COLOURS:
            self._window.colours.choose(BY_OPERATOR)
        self.changed.emit()

    def _colouring(self) -> Colouring | None:
        return colouring(self.profile) if self.profile else None

    def _job_finished(self, job: Job) -> None:
        """It comes before the job's result, and alone if the job failed or was cancelled."""
        if job is self._job:
            self._job = None
            self.stop()


def colouring(profile: Profile) -> Colouring | None:
    """A fused node has the colour of the node that took it in."""
    nodes = profile.nodes
    seconds = {t.node.id: nodes[t.fused_into or name].seconds for name, t in nodes.items()}
    found = {node: time for node, time in seconds.items() if time}
    title = f"Time in {profile.runtime.partition(' at ')[0]}"  # the legend has no room for a level
    return logarithmic(title, found, seconds_text) if found else None
