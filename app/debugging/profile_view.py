"""A profile's tables: by node, by operator and by group."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from PySide6.QtWidgets import QStackedWidget

from opscope.app.document import Document
from opscope.app.marks import Selection
from opscope.app.running.report import seconds_text
from opscope.app.widgets.table import Column, Table, figure

if TYPE_CHECKING:
    from opscope.engine.profiling.profile import NodeTime, Profile, Total

VIEWS = ("By node", "By operator", "By group")


class ProfileView(QStackedWidget):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self._profile: Profile | None = None

        def dimmed(row: NodeTime) -> str:
            return "text" if row.seconds else "muted"

        times = [
            figure("Time", 80, lambda row: row.seconds or None, seconds_text),
            figure("Share", 60, self._share, "{:.1%}".format),
        ]
        by_node = [
            Column("Node", lambda row: row.node.label, colour=dimmed),
            Column("Type", lambda row: row.node.type, 110, colour=dimmed),
            *times,
            Column("Kernel", lambda row: row.remark, 200, colour=dimmed),
        ]
        count = figure("Nodes", 64, lambda row: len(row.nodes), "{:,}".format)
        self.tables = [Table(by_node, sortable=True)]
        self.tables[0].chosen.connect(self._choose_node)
        for title in ("Operator", "Group"):
            self.tables.append(Table([Column(title, lambda row: row.name), count, *times], True))
            self.tables[-1].chosen.connect(self._choose_total)
        for table in self.tables:
            self.addWidget(table)
        document.selection_changed.connect(self._follow_selection)

    @property
    def table(self) -> Table:
        return self.tables[self.currentIndex()]

    def show_profile(self, profile: Profile) -> None:
        if profile is not self._profile:
            self._profile = profile
            rows: list[list[Any]] = [profile.slowest, profile.operators, profile.groups]
            for table, listed in zip(self.tables, rows, strict=True):
                table.set_rows(listed)

    def _share(self, row: Any) -> float | None:
        return self._profile.share(row.seconds) or None if self._profile else None

    def _follow_selection(self) -> None:
        if self.isVisible() and (nodes := self._document.selection.nodes):
            self.tables[0].go_to(lambda row: row.node.id == nodes[0])

    def _choose_node(self, row: NodeTime) -> None:
        self._document.select(Selection((row.node.id,)), reveal=True)

    def _choose_total(self, row: Total) -> None:
        self._document.select(Selection(tuple(node.id for node in row.nodes)))
