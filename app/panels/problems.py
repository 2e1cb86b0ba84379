"""The Problems panel: what is wrong, who is to blame, and the repair where one is evident."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QSplitter

from opscope.app.document import Document
from opscope.app.editing.repairs import apply_repair, repair_all
from opscope.app.marks import Selection
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.widgets.basic import Link, Panel, button
from opscope.app.widgets.form import Form, FormView
from opscope.app.widgets.table import Column, Table
from opscope.engine.provenance.modules import modules_of
from opscope.engine.provenance.source import source_of

if TYPE_CHECKING:
    from opscope.engine.analysis.problem import Problem

_MOST_CAUSES = 8
_ICONS = {"error": "close-circle", "warning": "alert"}


class ProblemsPanel(Panel):
    def __init__(self, document: Document) -> None:
        super().__init__("No problems. Errors and warnings appear here, with their causes.")
        self._document = document
        self._highlighted: frozenset[int] = frozenset()
        self.table = Table(
            (
                Column(
                    "", lambda p: "", 28, None, lambda p: p.severity, lambda p: _ICONS[p.severity]
                ),
                Column("Problem", lambda p: p.message),
            )
        )
        self.table.horizontalHeader().hide()
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.detail = FormView()
        self._both = QSplitter()
        self._both.addWidget(self.table)
        self._both.addWidget(self.detail)
        self._both.setSizes([400, 600])
        self.table.chosen.connect(self._show_path)
        document.changed.connect(self._refresh)
        document.selection_changed.connect(self._leave_path)

    def _refresh(self) -> None:
        snapshot = self._document.snapshot
        # Until the first analysis is in, finding the problems would hold up the first frame.
        problems = snapshot.problems if snapshot and snapshot.analysis.states else []
        if problems != list(self.table.rows):
            self._clear_path()
        self.table.set_rows(problems)
        if problems:
            self._describe(problems[0])
            self.show_content(self._both)
        else:
            self.show_hint()

    def _describe(self, problem: Problem) -> None:
        form = Form()
        form.text(problem.message)
        self._add_provenance(form, problem)
        if problem.repair:
            apply = partial(apply_repair, self._document, problem.repair)
            repair = button(problem.repair.title, apply, True)
            repair.setObjectName("repair")
            form.wide(repair)
        if any(other.repair for other in self.table.rows):
            everything = button("Repair all", partial(repair_all, self._document))
            everything.setObjectName("repair_all")
            form.wide(everything)
        if failure := problem.failure:
            report = button("Show the report", lambda: self._document.report(failure), True)
            report.setObjectName("report")
            form.wide(report)
        for index, cause in enumerate(problem.causes[:_MOST_CAUSES]):
            link = Link(problem.marked_causes[index], partial(self._document.select_name, cause))
            link.setObjectName(f"cause:{cause}")
            form.row("" if index else "Caused by", link)
        self.detail.show_form(form)

    def _add_provenance(self, form: Form, problem: Problem) -> None:
        snapshot = self._document.snapshot
        nodes = snapshot.model.walk() if snapshot and problem.node else ()
        for graph, node in nodes:
            if node.label == problem.node:
                if module := modules_of(graph).caption(node):
                    form.row("Module", module)
                if source := source_of(node):
                    form.row("Source", str(source))
                break

    def _show_path(self, problem: Problem) -> None:
        document = self._document
        self._describe(problem)
        if document.snapshot is None or problem.node is None:
            return
        if not document.is_editable:
            document.show(None)
        names = {problem.node, *problem.path, *problem.causes}
        ids = {n.label: n.id for _, n in document.snapshot.model.walk() if n.label in names}
        if problem.node in ids:
            document.select(Selection((ids[problem.node],)), reveal=True)
        self._highlighted = frozenset(ids.values() if len(ids) > 1 else ())
        document.mark(highlighted=self._highlighted)

    def _leave_path(self) -> None:
        selection = self._document.selection
        if selection.tensor is None and self._highlighted.isdisjoint(selection.nodes):
            self._clear_path()

    def _clear_path(self) -> None:
        if self._highlighted and self._document.marks.highlighted is self._highlighted:
            self._document.mark(highlighted=frozenset())
        self._highlighted = frozenset()


PANEL = PanelRecord("Problems", Place.BOTTOM, 10, lambda window: ProblemsPanel(window.document))
