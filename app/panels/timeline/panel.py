"""The Timeline panel: steps from run to run, and plots a figure across them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QSizePolicy, QSpinBox, QSplitter

from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.shell.window import Window
from opscope.app.theme import theme
from opscope.app.widgets.basic import Panel, counted, icon_button, label, stacked, strip, tooltip
from opscope.app.widgets.table import Column, Table

if TYPE_CHECKING:
    from opscope.app.panels.timeline.plot import RunsPlot
    from opscope.app.running.report import Progress
    from opscope.engine.runtime.timeline import Figures, Record

_HINT = "Give the Inputs panel a folder, a recording in chunks or tokens to generate, and press F5."
_VALUES = "Values"
_FIGURES: dict[str, Callable[[Figures], float | None]] = {
    "Maximum": lambda found: found.statistics.maximum,
    "Minimum": lambda found: found.statistics.minimum,
    "Mean": lambda found: found.statistics.mean,
    "Deviation": lambda found: found.statistics.std,
    "Magnitude": lambda found: found.statistics.magnitude,
    "Share of zeros": lambda found: found.statistics.sparsity,
    "NaN and Inf": lambda found: found.statistics.nonfinite,
    "Top index": lambda found: found.top,
}


class TimelinePanel(Panel):
    def __init__(self, window: Window) -> None:
        super().__init__(_HINT)
        self._window, self._document, self._runner = window, window.document, window.runner
        runner = self._runner
        self.plot: RunsPlot | None = None
        self._drawn: Progress | None = None
        self._was_started, self._wanted = False, ""
        self.number = QSpinBox(minimum=1, prefix="Run ")
        self.number.setKeyboardTracking(False)
        self.number.setAccessibleName("Run")
        self.number.setButtonSymbols(QSpinBox.ButtonSymbols.NoButtons)
        self.number.valueChanged.connect(lambda number: runner.go_to_run(number - 1))
        self.tensor, self.figure = QComboBox(), QComboBox()
        for box, name in ((self.tensor, "Tensor to plot"), (self.figure, "Figure to plot")):
            box.setAccessibleName(name)
            box.setSizeAdjustPolicy(
                QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
            )
            box.setMinimumContentsLength(9)
            box.activated.connect(self._draw)
        self.watch = icon_button("chart-line", "Plot the selected tensor", self._watch_selected)
        self.summary = label(role="muted")
        self.summary.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.table = Table(
            [
                Column("#", lambda r: str(r.index + 1), 44, lambda r: r.index, lambda _: "muted"),
                Column("Run", lambda r: r.label, 96),
                Column("Result", lambda r: r.result.replace("\n", "↵"), colour=_colour),
            ]
        )
        self.table.chosen.connect(lambda record: runner.go_to_run(record.index))
        self._halves = QSplitter()
        self._halves.addWidget(self.table)
        controls = strip(
            icon_button("chevron-left", "Previous run", lambda: runner.move_by(-1)),
            self.number,
            icon_button("chevron-right", "Next run", lambda: runner.move_by(1)),
            self.summary,
            self.tensor,
            self.figure,
            self.watch,
            stretch=3,
        )
        self._body = stacked(controls, self._halves)
        runner.progressed.connect(self._refresh)
        theme.changed.connect(self._draw)
        self._document.selection_changed.connect(self._offer_watching)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._refresh()

    def _refresh(self) -> None:
        progress = self._runner.progress
        started, self._was_started = self._was_started, progress is not None
        if progress is None:
            self._drawn = None
            self.tensor.clear()
            self.figure.clear()
            self.show_hint()
            return
        if not started and not any(map(self._window.is_in_sight, ("Compare", "Precision"))):
            self._window.show_panel(PANEL.title)
            self._window.make_room(PANEL.title, height=0.27)
        if progress is self._drawn or not self.isVisible():
            return
        before, self._drawn = self._drawn, progress
        self.number.blockSignals(True)
        self.number.setMaximum(progress.count)
        self.number.setSuffix(f" of {progress.count:,}")
        if before is None or before.index != progress.index or not self.number.hasFocus():
            self.number.setValue(progress.index + 1)
        self.number.blockSignals(False)
        self.summary.setText(" · ".join(_summary(progress)).replace("\n", "↵"))
        self.summary.setToolTip(tooltip("\n".join([*_summary(progress), *progress.notes])))
        scrolled = self.table.verticalScrollBar().value()
        self.table.set_rows(progress.records)
        self.table.doItemsLayout()  # or else it cannot yet scroll to the new rows
        self.table.verticalScrollBar().setValue(scrolled)
        self.table.go_to(lambda record: record.index == progress.index)
        names = list(progress.records[0].figures if progress.records else ())
        _offer(self.tensor, list(dict.fromkeys([*names, *self._runner.watched])), self._wanted)
        self._wanted = ""
        self._offer_watching()
        self.show_content(self._body)
        self._draw()

    def _draw(self) -> None:
        if (progress := self._drawn) is None:
            return
        if self.plot is None:
            # Imported late: pyqtgraph would delay the start.
            from opscope.app.panels.timeline.plot import RunsPlot

            self.plot = RunsPlot()
            self.plot.picked.connect(self._runner.go_to_run)
            self._halves.addWidget(self.plot)
            self._halves.setSizes([self.width() * 2 // 5, self.width() * 3 // 5])
        tensor = self.tensor.currentText()
        found = [record.figures.get(tensor) for record in progress.records]
        width = max((len(each.values) for each in found if each), default=0)
        if any(found):
            _offer(self.figure, [_VALUES] * bool(width) + list(_FIGURES))
        figure = _FIGURES.get(self.figure.currentText())
        curves = np.full((len(found), 1 if figure else width), math.nan)
        for row, each in zip(curves, found, strict=True):
            numbers = () if each is None else (figure(each),) if figure else each.values
            row[: len(numbers)] = [math.nan if x is None else x for x in numbers]
        nonfinite = [at for at, each in enumerate(found) if each and each.statistics.nonfinite]
        self.plot.show_runs(curves, nonfinite, progress.index, progress.count)

    def _selected(self) -> str | None:
        shown, (ids, tensor) = self._document.shown, self._document.selection
        nodes = (node for _, node in shown.model.walk() if node.id in ids) if shown and ids else ()
        return tensor or next((name for node in nodes for name in node.outputs if name), None)

    def _offer_watching(self) -> None:
        self.watch.setEnabled(self._drawn is not None and self._selected() is not None)

    def _watch_selected(self) -> None:
        if name := self._selected():
            if self.tensor.findText(name) < 0:
                self._wanted = name
                self._runner.watch(name)
            else:
                self.tensor.setCurrentText(name)
                self._draw()


def _offer(box: QComboBox, texts: list[str], wanted: str = "") -> None:
    chosen = wanted or box.currentText()
    if texts != [box.itemText(index) for index in range(box.count())]:
        box.clear()
        box.addItems(texts)
    box.setCurrentIndex(max(box.findText(chosen), 0))


def _colour(record: Record) -> str:
    return "nonfinite" if any(f.statistics.nonfinite for f in record.figures.values()) else "text"


def _summary(progress: Progress) -> list[str]:
    parts = ["From before the last edit: F5 runs all again"] if progress.is_outdated else []
    parts += [f"{counted(progress.skipped, 'file')} skipped"] if progress.skipped else []
    return [*parts, progress.label if progress.text is None else f"“{progress.text}”"]


PANEL = PanelRecord("Timeline", Place.BOTTOM, 35, TimelinePanel)
