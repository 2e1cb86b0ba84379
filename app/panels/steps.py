"""The Steps panel: the time, kernel, bytes and statistics of each node that has run.

It can show a profile instead: the median times of several runs, here or in another runtime.
"""

from __future__ import annotations

import math
from pathlib import Path

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QVBoxLayout, QWidget

from opscope.app.debugging.profile_view import VIEWS, ProfileView
from opscope.app.debugging.profiler import TITLES, Profiler
from opscope.app.document import Message
from opscope.app.editing.saving import choose_file, proposed_path
from opscope.app.marks import Selection
from opscope.app.running.report import Report, Step, bytes_text, seconds_text
from opscope.app.shell.command import Command
from opscope.app.shell.docks import Place
from opscope.app.shell.keys import spelled
from opscope.app.shell.panel import PanelRecord
from opscope.app.shell.window import Window
from opscope.app.widgets.basic import Panel, button, label, strip, tooltip
from opscope.app.widgets.table import Column, Table, figure

_HINT = "Press F5 to run. Each node's time, kernel and statistics appear here."


class StepsPanel(QWidget):
    def __init__(self, window: Window) -> None:
        super().__init__()
        self._document, self._runner = window.document, window.runner
        self._listed: Report | None = None
        self.table = Table(self._columns(), sortable=True)
        self.totals = label(role="muted")
        self.totals.setMinimumWidth(1)
        self.body, self.profile_view = Panel(_HINT), ProfileView(window.document)
        self._profiler = profiler = window.shared(Profiler)
        self.source, self.grouping = QComboBox(), QComboBox()
        self.source.setAccessibleName("Times of")
        self.source.addItem("This run", "")
        for name, title in TITLES.items():
            self.source.addItem(f"Profile in {title}", name)
        self.source.activated.connect(self._choose_source)
        self.grouping.setAccessibleName("Totals")
        self.grouping.addItems(VIEWS)
        self.grouping.currentIndexChanged.connect(self.profile_view.setCurrentIndex)
        self._again = button("Profile again", self._choose_source)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        column.addWidget(self.body)
        column.addWidget(strip(self.source, self.grouping, self._again, self.totals))
        profiler.changed.connect(self._show_source)
        self._show_source()
        self._add_export(window)
        self.table.chosen.connect(self._choose)
        self._runner.changed.connect(self._refresh)
        self._document.selection_changed.connect(self._follow_selection)

    def _add_export(self, window: Window) -> None:
        document = self._document

        def write(path: Path) -> None:
            # Imported late: it loads numba, which would delay the start.
            from opscope.engine.runtime.export import save_rows

            def done(_: None) -> None:
                document.message.emit(Message("info", f"Wrote {path}."))

            self._refresh(even_hidden=True)
            table = self.profile_view.table if self._profiler.profile else self.table
            rows = table.spreadsheet_rows()
            document.view_worker.submit(lambda _: save_rows(path, rows), done, title="Exporting")

        def ask() -> None:
            proposal = proposed_path(document.snapshot, "_steps.csv")
            choose_file(window, "Export the steps", proposal, "CSV", write)

        window.commands.add(
            Command(
                "file.export_steps", "Export the steps as CSV…", ask, "File", 44,
                enabled=lambda: bool(self._runner.report.steps or self._profiler.profile),
            )
        )  # fmt: skip

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._refresh()

    def _columns(self) -> list[Column]:
        def share(step: Step) -> float:
            return _rate(step) / (self._runner.report.peak_flops or math.inf)

        def colour(step: Step) -> str:
            return "nonfinite" if step.nonfinite else "text"

        def nonfinite(step: Step) -> int:
            return step.statistics.nonfinite if step.statistics else 0

        return [
            Column("#", lambda s: str(s.order + 1), 44, lambda s: s.order + 1, lambda _: "muted"),
            Column(
                "Node", lambda s: "    " * s.depth + s.node.label, 240, colour=colour, grows=True
            ),
            Column("Type", lambda s: s.node.type, 96),
            figure("Time", 80, lambda s: s.seconds, seconds_text),
            figure("GFLOP/s", 72, lambda s: _rate(s) / 1e9 or None, "{:.1f}".format),
            figure("Of peak", 66, lambda s: share(s) or None, "{:.0%}".format),
            Column("Kernel", lambda s: s.kernel, 150),
            figure("Bytes", 64, lambda s: s.statistics and s.nbytes, bytes_text),
            figure("Min", 76, lambda s: s.statistics and s.statistics.minimum),
            figure("Max", 76, lambda s: s.statistics and s.statistics.maximum),
            figure("Mean", 76, lambda s: s.statistics and s.statistics.mean),
            figure("Std", 76, lambda s: s.statistics and s.statistics.std),
            figure("Zeros", 56, lambda s: s.statistics and s.statistics.sparsity, "{:.0%}".format),
            figure("NaN, Inf", 72, lambda s: nonfinite(s) or None, "{:,}".format),
        ]

    def _choose_source(self) -> None:
        if runtime := self.source.currentData():
            self._profiler.start(runtime)
        else:
            self._profiler.stop()

    def _show_source(self) -> None:
        profiler, profile, self._listed = self._profiler, self._profiler.profile, None
        self.source.setCurrentIndex(self.source.findData(profiler.runtime))
        self.grouping.setVisible(profile is not None)
        self._again.setVisible(profile is not None and profiler.is_outdated)
        self.totals.clear()
        self.totals.setToolTip(tooltip("\n".join(profile.sentences)) if profile else "")
        if profile is not None:
            self.profile_view.show_profile(profile)
            self.body.show_content(self.profile_view)
            outdated = "From before the last edit. " * profiler.is_outdated
            self.totals.setText(outdated + profile.summary)
        elif profiler.runtime:
            self.body.show_hint(f"Timing each node in {TITLES[profiler.runtime]}…")
        else:
            self._refresh()

    def _refresh(self, even_hidden: bool = False) -> None:
        report = self._runner.report
        if (
            report is self._listed
            or self._profiler.runtime
            or not (even_hidden or self.isVisible())
        ):
            return
        self._listed, steps = report, list(report.steps.values())
        self.table.set_rows([step for step in steps if step.has_card or step.nonfinite])
        if not steps:
            self.body.show_hint(_HINT)
            self.totals.clear()
            return
        seconds = sum(step.seconds for step in steps if not step.depth)
        parts = [f"{len(steps):,} nodes in {seconds_text(seconds)}"]
        if unlisted := len(steps) - len(self.table.rows):
            parts[0] += f", of which {unlisted:,} only give a constant"
        if report.peak_flops:
            parts.append(f"measured peak {report.peak_flops / 1e9:.0f} GFLOP/s")
        parts.append(
            f"a first run includes preparation; {spelled('Ctrl+F5')} times each node again"
        )
        self.totals.setText("  ·  ".join(parts))
        self.body.show_content(self.table)
        self._follow_selection()

    def _follow_selection(self) -> None:
        if self.isVisible() and (nodes := self._document.selection.nodes):
            self.table.go_to(lambda step: step.node.id == nodes[0])

    def _choose(self, step: Step) -> None:
        self._document.select(Selection((step.node.id,)), reveal=True)


def _rate(step: Step) -> float:
    return step.flops / step.seconds if step.seconds else 0.0


PANEL = PanelRecord("Steps", Place.BOTTOM, 30, StepsPanel)
