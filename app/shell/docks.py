"""Arranges the panels for each activity, and remembers where the user has put them."""

from __future__ import annotations

from collections.abc import Iterator

from PySide6.QtCore import QByteArray, QDataStream, QObject, Qt, QTimer
from PySide6.QtWidgets import (
    QAbstractButton,
    QDockWidget,
    QMainWindow,
    QTabBar,
    QTabWidget,
    QWidget,
)

from opscope.app.settings import settings
from opscope.app.shell.folding import Folding, lay_out
from opscope.app.shell.holder import Holder
from opscope.app.shell.plans import Activity, Place, Plan, plan_for
from opscope.app.shell.proportions import Proportions, Widths
from opscope.app.theme import theme
from opscope.app.widgets.visibility import is_in_front

__all__ = ["DockArrangement", "Place"]

_Area = Qt.DockWidgetArea
_DIRECT = Qt.FindChildOption.FindDirectChildrenOnly
_STATE_VERSION = 1
_USABLE_WIDTH = 240  # version 0.1.0 stored no widths, and let a panel's contents widen it
# Qt's own icons for these are dark in any theme.
_TITLE_ICONS = {"qt_dockwidget_floatbutton": "dock-window", "qt_dockwidget_closebutton": "close"}


class DockArrangement(QObject):
    def __init__(self, window: QMainWindow) -> None:
        super().__init__(window)
        self._window = window
        self._docks: dict[QDockWidget, tuple[Place, int]] = {}
        self.holders: dict[QDockWidget, Holder] = {}
        self.folding = Folding(window, self.holders)
        self._activity: Activity | None = None  # None while the docks are hidden
        self._states: dict[Activity, QByteArray] = {}  # of those that this window has been in
        self._widths: dict[Activity, Widths] = {}
        self._proportions = Proportions(window, self._docks, self._tabs_width)
        window.setDockOptions(window.dockOptions() | QMainWindow.DockOption.GroupedDragging)
        window.setTabPosition(_Area.AllDockWidgetAreas, QTabWidget.TabPosition.North)
        window.setCorner(Qt.Corner.BottomRightCorner, _Area.RightDockWidgetArea)
        self._tidy_soon = QTimer(self, singleShot=True, interval=0)
        self._tidy_soon.timeout.connect(self._tidy)
        theme.changed.connect(self._tidy_soon.start)

    @property
    def _plan(self) -> Plan:
        return plan_for(self._activity or Activity.EXPLORING, self._window.height())

    def add(self, dock: QDockWidget, widget: QWidget, place: Place, order: int) -> None:
        self._docks[dock], self.holders[dock] = (place, order), Holder(widget)
        dock.setWidget(self.holders[dock])
        for signal in (dock.topLevelChanged, dock.visibilityChanged):
            signal.connect(lambda: self._tidy_soon.start())
        self.holders[dock].fill_changed.connect(self.folding.update_soon)

    def show(self, activity: Activity | None) -> None:
        """With None, the docks are hidden."""
        before, focused = self._activity, self._window.focusWidget()
        if activity is before:
            return
        in_use = self._in_use()
        self._keep_state()
        self._activity = activity
        if activity is None:
            for dock in self._docks:
                dock.hide()
            return
        state = self._states.get(activity) or settings().value(activity.setting)
        if isinstance(state, QByteArray) and self._window.restoreState(state, _STATE_VERSION):
            self._place_newcomers(state)
            stored = Widths.read(settings().value(f"{activity.setting}_widths"))
            self._proportions.follow(self._widths.get(activity, stored), _USABLE_WIDTH)
        else:
            self._follow_plan()
        if {before, activity} == {Activity.EXPLORING, Activity.DEBUGGING} and not self._plan.moves:
            for dock in in_use:  # these two take turns often, which must not turn the user's tabs
                dock.raise_()
        self._tidy()
        if focused and not focused.visibleRegion().isEmpty():
            focused.setFocus()

    def reset(self) -> None:
        """Put the docks of the current activity back as they were at first."""
        self.folding.unfold_all()
        self._follow_plan()
        self._tidy()

    def remember(self) -> None:
        self._keep_state()
        for activity, state in self._states.items():
            settings().setValue(activity.setting, state)
            settings().setValue(f"{activity.setting}_widths", self._widths[activity].stored())

    def group(self) -> None:
        """It leaves the docks hidden: Qt lays the window out for each visible one that moves."""
        for dock in self._docks:
            dock.hide()
            dock.setFloating(False)
        for place, docks in self._groups():
            for dock in docks:
                _show_title(dock, len(docks) == 1)
                self._window.addDockWidget(place.area, dock)
                if dock is not docks[0]:
                    self._window.tabifyDockWidget(docks[0], dock)

    def _keep_state(self) -> None:
        if self._activity:
            self.folding.unfold_all()
            self._states[self._activity] = self._window.saveState(_STATE_VERSION)
            self._widths[self._activity] = self._proportions.chosen()

    def _in_use(self) -> list[QDockWidget]:
        """The docks in sight that show something, but for those that the activity brought up."""
        own = self._plan.in_front
        return [
            dock
            for dock, holder in self.holders.items()
            if is_in_front(dock) and not (holder.is_empty or dock.objectName() in own)
        ]

    def _follow_plan(self) -> None:
        window, plan, fronts = self._window, self._plan, {}
        self.group()
        for place, docks in self._groups():
            for dock in docks:
                dock.show()
            fronts[place] = docks[0]
            fronts[place].raise_()
        lay_out(window)
        widths = {
            fronts[place]: self._width_for(fronts[place], share)
            for place, share in plan.widths.items()
            if place in fronts
        }
        heights = {
            fronts[place]: int(share * window.height())
            for place, share in plan.heights.items()
            if place in fronts
        }
        window.resizeDocks(list(widths), list(widths.values()), Qt.Orientation.Horizontal)
        window.resizeDocks(list(heights), list(heights.values()), Qt.Orientation.Vertical)
        self._proportions.follow(None)

    def _groups(self) -> Iterator[tuple[Place, list[QDockWidget]]]:
        """The panels that are at home in a place come before those that were moved there."""
        moves, first = self._plan.moves, self._plan.in_front
        in_order = sorted(self._docks, key=lambda dock: self._docks[dock][1])
        for place in Place:
            homes = [place] * (place not in moves) + [old for old in moves if moves[old] is place]
            if docks := [d for home in homes for d in in_order if self._docks[d][0] is home]:
                leading = [d for title in first for d in docks if d.objectName() == title]
                yield place, list(dict.fromkeys([*leading, *docks]))

    def _tab_bars(self) -> list[QTabBar]:
        return self._window.findChildren(QTabBar, options=_DIRECT)

    def _width_for(self, dock: QDockWidget, share: float) -> int:
        """It grows to show all of its tabs, unless that would take much of the canvas."""
        width, tabs = int(share * self._window.width()), self._tabs_width(dock)
        return max(width, tabs) if tabs < self._window.width() / 2 else width

    def _tabs_width(self, dock: QDockWidget) -> int:
        for bar in self._tab_bars():
            if bar.isVisible() and dock.windowTitle() in map(bar.tabText, range(bar.count())):
                return bar.sizeHint().width()
        return 0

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
        front = next(filter(is_in_front, tabs), tabs[0])
        window.tabifyDockWidget(tabs[0], dock)
        for other in sorted(at_home, key=lambda other: self._docks[other][1]):
            if other in tabs and self._docks[other][1] > self._docks[dock][1]:
                window.removeDockWidget(other)  # or it would keep its position
                window.tabifyDockWidget(dock, other)
                other.show()
        dock.show()
        front.raise_()

    def _tidy(self) -> None:
        # A tab names its dock and drags it, so a title bar under it would only take room.
        for dock in self._docks:
            has_tab = any(other.isVisible() for other in self._window.tabifiedDockWidgets(dock))
            _show_title(dock, not has_tab)
            for name, icon in _TITLE_ICONS.items():
                if button := dock.findChild(QAbstractButton, name, _DIRECT):
                    button.setIcon(theme.icon(icon, "muted"))
        lay_out(self._window)
        for bar in self._tab_bars():  # tabs that do not fit scroll, and keep their names whole
            if bar.elideMode() != Qt.TextElideMode.ElideNone:
                bar.setElideMode(Qt.TextElideMode.ElideNone)
        self.folding.update()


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
