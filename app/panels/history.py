"""The History panel: every edit by name. Choosing one undoes or redoes up to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtWidgets import QVBoxLayout, QWidget

from opscope.app.document import Document
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.shell.window import Window
from opscope.app.theme import SPACING
from opscope.app.widgets.basic import Panel, button
from opscope.app.widgets.table import Column, Table


class _Row(NamedTuple):
    position: int
    title: str
    is_undone: bool


class HistoryPanel(Panel):
    def __init__(self, document: Document, export: Callable[[], object]) -> None:
        super().__init__("Your edits will be listed here.")
        self._document = document
        colour = lambda row: "muted" if row.is_undone else "text"  # noqa: E731
        self.table = Table([Column("Edit", lambda row: row.title, colour=colour)])
        self.table.horizontalHeader().hide()
        self.table.chosen.connect(self._go_to)
        self._content = QWidget()
        column = QVBoxLayout(self._content)
        column.setContentsMargins(SPACING // 2, SPACING // 2, SPACING // 2, SPACING // 2)
        column.addWidget(self.table)
        column.addWidget(button("Export as a Python script…", export))
        document.changed.connect(self._refresh)

    def _refresh(self) -> None:
        snapshot = self._document.snapshot
        if snapshot is None or not snapshot.edits:
            self.table.set_rows([])
            self.show_hint()
            return
        titles = ["As opened", *(edit.title for edit in snapshot.edits)]
        self.table.set_rows([_Row(i, text, i > snapshot.position) for i, text in enumerate(titles)])
        self.table.go_to(lambda row: row.position == snapshot.position)
        self.show_content(self._content)

    def _go_to(self, row: _Row) -> None:
        snapshot = self._document.snapshot
        if snapshot and row.position != snapshot.position:
            self._document.change(lambda session: session.go_to(row.position))


def _make(window: Window) -> HistoryPanel:
    commands = window.commands.records
    return HistoryPanel(window.document, lambda: commands["file.export_script"].run())


PANEL = PanelRecord("History", Place.LEFT, 40, _make)
