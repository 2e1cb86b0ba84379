"""Arranges the panels, hides them behind the welcome page, and remembers where they were."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum

from PySide6.QtCore import QByteArray, QDataStream, QObject, Qt, QTimer
from PySide6.QtWidgets import QDockWidget, QMainWindow, QTabWidget, QWidget

from opscope.app.settings import settings

_Area = Qt.DockWidgetArea
_STATE_VERSION = 1


class Place(Enum):
    """Where a panel docks until the user moves it. The panels of one place share a set of tabs."""

    LEFT = _Area.LeftDockWidgetArea, 0.185, 0.0
    UPPER_RIGHT = _Area.RightDockWidgetArea, 0.29, 0.36
    LOWER_RIGHT = _Area.RightDockWidgetArea, 0.0, 0.5
    BOTTOM = _Area.BottomDockWidgetArea, 0.0, 0.2

    def __init__(self, area: Qt.DockWidgetArea, width: float, height: float) -> None:
        """The sizes are shares of the window. With 0, the place takes what the others leave it."""
        self.area, self.width, self.height = area, width, height


class DockArrangement(QObject):
    def __init__(self, window: QMainWindow) -> None:
        super().__init__(window)
        self._window = window
        self._docks: dict[QDockWidget, tuple[Place, int]] = {}
        self._are_shown = False
        stored = settings().value("window/docks")
        self._state = stored if isinstance(stored, QByteArray) else None
        window.setDockOptions(window.dockOptions() | QMainWindow.DockOption.GroupedDragging)
        window.setTabPosition(_Area.AllDockWidgetAreas, QTabWidget.TabPosition.North)
        window.setCorner(Qt.Corner.BottomRightCorner, _Area.RightDockWidgetArea)
        self._retitle_soon = QTimer(self, singleShot=True, interval=0)
        self._retitle_soon.timeout.connect(self._retitle)

    def add(self, dock: QDockWidget, place: Place, order: int) -> None:
        self._docks[dock] = place, order
        dock.topLevelChanged.connect(lambda: self._retitle_soon.start())
        dock.visibilityChanged.connect(lambda: self._retitle_soon.start())

    def set_shown(self, shown: bool) -> None:
        if shown == self._are_shown:
            return
        self._are_shown = shown
        if not shown:
            self._state = self._window.saveState(_STATE_VERSION)
            for dock in self._docks:
                dock.hide()
        elif self._state and self._window.restoreState(self._state, _STATE_VERSION):
            self._place_newcomers(self._state)
        else:
            self.reset()

    def reset(self) -> None:
        window = self._window
        self.group()
        for _, docks in self._groups():
            for dock in docks:
                dock.show()
            docks[0].raise_()
        firsts = [(docks[0], place) for place, docks in self._groups()]
        widths = {dock: int(p.width * window.width()) for dock, p in firsts if p.width}
        heights = {dock: int(p.height * window.height()) for dock, p in firsts if p.height}
        window.resizeDocks(list(widths), list(widths.values()), Qt.Orientation.Horizontal)
        window.resizeDocks(list(heights), list(heights.values()), Qt.Orientation.Vertical)

    def remember(self) -> None:
        if state := self._window.saveState(_STATE_VERSION) if self._are_shown else self._state:
            settings().setValue("window/docks", state)

    def group(self) -> None:
        """It leaves the docks hidden: Qt lays the window out for each visible one that moves."""
        for place, docks in self._groups():
            for dock in docks:
                dock.hide()
                dock.setFloating(False)
                _show_title(dock, len(docks) == 1)
                self._window.addDockWidget(place.area, dock)
                if dock is not docks[0]:
                    self._window.tabifyDockWidget(docks[0], dock)

    def _groups(self) -> Iterator[tuple[Place, list[QDockWidget]]]:
        in_order = sorted(self._docks, key=lambda dock: self._docks[dock][1])
        for place in Place:
            if docks := [dock for dock in in_order if self._docks[dock][0] is place]:
                yield place, docks

    def _place_newcomers(self, state: QByteArray) -> None:
        """Qt leaves a dock that `state` does not know hidden, among whichever docks it finds."""
        for place, docks in self._groups():
            placed = [dock for dock in docks if _knows(state, dock)]
            for dock in [dock for dock in docks if dock not in placed]:
                self._join(dock, place, placed)
                placed.append(dock)

    def _join(self, dock: QDockWidget, place: Place, fellows: list[QDockWidget]) -> None:
        """Put it behind the tabs of those fellows that the user has left in their area."""
        window = self._window
        at_home = [
            other
            for other in fellows
            if not (other.isHidden() or other.isFloating())
            and window.dockWidgetArea(other) == place.area
        ]
        if not at_home:
            window.addDockWidget(place.area, dock)
            dock.show()
            return
        tabs = [at_home[0], *window.tabifiedDockWidgets(at_home[0])]
        front = next((tab for tab in tabs if not tab.visibleRegion().isEmpty()), tabs[0])
        window.tabifyDockWidget(tabs[0], dock)
        for other in sorted(at_home, key=lambda other: self._docks[other][1]):
            if other in tabs and self._docks[other][1] > self._docks[dock][1]:
                window.removeDockWidget(other)  # or it would keep its position
                window.tabifyDockWidget(dock, other)
                other.show()
        dock.show()
        front.raise_()

    def _retitle(self) -> None:
        """A tab names its dock and drags it, so a title bar under it would only take room."""
        for dock in self._docks:
            has_tab = any(other.isVisible() for other in self._window.tabifiedDockWidgets(dock))
            _show_title(dock, not has_tab)


def _knows(state: QByteArray, dock: QDockWidget) -> bool:
    """Qt has no call for this. It stores each dock's name as a QDataStream string."""
    name = QByteArray()
    QDataStream(name, QDataStream.OpenModeFlag.WriteOnly).writeQString(dock.objectName())
    return state.contains(name)


def _show_title(dock: QDockWidget, shown: bool) -> None:
    if not shown and dock.titleBarWidget() is None:
        dock.setTitleBarWidget(QWidget(dock))
    elif shown and (blank := dock.titleBarWidget()):
        dock.setTitleBarWidget(None)  # type: ignore[arg-type]
        blank.deleteLater()
