"""A figure of each run, with a line at the current one."""

from __future__ import annotations

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPoint, QPointF, Signal
from PySide6.QtGui import QMouseEvent

from opscope.app.theme import theme
from opscope.app.viewer.themed_plot import ThemedPlot
from opscope.engine.graph.stored import Array

_MOST_DOTS = 120


class RunsPlot(ThemedPlot):
    picked = Signal(int)  # the index of a run

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("A figure of each run")
        self.setMouseEnabled(True, False)
        self.getAxis("bottom").tickStrings = lambda ticks, *_: [
            f"{tick:,.0f}" if tick % 1 == 0 else "" for tick in ticks
        ]
        self.getAxis("left").enableAutoSIPrefix(False)
        self.curves = np.zeros((0, 0))
        self._count = 0

    def show_runs(self, curves: Array, nonfinite: list[int], current: int, count: int) -> None:
        """`curves` has a row for each finished run. Those with NaN or Inf get a line."""
        colours, self.curves = theme.colours, curves
        self.dress()
        self.plotItem.clear()
        numbers = np.arange(1, len(curves) + 1)
        inks = (colours.accent, colours.invalid, colours.success, colours.changed, colours.muted)
        for index, curve in enumerate(np.where(np.isfinite(curves), curves, np.nan).T):
            ink, known = inks[index % len(inks)], np.isfinite(curve)
            if known.any():
                self.addItem(pg.PlotCurveItem(numbers, curve, pen=ink, connect="finite"))
            if known.any() and len(curves) <= _MOST_DOTS:
                dots = pg.ScatterPlotItem(numbers[known], curve[known], size=4, pen=None, brush=ink)
                self.addItem(dots)
        for index in nonfinite[:_MOST_DOTS]:
            self.addItem(pg.InfiniteLine(index + 1, pen=colours.nonfinite), ignoreBounds=True)
        line = pg.InfiniteLine(current + 1, pen=pg.mkPen(colours.current, width=2))
        self.addItem(line, ignoreBounds=True)
        self.enableAutoRange(y=True)
        if count != self._count:
            self._count = count
            self._fit()

    def point_of(self, index: int) -> QPoint:
        middle = self.getViewBox().viewRect().center().y()
        return self.getViewBox().mapViewToScene(QPointF(index + 1, middle)).toPoint()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        dragged = bool(self.scene().dragButtons)
        super().mouseReleaseEvent(event)
        if not dragged:
            number = round(self.getViewBox().mapSceneToView(event.position()).x())
            self.picked.emit(min(max(number, 1), self._count) - 1)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._fit()

    def _fit(self) -> None:
        self.setXRange(0.5, self._count + 0.5, padding=0)
