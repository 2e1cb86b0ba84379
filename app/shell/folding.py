"""Shrinks an empty panel to its one line, and gives it its height back when it fills."""

from __future__ import annotations

from collections.abc import Mapping

from PySide6.QtCore import QObject, Qt, QTimer
from PySide6.QtWidgets import QDockWidget, QMainWindow, QTabBar

from opscope.app.shell.holder import Holder
from opscope.app.widgets.visibility import is_in_front

_Area = Qt.DockWidgetArea
_STRIPS = (_Area.TopDockWidgetArea, _Area.BottomDockWidgetArea)


class Folding(QObject):
    """Heights are those of a whole set of tabs, since its docks share one."""

    def __init__(self, window: QMainWindow, holders: Mapping[QDockWidget, Holder]) -> None:
        super().__init__(window)
        self._window, self._holders = window, holders
        self._unfolded: dict[QDockWidget, int] = {}  # what each folded dock will go back to
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self.update)

    def update_soon(self) -> None:
        self._soon.start()

    def update(self) -> None:
        for dock in self._fronts():
            if not self._is_foldable(dock):
                self.unfold(dock)
            elif dock in self._unfolded or self._folded_height(dock) < self._height(dock):
                height = self._unfolded.get(dock) or self._height(dock)
                self._unfolded |= dict.fromkeys(self._with_tabs(dock), height)
                self._resize(dock, self._folded_height(dock))

    def unfold(self, dock: QDockWidget) -> None:
        if height := self._unfolded.get(dock):
            for tab in self._with_tabs(dock):
                self._unfolded.pop(tab, None)
            self._resize(dock, max(height, self._height(dock)))

    def unfold_all(self) -> None:
        for dock in self._fronts():
            self.unfold(dock)
        self._unfolded.clear()
        self.update_soon()

    def grow(self, dock: QDockWidget, height: int) -> None:
        """To at least this height, now or when it fills."""
        self.unfold(dock)
        if height > self._height(dock):
            self._resize(dock, height)
        self.update_soon()

    def _fronts(self) -> list[QDockWidget]:
        """The docks in sight, but for those that float."""
        return [
            dock for dock in self._holders if dock.window() is self._window and is_in_front(dock)
        ]

    def _neighbours(self, dock: QDockWidget) -> list[QDockWidget]:
        area_of, tabs = self._window.dockWidgetArea, self._with_tabs(dock)
        return [d for d in self._fronts() if d not in tabs and area_of(d) == area_of(dock)]

    def _is_foldable(self, dock: QDockWidget) -> bool:
        """Something must gain by it: the canvas, or a full panel above or below."""
        if not self._holders[dock].is_empty:
            return False
        has_full = any(not self._holders[other].is_empty for other in self._neighbours(dock))
        return has_full != (self._window.dockWidgetArea(dock) in _STRIPS)

    def _with_tabs(self, dock: QDockWidget) -> list[QDockWidget]:
        return [dock, *self._window.tabifiedDockWidgets(dock)]

    def _height(self, dock: QDockWidget) -> int:
        if all(tab.isHidden() for tab in self._window.tabifiedDockWidgets(dock)):
            return dock.height()
        bars = self._window.findChildren(QTabBar, options=Qt.FindChildOption.FindDirectChildrenOnly)
        return dock.height() + max((bar.height() for bar in bars if bar.isVisible()), default=0)

    def _folded_height(self, dock: QDockWidget) -> int:
        holder = self._holders[dock]
        return self._height(dock) - holder.height() + holder.height_when_empty()

    def _resize(self, dock: QDockWidget, height: int) -> None:
        window, heights = self._window, {dock: height}
        if height == self._height(dock):
            return
        if window.dockWidgetArea(dock) not in _STRIPS and (others := self._neighbours(dock)):
            # Qt would share the difference out among all of the column, this dock included.
            heights |= {other: self._height(other) for other in others}
            payer = max(others, key=self._height)
            heights[payer] = max(heights[payer] + self._height(dock) - height, 1)
        window.resizeDocks(list(heights), list(heights.values()), Qt.Orientation.Vertical)
        lay_out(window)


def lay_out(window: QMainWindow) -> None:
    """Qt would wait for the event loop, and until then the docks have their old sizes."""
    if layout := window.layout():
        layout.activate()
