"""The Compare panel: the errors of each tensor, the structural diff, and what stayed unmatched."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QLineEdit, QSizePolicy, QSplitter, QStackedWidget, QTabBar

from opscope.app.comparing.comparer import Comparer
from opscope.app.document import Document, Message
from opscope.app.marks import Selection
from opscope.app.panels.compare.runs_table import RunsTable
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.theme import SPACING, theme
from opscope.app.widgets.basic import Panel, button, icon_button, label, stacked, strip, tooltip
from opscope.app.widgets.table import Column, Table, figure

if TYPE_CHECKING:
    from opscope.app.panels.compare.error_plot import ErrorPlot
    from opscope.engine.compare.comparison import Comparison
    from opscope.engine.compare.difference import Difference
    from opscope.engine.compare.structure import Change
    from opscope.engine.compare.verdict import Verdict

_STRUCTURE_TAB, _RUNS_TAB = 1, 3
_PROVENANCE_COLUMNS = 6, 14, 15
_FINDING_COLOURS = {
    "cause": "error",
    "culprit": "error",
    "differs": "error",
    "victim": "warning",
    "": "text",
}
_TOLERANCES = {
    "relative": ("rtol", "Error allowed, over the reference's largest magnitude. Empty: by type."),
    "absolute": ("atol", "Error that is always allowed. Empty: by type."),
}


class ComparePanel(Panel):
    def __init__(self, document: Document, comparer: Comparer) -> None:
        super().__init__("Choose a reference in the Compare menu to find what differs.")
        self._document, self._comparer = document, comparer
        self._listed: Any = None
        self._refused = ""  # the kind of tolerance that the banner is about
        self.plot: ErrorPlot | None = None
        self.tabs, pages = QTabBar(drawBase=False), QStackedWidget()
        self.tensors = Table(self._columns(), sortable=True)
        self.tensors.chosen.connect(self._choose)
        self._errors = QSplitter(childrenCollapsible=False)
        self._errors.addWidget(self.tensors)
        self.changes = Table(
            (
                Column("Change", lambda change: change.kind, 80),
                Column("Node", lambda change: change.node, 180),
                Column("Detail", lambda change: change.detail),
            ),
            sortable=True,
        )
        self.changes.chosen.connect(self._show_change)
        self.runs = RunsTable(comparer)
        for page in (self._errors, self.changes, self._build_unmatched(), self.runs):
            pages.addWidget(page)
            self.tabs.addTab("")
        self.tabs.currentChanged.connect(pages.setCurrentIndex)
        self.tabs.currentChanged.connect(
            lambda tab: comparer.set_lists_structure(tab == _STRUCTURE_TAB)
        )
        self.verdict, self.details = label(wrap=True), label(role="muted")
        self.details.setMinimumWidth(1)
        for text in (self.verdict, self.details):
            text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.verdict.setContentsMargins(SPACING, SPACING // 2, SPACING, SPACING // 2)
        self.culprits_only = QCheckBox("Culprits only")
        self.culprits_only.setToolTip("The nodes that bring in an error, the most harmful first.")
        self.culprits_only.toggled.connect(self._list_tensors)
        self.fields = {kind: self._tolerance_field(kind) for kind in _TOLERANCES}
        tools = (
            icon_button("refresh", "Compare again", comparer.again),
            icon_button("close", "Stop comparing", comparer.stop),
        )
        top = strip(
            self.tabs, label(), self.culprits_only, *self.fields.values(), *tools, stretch=1
        )
        self._content = stacked(self.verdict, top, pages, strip(self.details))
        pages.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        comparer.changed.connect(self._refresh)
        document.selection_changed.connect(self._follow_selection)
        theme.changed.connect(self._draw)

    def _columns(self) -> list[Column]:
        def finding(found: Difference) -> str:
            verdict = self._comparer.verdict
            return verdict.finding(found) if verdict else ""

        def colour(found: Difference) -> str:
            return _FINDING_COLOURS[finding(found)]

        def nonfinite(found: Difference) -> str:
            errors = found.accumulated
            where = f"{errors.nonfinite:,}, first at {list(errors.first_nonfinite or ())}"
            return where if errors.nonfinite else errors.mismatch

        def provenance(part: int, found: Difference) -> str:
            verdict = self._comparer.verdict
            return str(verdict.provenance(found.node)[part] or "") if verdict else ""

        def short(error: float) -> str:
            return f"{error:.2e}" if error else "0"

        return [
            Column("Node", lambda d: d.node.label, 190, colour=colour),
            Column("Operator", lambda d: d.node.type, 80),
            Column("Finding", finding, 62, colour=colour),
            figure("Relative", 70, lambda d: d.accumulated.relative, short),
            figure("Own", 70, lambda d: d.own.relative if d.own else None, short),
            figure("Effect", 70, lambda d: d.effect, short),
            Column("Module", partial(provenance, 0), 200),
            figure("Absolute", 70, lambda d: d.accumulated.absolute, short),
            figure("Cosine", 72, lambda d: d.accumulated.cosine, "{:.6f}".format),
            figure("SNR dB", 60, lambda d: d.accumulated.snr, "{:.1f}".format),
            Column("NaN, Inf or size", nonfinite, 130),
            Column("Tensor", lambda d: d.tensor, 150),
            Column("Twin", lambda d: d.twin.name, 150),
            Column("Matched by", lambda d: d.twin.matched_by, 90),
            Column("Class", partial(provenance, 1), 120),
            Column("Source", partial(provenance, 2), 300),
        ]

    def _build_unmatched(self) -> Any:
        self.ours = Table([Column("Unmatched in this model", str)])
        self.theirs = Table([Column("Unmatched in the reference", str)])
        self.ours.chosen.connect(lambda name: self._document.select_name(name, True))
        self.pair_button = button("Pair these two", self._pair)
        sides = QSplitter(childrenCollapsible=False)
        sides.addWidget(self.ours)
        sides.addWidget(self.theirs)
        return stacked(
            sides, strip(label("Choose one on each side.", "muted"), self.pair_button, stretch=0)
        )

    def _tolerance_field(self, kind: str) -> QLineEdit:
        field, (name, meaning) = QLineEdit(), _TOLERANCES[kind]
        field.setPlaceholderText(f"{name}: auto")
        field.setAccessibleName(f"{kind} tolerance")
        field.setToolTip(meaning)
        field.setFixedWidth(76)
        field.editingFinished.connect(partial(self._set_tolerance, kind, field.text))
        return field

    def _set_tolerance(self, kind: str, typed: Callable[[], str]) -> None:
        text = typed().strip()
        try:
            value = float(text.removesuffix("%")) / (100 if "%" in text else 1) if text else None
        except ValueError:
            value = math.nan
        if value is not None and not value >= 0:
            refusal = f"'{text}' is not a tolerance. Write one such as 0.001, 1e-3 or 5%."
            self._document.message.emit(Message("error", refusal))
            self._refused = kind
        elif self._comparer.tolerance:
            if self._refused == kind:
                self._refused = ""
                self._document.message.emit(None)
            self._comparer.set_tolerance(**{kind: value})

    def _pair(self) -> None:
        if self.ours.current is None or self.theirs.current is None:
            self._document.message.emit(Message("info", "Choose a tensor in each list first."))
        else:
            self._comparer.again({self.ours.current: self.theirs.current})

    def _refresh(self) -> None:
        comparison, tolerance = self._comparer.comparison, self._comparer.tolerance
        if comparison is None or tolerance is None:
            self._listed = None
            for table in (self.tensors, self.changes, self.ours, self.theirs):
                table.set_rows(())
            for field in self.fields.values():
                field.clear()
            self._draw()
            self.show_hint()
            return
        if self._listed != (listed := (comparison, tolerance)):
            self._listed = listed
            self._list(comparison)
        if verdict := self._comparer.verdict:
            self._tell(verdict)
        self.show_content(self._content)

    def _list(self, comparison: Comparison) -> None:
        # Imported late: it loads pyqtgraph, which would delay the start.
        from opscope.app.panels.compare.error_plot import ErrorPlot

        if self.plot is None:
            self.plot = ErrorPlot()
            self.plot.picked.connect(self._choose)
            self._errors.addWidget(self.plot)
            self._errors.setSizes([6600, 3400])
        verdict = self._comparer.verdict
        for column in _PROVENANCE_COLUMNS:
            self.tensors.setColumnHidden(column, not (verdict and verdict.has_modules))
        self._list_tensors()
        self.changes.set_rows(comparison.reference.changes)
        self.ours.set_rows(comparison.unmatched)
        self.theirs.set_rows(comparison.unmatched_in_reference)
        counts = {
            "Tensors": len(comparison.differences),
            "Structure": len(comparison.reference.changes),
            "Unmatched": len(comparison.unmatched) + len(comparison.unmatched_in_reference),
        }
        counts["Runs"] = self.runs.list_runs()
        if self.tabs.currentIndex() == _RUNS_TAB and not counts["Runs"]:
            self.tabs.setCurrentIndex(0)
        self.tabs.setTabVisible(_RUNS_TAB, counts["Runs"] > 0)
        for index, (title, count) in enumerate(counts.items()):
            self.tabs.setTabText(index, f"{title} ({count:,})")
        self._draw()

    def _list_tensors(self) -> None:
        if verdict := self._comparer.verdict:
            only = self.culprits_only.isChecked()
            self.tensors.set_rows(verdict.culprits if only else verdict.differences)
            self._follow_selection()

    def _tell(self, verdict: Verdict) -> None:
        """The answer and its cause stand above the tables, and what was checked below."""
        sentences = verdict.sentences
        at = sentences.index(verdict.coverage)
        outdated = ["The model or its inputs have changed since."] * self._comparer.is_outdated
        self.verdict.setText(_paragraph([*outdated, *sentences[:at]]))
        self.details.setText(" ".join(sentences[at:]))
        self.details.setToolTip(tooltip("\n".join(sentences[at:])))

    def _draw(self) -> None:
        comparison, tolerance = self._comparer.comparison, self._comparer.tolerance
        if self.plot and comparison and tolerance:
            self.plot.show_errors(comparison.differences, tolerance)
            self._follow_selection()
        elif self.plot:
            self.plot.plotItem.clear()

    def _follow_selection(self) -> None:
        if self.plot and self._comparer.comparison:
            selected = self._comparer.selected()
            self.tensors.go_to(lambda found: found is selected)
            self.plot.mark(selected)

    def _choose(self, found: Difference) -> None:
        alone = len(found.node.outputs) == 1
        self._select(Selection((found.node.id,)) if alone else Selection(tensor=found.tensor))

    def _show_change(self, change: Change) -> None:
        if change.node_id is not None:
            self._select(Selection((change.node_id,)))

    def _select(self, selection: Selection) -> None:
        if not self._document.is_editable:
            self._document.show(None)
        self._document.select(selection, reveal=True)


def _paragraph(sentences: list[str]) -> str:
    """A line of code has no full stop, so a line break ends it."""
    return "".join(text + (" " if text.endswith(".") else "\n") for text in sentences).strip()


PANEL = PanelRecord(
    "Compare",
    Place.BOTTOM,
    60,
    lambda window: ComparePanel(window.document, window.shared(Comparer)),
)
