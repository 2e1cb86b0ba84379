"""Turns commands into menus, toolbar buttons and shortcuts."""

from __future__ import annotations

from collections.abc import Iterable

from PySide6.QtCore import QObject, QSize
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMainWindow, QMenu, QToolBar, QWidget, QWidgetAction

from opscope.app.shell.command import MENUS, Command
from opscope.app.shell.keys import shortcuts
from opscope.app.theme import ICON_PIXELS, theme


class Commands(QObject):
    def __init__(self, window: QMainWindow) -> None:
        super().__init__(window)
        self._window = window
        self.records: dict[str, Command] = {}
        self.actions: dict[str, QAction] = {}
        self._menus = {name: window.menuBar().addMenu(f"&{name}") for name in MENUS}
        self._entries: dict[str, list[tuple[int, QAction]]] = {name: [] for name in MENUS}
        self._tools: list[tuple[int, QAction]] = []
        theme.changed.connect(self._recolour)
        theme.changed.connect(self.refresh)  # it may have been chosen in another window

    def add(self, *commands: Command) -> None:
        for command in commands:
            action = QAction(command.title, self)
            action.setShortcuts(shortcuts(command.shortcut))
            keys = action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)
            action.setToolTip(f"{command.title} ({keys})" if keys else command.title)
            action.setCheckable(command.checked is not None)
            action.setIconVisibleInMenu(command.checked is None)
            action.triggered.connect(lambda _=False, command=command: self._run(command))
            self._window.addAction(action)
            self.records[command.id], self.actions[command.id] = command, action
            if command.menu:
                self.menu(command.menu, command.order)
                self._entries[command.menu].append((command.order, action))
            if command.toolbar is not None:
                self._tools.append((command.toolbar, action))

    def menu(self, path: str, order: int = 0) -> QMenu:
        """A menu, or a submenu such as "File/Open recent", which is made on first use."""
        if path not in self._menus:
            parent, _, title = path.rpartition("/")
            self._menus[path], self._entries[path] = QMenu(title, self._window), []
            self._entries[parent].append((order, self._menus[path].menuAction()))
        return self._menus[path]

    def add_tool(self, widget: QWidget, order: int) -> None:
        action = QWidgetAction(self)
        action.setDefaultWidget(widget)
        self._tools.append((order, action))

    def build(self) -> None:
        """Lay out what has been added."""
        for path, entries in self._entries.items():
            _fill(self._menus[path], entries)
        toolbar = QToolBar("Toolbar", self._window, movable=False)
        toolbar.setObjectName("toolbar")
        toolbar.setIconSize(QSize(ICON_PIXELS, ICON_PIXELS))
        _fill(toolbar, self._tools)
        self._window.addToolBar(toolbar)
        self._recolour()
        self.refresh()

    def in_menu_order(self) -> list[Command]:
        def place(command: Command) -> tuple[int, int]:
            top = command.menu.partition("/")[0]
            return MENUS.index(top) if top else len(MENUS), command.order

        return sorted(self.records.values(), key=place)

    def refresh(self) -> None:
        for key, command in self.records.items():
            if command.enabled:
                self.actions[key].setEnabled(command.enabled())
            if command.checked:
                self.actions[key].setChecked(command.checked())

    def _run(self, command: Command) -> None:
        command.run()
        self.refresh()

    def _recolour(self) -> None:
        for key, command in self.records.items():
            if command.icon:
                self.actions[key].setIcon(theme.icon(command.icon))


def _fill(holder: QMenu | QToolBar, entries: Iterable[tuple[int, QAction]]) -> None:
    previous = None
    for order, action in sorted(entries, key=lambda entry: entry[0]):
        if previous is not None and order // 10 != previous // 10:
            holder.addSeparator()
        holder.addAction(action)
        previous = order
