"""Follows what the user is working on, and brings up the arrangement of docks for it."""

from __future__ import annotations

from functools import partial

from PySide6.QtCore import QObject, Qt, QTimer, Signal
from PySide6.QtWidgets import QHBoxLayout, QToolButton, QWidget

from opscope.app.document import Document
from opscope.app.running.runner import Runner
from opscope.app.shell.command import Command
from opscope.app.shell.menus import Commands
from opscope.app.shell.plans import Activity


class Activities(QObject):
    """Work that ends gives way to the work that was under way before it."""

    changed = Signal()  # of `current`

    def __init__(self, document: Document, runner: Runner) -> None:
        super().__init__(document)
        self._document, self._runner = document, runner
        self._under_way = [Activity.EXPLORING]
        self._is_stepping = False
        document.opened.connect(self._start_afresh)
        runner.halted.connect(self._follow_run)

    @property
    def current(self) -> Activity:
        return self._under_way[-1]

    def choose(self, activity: Activity) -> None:
        self._adopt([activity])

    def begin(self, activity: Activity) -> None:
        self._adopt([*self._without(activity), activity])

    def end(self, activity: Activity) -> None:
        self._adopt(self._without(activity))

    def add_commands(self, commands: Commands) -> QWidget:
        """Returns a row of buttons for them."""
        holder = QWidget()
        row = QHBoxLayout(holder)
        row.setContentsMargins(0, 0, 0, 0)
        row.setSpacing(0)
        for number, activity in enumerate(Activity, 1):
            command = Command(
                f"arrangement.{activity.name.lower()}", activity.value,
                partial(self.choose, activity), "View/Arrangement", 90, f"Alt+{number}",
                enabled=lambda: self._document.snapshot is not None,
                checked=partial(self._is_current, activity),
            )  # fmt: skip
            commands.add(command)
            button = QToolButton()
            button.setObjectName(command.id)
            button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            button.setDefaultAction(action := commands.actions[command.id])
            action.setToolTip(f"Arrange the panels for: {action.toolTip()}")
            row.addWidget(button)
        self.changed.connect(commands.refresh)
        return holder

    def _is_current(self, activity: Activity) -> bool:
        return activity is self.current

    def _without(self, activity: Activity) -> list[Activity]:
        return [other for other in self._under_way if other is not activity]

    def _adopt(self, under_way: list[Activity]) -> None:
        before, self._under_way = (
            self.current,
            list(dict.fromkeys([Activity.EXPLORING, *under_way])),
        )
        if self.current is not before:
            self.changed.emit()

    def _start_afresh(self) -> None:
        self._is_stepping = False
        self.choose(Activity.EXPLORING)

    def _follow_run(self, kind: str) -> None:
        """Debugging lasts from a run's first halt part of the way, until a restart or its end."""
        finished = self._runner.report.finished
        if kind in ("step", "run") and not finished and not self._is_stepping:
            self._is_stepping = True
            others = self._without(Activity.DEBUGGING)[1:]  # a comparison keeps the window
            self._adopt([Activity.DEBUGGING, *others])
        elif self._is_stepping and (kind == "restart" or (kind == "run" and finished)):
            self._is_stepping = False
            QTimer.singleShot(0, self, self._end_debugging)  # once panels have given back room

    def _end_debugging(self) -> None:
        if not self._is_stepping:
            self.end(Activity.DEBUGGING)
