"""A study's tables: the nodes, what the type cannot hold, the outputs and the notes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QModelIndex, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QStackedWidget, QTabBar

from opscope.app.marks import Selection
from opscope.app.narrowing.narrower import Narrower
from opscope.app.shell.window import Window
from opscope.app.widgets.table import Column, Table, figure

if TYPE_CHECKING:
    from opscope.app.narrowing.listing import Listing, NodeRow
    from opscope.engine.precision.hazards import Hazard

_TITLES = ("Nodes", "Hazards", "Outputs", "Notes")
_HAZARD_COLOURS = {"overflows": "error", "vanishes": "warning", "mask": "text"}


class NodeTable(Table):
    """A click in the first column, or Space, moves a node between float and the narrow type."""

    def __init__(self, narrower: Narrower) -> None:
        def is_kept(row: NodeRow) -> bool:
            return row.label in narrower.kept

        def box(row: NodeRow) -> str:
            return "checkbox-marked" if is_kept(row) else "checkbox-blank-outline"

        columns = [
            Column(
                "Float", lambda _: "", 46, is_kept,
                lambda row: "accent" if is_kept(row) else "muted", box,
            ),
            Column("Node", lambda row: row.label, 150, grows=True),
            Column("Type", lambda row: row.type, 84),
            figure("Harm", 72, lambda row: row.harm, "{:.3g}".format),
            figure("Work", 56, lambda row: row.share or None, "{:.1%}".format),
            Column("Remark", lambda row: row.remark, 110, colour=lambda _: "muted"),
        ]  # fmt: skip
        super().__init__(columns, sortable=True)
        self._narrower = narrower
        self.clicked.connect(self._click)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Space and self.current:
            self._narrower.toggle({self.current.label})
        else:
            super().keyPressEvent(event)

    def _click(self, index: QModelIndex) -> None:
        if index.column() == 0:
            self._narrower.toggle({self.rows[index.row()].label})


class Tables(QStackedWidget):
    def __init__(self, window: Window, narrower: Narrower) -> None:
        super().__init__()
        self._window, self._document, self._narrower = window, window.document, narrower
        self._listing: Listing | None = None
        self.tabs, self.nodes = QTabBar(drawBase=False), NodeTable(narrower)
        self.hazards = Table(
            [
                Column("Tensor", lambda x: x.tensor, 150, colour=lambda x: _HAZARD_COLOURS[x.kind]),
                Column("Kind", lambda x: "constant" if x.is_constant else "tensor", 66),
                Column("What happens", lambda x: x.text),
            ],
            sortable=True,
        )
        error = figure("Error", 90, lambda row: row[1], "{:.3g}".format)
        self.outputs = Table([Column("Output", lambda row: row[0]), error], sortable=True)
        self.notes = Table([Column("Note", str)])
        self._tables = self.nodes, self.hazards, self.outputs, self.notes
        for table, title in zip(self._tables, _TITLES, strict=True):
            self.addWidget(table)
            self.tabs.addTab(title)
        self.tabs.currentChanged.connect(self.setCurrentIndex)
        self.nodes.chosen.connect(self._choose_node)
        self.hazards.chosen.connect(self._choose_hazard)
        self.outputs.chosen.connect(lambda row: self._show_tensor(row[0]))
        self._document.selection_changed.connect(self._follow_selection)

    def show_listing(self, listing: Listing | None) -> None:
        self.nodes.viewport().update()
        if listing is (before := self._listing):
            return
        self._listing = listing
        if listing is None:
            for table in self._tables:
                table.set_rows(())
            return
        outcome = listing.outcome
        outputs = list(outcome.errors.outputs.items())
        listed: list[Sequence[Any]] = [listing.nodes, outcome.hazards, outputs, listing.notes]
        is_new = before is None or before.outcome.study is not outcome.study
        for index, (table, rows) in enumerate(zip(self._tables, listed, strict=True)):
            current, scrolled = table.current, table.verticalScrollBar().value()
            table.set_rows(rows)
            if current and not is_new:
                table.go_to(lambda row, key=current[0]: row[0] == key)  # type: ignore[misc]
            table.verticalScrollBar().setValue(0 if is_new else scrolled)
            self.tabs.setTabText(index, f"{_TITLES[index]} ({len(rows):,})")
        self.tabs.setTabVisible(self.indexOf(self.hazards), outcome.to != "int8")
        self.tabs.setTabVisible(self.indexOf(self.notes), bool(listing.notes))

    def _choose_node(self, row: NodeRow) -> None:
        """With the nodes that simplifying merges into it."""
        if self._listing and (shown := self._document.shown):
            heirs = self._listing.outcome.study.conversion.prepared.heirs
            ids = tuple(x.id for _, x in shown.model.walk() if row.label in heirs(x.label))
            self._document.select(Selection(ids), reveal=True)

    def _choose_hazard(self, hazard: Hazard) -> None:
        self._show_tensor(hazard.tensor)

    def _show_tensor(self, name: str) -> None:
        self._document.select(Selection(tensor=name), reveal=True)
        self._window.show_panel("Tensor")

    def _follow_selection(self) -> None:
        labels, current = self._narrower.selected(), self.nodes.current
        if labels and not (current and current.label in labels):
            self.nodes.go_to(lambda row: row.label in labels)
