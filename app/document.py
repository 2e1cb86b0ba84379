"""The open model as the window sees it, and the only source of signals about it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from PySide6.QtCore import QObject, QTimer, Signal

from opscope.app.jobs import Job, Worker
from opscope.app.marks import Marks, Selection
from opscope.engine.errors import InternalError, OpscopeError

if TYPE_CHECKING:
    from opscope.engine.analysis.trace import Trace
    from opscope.engine.editing.base import Edit
    from opscope.engine.session import Session, Snapshot


class Message(NamedTuple):
    """Shown in a banner above the canvas. `level` is info, warning or error."""

    level: str
    text: str
    buttons: tuple[tuple[str, Callable[[], object]], ...] = ()


class Remembered(NamedTuple):
    """Something that comes back when the model is reopened, as JSON data."""

    save: Callable[[], Any]
    restore: Callable[[Any], object]


class Document(QObject):
    """The GUI thread reads snapshots. Only workers touch the session.

    `snapshot` is the model being edited. `shown` is what the canvas, the inspector and the
    debugger work on: the same, or a read-only graph derived from it, such as a compiler stage.
    """

    leaving = Signal()  # the model is about to be replaced or closed
    opened = Signal()  # another model, or none; `changed` follows
    changed = Signal(object)  # `snapshot` is new; the trace of the edit, or None
    shown_changed = Signal(object)  # `shown` is new; the trace, or None
    selection_changed = Signal()
    reveal_requested = Signal()  # bring the selection into view
    marks_changed = Signal()
    message = Signal(object)  # a Message, or None to clear the banner
    crashed = Signal(object)  # an exception that was not raised on purpose

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.session: Session | None = None
        self.snapshot: Snapshot | None = None
        self.shown: Snapshot | None = None
        self.selection, self.marks = Selection(), Marks()
        self.remembered: dict[str, Remembered] = {}
        self.automatic = True
        self._drawn = threading.Event()
        self.model_worker = Worker("model", self)  # opens, edits, analyses and saves
        self.run_worker = Worker("run", self)  # owns the store and every debugger
        self.view_worker = Worker("view", self)  # placement and other work on frozen data
        self.workers = (self.model_worker, self.run_worker, self.view_worker)
        for worker in self.workers:
            worker.failed.connect(self.report)

    @property
    def is_idle(self) -> bool:
        return not any(worker.jobs for worker in self.workers)

    @property
    def is_editable(self) -> bool:
        return self.snapshot is not None and self.shown is self.snapshot

    def open(self, path: Path) -> None:
        """If that fails, the open model stays as it is."""

        def read() -> Session:
            from opscope.engine.session import Session

            return Session.open(path)

        self.load(read, f"Opening {path.name}")

    def load(self, create: Callable[[], Session], title: str) -> None:
        self.model_worker.submit(lambda _: create(), self.adopt, title=title, key="open")

    def after_drawing(self, then: Callable[[], object]) -> None:
        """Once the model that is being opened, if any, has been drawn or refused."""

        def wait_for_drawing(_: object) -> None:  # `adopt` has held this worker up by now
            self.model_worker.submit(lambda _: None, lambda _: then())

        self.model_worker.submit(lambda _: None, wait_for_drawing)

    def close(self) -> None:
        self.adopt(None)

    def apply(self, edit: Edit, then: Callable[[], object] | None = None) -> None:
        """A refusal becomes a message. `then` is called once the edit is in `snapshot`."""
        self.change(lambda session: session.apply(edit), then)

    def undo(self) -> None:
        self.change(lambda session: session.go_to(session.history.position - 1))

    def redo(self) -> None:
        self.change(lambda session: session.go_to(session.history.position + 1))

    def settle(self, ids: Iterable[int] | None = None) -> None:
        self.change(lambda session: session.settle(ids))

    def change(
        self,
        action: Callable[[Session], Trace | None],
        then: Callable[[], object] | None = None,
        title: str = "",
    ) -> None:
        """Do something to the session on the model worker, and publish the snapshot it leaves."""
        session, automatic = self.session, self.automatic
        if session is None:
            return

        def work(_: Job) -> tuple[Trace | None, Snapshot]:
            session.automatic = automatic
            trace = action(session)
            snapshot = session.snapshot
            snapshot.problems  # noqa: B018 (cached here, so that the GUI thread need not find them)
            return trace, snapshot

        def done(outcome: tuple[Trace | None, Snapshot]) -> None:
            if session is self.session:
                self._publish(outcome[1], outcome[0])
                if then:
                    then()

        self.model_worker.submit(work, done, title=title)

    def show(self, derived: Snapshot | None) -> None:
        """Show a graph derived from the model or, with None, the model itself."""
        self.shown = derived or self.snapshot
        self.shown_changed.emit(None)

    def select(self, selection: Selection, reveal: bool = False) -> None:
        if selection != self.selection:
            self.selection = selection
            self.selection_changed.emit()
        if reveal:
            self.reveal_requested.emit()

    def select_name(self, name: str, prefer_tensor: bool = False) -> None:
        """Select and reveal a node by its name or, failing that, a tensor."""
        nodes = () if prefer_tensor or self.shown is None else self.shown.model.walk()
        node = next((node for _, node in nodes if node.label == name), None)
        self.select(Selection((node.id,)) if node else Selection(tensor=name), reveal=True)

    def mark(self, **changes: Any) -> None:
        self.marks = replace(self.marks, **changes)
        self.marks_changed.emit()

    def report(self, error: BaseException) -> None:
        if isinstance(error, OpscopeError) and not isinstance(error, InternalError):
            self.message.emit(Message("error", str(error)))
        else:
            self.crashed.emit(error)

    def shut_down(self, wait_seconds: float) -> None:
        self._drawn.set()
        for worker in self.workers:
            worker.stop(wait_seconds)

    def adopt(self, session: Session | None) -> None:
        self.leaving.emit()
        # The graph is drawn first, with the interpreter to itself; layouts and previews fill in.
        self._drawn.set()
        drawn = self._drawn = threading.Event()
        for worker in (self.model_worker, self.run_worker):
            worker.submit(lambda _: drawn.wait())
        self.session, self.selection, self.marks = session, Selection(), Marks()
        self.snapshot = self.shown = session.snapshot if session else None
        self.message.emit(None)
        self.opened.emit()
        self._publish(self.snapshot, None)
        self.selection_changed.emit()
        self.marks_changed.emit()
        self.view_worker.submit(lambda _: None, lambda _: QTimer.singleShot(0, drawn.set))

        def settle_quietly(session: Session) -> None:
            session.settle()

        self.change(settle_quietly, title="Inferring layouts")

    def _publish(self, snapshot: Snapshot | None, trace: Trace | None) -> None:
        was_source = self.shown is self.snapshot
        self.snapshot = snapshot
        if was_source:
            self.shown = snapshot
        self.changed.emit(trace)
        if was_source:
            self.shown_changed.emit(trace)
