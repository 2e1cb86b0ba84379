"""Scales the docks at the sides with the window. Qt would take all of a change from the canvas."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from PySide6.QtCore import QEvent, QObject, Qt, QTimer
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QDockWidget, QMainWindow

from opscope.app.shell.folding import lay_out
from opscope.app.widgets.visibility import is_in_front

_SIDES = (Qt.DockWidgetArea.LeftDockWidgetArea, Qt.DockWidgetArea.RightDockWidgetArea)


class Widths(NamedTuple):
    """A side without docks has 0."""

    window: int
    left: int
    right: int

    def stored(self) -> str:
        return " ".join(map(str, self))

    @classmethod
    def read(cls, stored: object) -> Widths | None:
        words = str(stored).split()
        is_sound = len(words) == 3 and all(w.isdecimal() and len(w) < 6 for w in words)
        return cls(*map(int, words)) if is_sound and int(words[0]) else None


class Proportions(QObject):
    def __init__(
        self,
        window: QMainWindow,
        docks: Iterable[QDockWidget],
        tabs_width: Callable[[QDockWidget], int],
    ) -> None:
        super().__init__(window)
        self._window, self._docks, self._tabs_width = window, docks, tabs_width
        self._chosen = self._scaled = Widths(1, 0, 0)  # by the user or a plan; and from those
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self.chosen)
        for watched in filter(None, (window, window.centralWidget())):
            watched.installEventFilter(self)

    def chosen(self) -> Widths:
        """As they were last set other than by scaling, so that no rounding adds up."""
        if (now := self._measure()) != self._scaled and now.window == self._scaled.window:
            self._chosen = self._scaled = now
        return self._chosen

    def follow(self, widths: Widths | None, least: int = 0) -> None:
        """With None, the docks keep the widths that they have, if those reach `least`."""
        window = self._window
        lay_out(window)
        if widths is None:
            widths = Widths(window.width(), *(w and max(w, least) for w in self._measure()[1:]))
        self._chosen = widths
        if widths != self._measure():
            wanted = {
                dock: max(had * window.width() // widths.window, min(had, self._tabs_width(dock)))
                for dock, had in zip(self._fronts(), widths[1:], strict=True)
                if dock and had
            }
            window.resizeDocks(list(wanted), list(wanted.values()), Qt.Orientation.Horizontal)
            lay_out(window)
        self._scaled = self._measure()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QResizeEvent):
            if watched is self._window and self._window.width() != self._scaled.window:
                self.follow(self._chosen)
            self._soon.start()
        return False

    def _fronts(self) -> list[QDockWidget | None]:
        window = self._window
        docked = [d for d in self._docks if d.window() is window and is_in_front(d)]
        return [next((d for d in docked if window.dockWidgetArea(d) == s), None) for s in _SIDES]

    def _measure(self) -> Widths:
        return Widths(self._window.width(), *(d.width() if d else 0 for d in self._fronts()))
