"""Every command and its keys, in a list that narrows as one types."""

from __future__ import annotations

from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QFrame, QLineEdit, QVBoxLayout, QWidget

from opscope.app.shell.menus import Commands
from opscope.app.theme import SPACING
from opscope.app.widgets.table import Column, Table

_LIST_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)


class Entry(NamedTuple):
    title: str
    menu: str
    keys: str
    action: QAction


def list_commands(commands: Commands) -> list[Entry]:
    """In the order of the menus."""
    entries = []
    for command in commands.in_menu_order():
        action = commands.actions[command.id]
        keys = (key.toString(QKeySequence.SequenceFormat.NativeText) for key in action.shortcuts())
        entries.append(
            Entry(command.title, command.menu.replace("/", " › "), ", ".join(keys), action)
        )
    return entries


class CommandPalette(QFrame):
    def __init__(self, commands: Commands, window: QWidget) -> None:
        super().__init__(window, Qt.WindowType.Popup)
        self.setFrameShape(QFrame.Shape.StyledPanel)
        self._commands, self._window = commands, window
        self._entries: list[Entry] = []
        self.search = QLineEdit()
        self.table = Table(
            (
                Column(
                    "Command",
                    lambda entry: entry.title,
                    colour=lambda entry: "text" if entry.action.isEnabled() else "muted",
                ),
                Column("Menu", lambda entry: entry.menu, 170, colour=lambda _: "muted"),
                Column("Keys", lambda entry: entry.keys, 160),
            )
        )
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        column = QVBoxLayout(self)
        column.setContentsMargins(SPACING, SPACING, SPACING, SPACING)
        column.addWidget(self.search)
        column.addWidget(self.table)
        self.search.textChanged.connect(self._narrow)
        self.search.returnPressed.connect(self._run_current)
        self.table.clicked.connect(self._run_current)

    def open(self, shortcuts_only: bool = False) -> None:
        self._commands.refresh()
        self._entries = [e for e in list_commands(self._commands) if e.keys or not shortcuts_only]
        self.search.setPlaceholderText("Find a shortcut" if shortcuts_only else "Type a command")
        self.search.clear()
        self._narrow()
        self.resize(640, 460)
        top = self._window.mapToGlobal(self._window.rect().topLeft())
        self.move(top.x() + (self._window.width() - self.width()) // 2, top.y() + 70)
        self.show()
        self.search.setFocus()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in _LIST_KEYS:
            self.table.keyPressEvent(event)  # if it were sent, one that is ignored would come back
            event.accept()
        else:
            super().keyPressEvent(event)

    def _narrow(self) -> None:
        query = self.search.text().casefold().strip()
        found = [
            e for e in self._entries if all(w in " ".join(e[:3]).casefold() for w in query.split())
        ]
        if query:
            found.sort(
                key=lambda e: (not e.action.isEnabled(), not e.title.casefold().startswith(query))
            )
        self.table.set_rows(found)
        self.table.go_to(lambda entry: entry.action.isEnabled())

    def _run_current(self) -> None:
        if (entry := self.table.current) and entry.action.isEnabled():
            self.hide()
            entry.action.trigger()
