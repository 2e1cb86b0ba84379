"""Arranges the panels, hides them behind the welcome page, and remembers where they were."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from PySide6.QtCore import QByteArray, QObject, Qt, QTimer
from PySide6.QtWidgets import QDockWidget, QMainWindow, QTabWidget, QWidget

from opscope.app.settings import settings

_Area = Qt.DockWidgetArea
# Each group shares a set of tabs.
_GROUPS = (
    (_Area.LeftDockWidgetArea, ("Inputs", "Outline", "Palette", "History")),
    (_Area.RightDockWidgetArea, ("Inspector", "Summary")),
    (_Area.RightDockWidgetArea, ("Tensor",)),
    (_Area.BottomDockWidgetArea, ("Problems", "Changes", "Steps", "Memory", "Passes", "Compare")),
)
_STATE_VERSION = 1
# Shares of the window, for the first dock of each group.
_WIDTHS = {"Inputs": 0.185, "Inspector": 0.29}
_HEIGHTS = {"Problems": 0.2, "Inspector": 0.36, "Tensor": 0.5}


class DockArrangement(QObject):
    def __init__(self, window: QMainWindow, docks: Mapping[str, QDockWidget]) -> None:
        super().__init__(window)
        self._window, self._docks = window, docks
        self._are_shown = False
        stored = settings().value("window/docks")
        self._state = stored if isinstance(stored, QByteArray) else None
        window.setDockOptions(window.dockOptions() | QMainWindow.DockOption.GroupedDragging)
        window.setTabPosition(_Area.AllDockWidgetAreas, QTabWidget.TabPosition.North)
        window.setCorner(Qt.Corner.BottomRightCorner, _Area.RightDockWidgetArea)
        self._retitle_soon = QTimer(self, singleShot=True, interval=0)
        self._retitle_soon.timeout.connect(self._retitle)
        self._group()
        for dock in docks.values():
            dock.topLevelChanged.connect(lambda: self._retitle_soon.start())
            dock.visibilityChanged.connect(lambda: self._retitle_soon.start())

    def set_shown(self, shown: bool) -> None:
        if shown == self._are_shown:
            return
        self._are_shown = shown
        if not shown:
            self._state = self._window.saveState(_STATE_VERSION)
            for dock in self._docks.values():
                dock.hide()
        elif not self._state or not self._window.restoreState(self._state, _STATE_VERSION):
            self.reset()

    def reset(self) -> None:
        window = self._window
        self._group()
        for _, docks in self._groups():
            for dock in docks:
                dock.show()
            docks[0].raise_()
        for shares, length, direction in (
            (_WIDTHS, window.width(), Qt.Orientation.Horizontal),
            (_HEIGHTS, window.height(), Qt.Orientation.Vertical),
        ):
            titles = [title for title in shares if title in self._docks]
            sizes = [int(shares[title] * length) for title in titles]
            window.resizeDocks([self._docks[title] for title in titles], sizes, direction)

    def remember(self) -> None:
        if state := self._window.saveState(_STATE_VERSION) if self._are_shown else self._state:
            settings().setValue("window/docks", state)

    def _groups(self) -> Iterator[tuple[Qt.DockWidgetArea, list[QDockWidget]]]:
        for area, titles in _GROUPS:
            if docks := [self._docks[title] for title in titles if title in self._docks]:
                yield area, docks

    def _group(self) -> None:
        """It leaves the docks hidden: Qt lays the window out for each visible one that moves."""
        for area, docks in self._groups():
            for dock in docks:
                dock.hide()
                dock.setFloating(False)
                _show_title(dock, len(docks) == 1)
                self._window.addDockWidget(area, dock)
                if dock is not docks[0]:
                    self._window.tabifyDockWidget(docks[0], dock)

    def _retitle(self) -> None:
        """A tab names its dock and drags it, so a title bar under it would only take room."""
        for dock in self._docks.values():
            has_tab = any(other.isVisible() for other in self._window.tabifiedDockWidgets(dock))
            _show_title(dock, not has_tab)


def _show_title(dock: QDockWidget, shown: bool) -> None:
    if not shown and dock.titleBarWidget() is None:
        dock.setTitleBarWidget(QWidget(dock))
    elif shown and (blank := dock.titleBarWidget()):
        dock.setTitleBarWidget(None)  # type: ignore[arg-type]
        blank.deleteLater()
