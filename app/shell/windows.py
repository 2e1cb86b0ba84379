"""The windows of one program. Each has its own model; they share what has been copied."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from PySide6.QtCore import QObject, QPoint, Qt, QTimer, Signal
from PySide6.QtWidgets import QMainWindow

from opscope.app.document import Document
from opscope.app.settings import settings

if TYPE_CHECKING:
    from opscope.engine.editing.copying import Clipping

_CASCADE = QPoint(40, 40)
_POLL_MS = 200


class ModelWindow(QMainWindow):
    """What `Windows` needs of each."""

    document: Document
    # Asked before the model is replaced or closed; it calls its argument to go ahead.
    confirm_leaving: Callable[[Callable[[], object]], object]
    may_close = False

    def remember(self) -> None:
        """Store what the next window should start with."""
        settings().setValue("window/geometry", self.saveGeometry())

    def close_unasked(self) -> None:
        self.may_close = True
        self.close()  # does nothing if the answer came while Qt was still asking


_Window = TypeVar("_Window", bound=ModelWindow)


class Windows(QObject, Generic[_Window]):
    changed = Signal()  # a window has come or gone, or its model has changed

    def __init__(self, build: Callable[[Windows[_Window]], _Window]) -> None:
        super().__init__()
        self._build = build
        self._open: list[_Window] = []
        self.clipping: Clipping | None = None

    def __iter__(self) -> Iterator[_Window]:
        """The oldest first."""
        return iter(tuple(self._open))

    def __len__(self) -> int:
        return len(self._open)

    @property
    def active(self) -> _Window | None:
        return next((w for w in self if w.isActiveWindow()), self._open[-1] if self else None)

    def add(self, window: _Window) -> None:
        self._open.append(window)
        window.document.changed.connect(self.changed)
        self.changed.emit()

    def remove(self, window: _Window) -> None:
        """While other windows go on, this one's memory is freed once its workers have ended."""
        if window not in self._open:
            return
        self._open.remove(window)
        if not self:
            window.document.shut_down(wait_seconds=2)
            return
        window.document.close()  # Qt keeps some parts of a deleted window, and all that they hold
        window.document.shut_down(wait_seconds=0)
        _delete_when_ended(window)

    def new(self, beside: _Window) -> _Window:
        """With the size and the arrangements that `beside` has now."""
        beside.remember()
        window = self._build(self)
        moved = beside.frameGeometry().translated(_CASCADE)
        if beside.screen().availableGeometry().contains(moved):
            window.move(moved.topLeft())
        window.show()
        bring_forward(window)
        return window

    def go_to_next(self, window: _Window) -> None:
        bring_forward(self._open[(self._open.index(window) + 1) % len(self)])

    def close_all(self) -> None:
        """One by one, and no further than the first question that the user cancels."""
        if not self:
            return
        window = next((w for w in self if w.isWindowModified()), self._open[-1])
        if window.isWindowModified():
            bring_forward(window)

        def close() -> None:
            window.close_unasked()
            self.close_all()

        window.confirm_leaving(close)

    def name_of(self, window: _Window) -> str:
        """Its file's name, with the folder if another window's file has that name too."""
        path = _path_in(window)
        if path is None:
            return "Untitled" if window.document.snapshot else "No model"
        others = (other for other in map(_path_in, self) if other and other != path)
        namesakes = [other for other in others if other.name == path.name]
        tails = (path.parts[-count:] for count in range(1, len(path.parts)))
        own = (tail for tail in tails if all(o.parts[-len(tail) :] != tail for o in namesakes))
        return str(Path(*next(own, path.parts)))


def bring_forward(window: ModelWindow) -> None:
    window.setWindowState(window.windowState() & ~Qt.WindowState.WindowMinimized)
    window.raise_()
    window.activateWindow()


def _path_in(window: ModelWindow) -> Path | None:
    snapshot = window.document.snapshot
    return snapshot.path.absolute() if snapshot and snapshot.path else None


def _delete_when_ended(window: ModelWindow) -> None:
    if any(worker.is_alive for worker in window.document.workers):
        QTimer.singleShot(_POLL_MS, window, lambda: _delete_when_ended(window))
    else:
        window.deleteLater()
