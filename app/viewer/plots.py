"""The histogram with its colour bar, and the line plot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent

from opscope.app.theme import ELEMENT_COLOURS, theme
from opscope.app.viewer.arrangement import Tiling
from opscope.app.viewer.shading import Shading, as_rgba
from opscope.app.viewer.themed_plot import ThemedPlot
from opscope.engine.graph.stored import Array
from opscope.engine.runtime.statistics import Statistics

if TYPE_CHECKING:
    from opscope.engine.precision.steps import Steps

_HISTOGRAM_HEIGHT = 58
_MOST_BARS, _MOST_FLAGS = 128, 1000
_FEWEST_CAPTIONS, _MOST_STEPS = 6, 64
_HISTOGRAM_TIP = "Histogram, with logarithmic counts, above the colour of each value."
_LARGEST_PLOTTED = 1e150  # Qt's transforms overflow not far above


class Histogram(ThemedPlot):
    """Counts are drawn on a logarithmic scale, so that one outlier still has a bar."""

    def __init__(self) -> None:
        super().__init__()
        self.setFixedHeight(_HISTOGRAM_HEIGHT)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.hideAxis("left")
        self.setMouseEnabled(False, False)
        self.curve, self._bar = pg.PlotCurveItem(), pg.ImageItem(axisOrder="row-major")
        self.addItem(self.curve)
        self.addItem(self._bar)
        self.steps, self.limits = pg.PlotCurveItem(), pg.PlotCurveItem()
        self.addItem(self.steps)
        self.addItem(self.limits)
        self._ends = 0.0, 1.0

    def show_scale(self, found: Statistics, shading: Shading, steps: Steps | None) -> None:
        self.dress()
        ends = np.clip(
            [found.minimum or 0, found.maximum or 0], -_LARGEST_PLOTTED, _LARGEST_PLOTTED
        )
        low, high = map(float, ends)
        self._ends = low, high = low, high if high > low else low + max(1, abs(low))
        colours = shading.colours(np.linspace(low, high, 256).reshape(1, 1, -1))
        self._bar.setImage(as_rgba(colours), autoLevels=False, levels=None)
        self._bar.setRect(QRectF(low, -0.3, high - low, 0.25))
        span = steps.span(low, high) if steps else self._ends
        self.setXRange(*span, padding=0.04)
        self.setYRange(-0.3, 1, padding=0)
        self._show_steps(steps, *span)

    def _show_steps(self, steps: Steps | None, low: float, high: float) -> None:
        marks, limits, tip = np.zeros(0), np.zeros(0), _HISTOGRAM_TIP
        if steps:
            marks, stride = steps.marks(low, high, _MOST_STEPS)
            limits = np.array([end for end in steps.values[[0, -1]] if low <= end <= high])
            apart = f"{stride:,} steps" if stride > 1 else "one step"
            tip += f"\nThe marks are {apart} of {steps.to} apart. A tall line ends its range."
        self.setToolTip(tip)
        for item, places, height, pen in (
            (self.steps, marks, 0.25, pg.mkPen(theme.colours.accent)),
            (self.limits, limits, 1, pg.mkPen(theme.colours.warning, width=2)),
        ):
            item.setData(
                places.repeat(2), np.tile([0, height], len(places)), connect="pairs", pen=pen
            )

    def show_counts(self, counts: Array) -> None:
        heights = np.where(counts > 0, 0.08 + 0.9 * np.log1p(counts) / np.log(2 + counts.max()), 0)
        fill = QColor(theme.colours.muted)
        fill.setAlpha(150)
        edges = np.linspace(*self._ends, len(counts) + 1)
        self.curve.setData(edges, heights, stepMode="center", fillLevel=0, brush=fill, pen=None)


class LinePlot(ThemedPlot):
    pointed = Signal(object)
    picked = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._tiling: Tiling | None = None
        self.setAccessibleName("Tensor line plot")
        self.setMouseEnabled(True, False)

    def show_tiling(
        self, tiling: Tiling, values: Array, flags: dict[str, Array], captions: Sequence[str]
    ) -> None:
        """`values` and `flags` come from `plotted`."""
        self._tiling = tiling
        self.dress()
        self.plotItem.clear()
        ticks = list(enumerate(captions))
        few = ticks[:: max(1, len(ticks) // _FEWEST_CAPTIONS)]  # the rest show where they fit
        self.getAxis("bottom").setTicks([few, sorted({*ticks} - {*few})] if ticks else None)
        colour = theme.colours.accent
        if len(values) <= _MOST_BARS:
            places = np.arange(len(values))
            self.addItem(
                pg.BarGraphItem(x=places, height=values, width=0.8, brush=colour, pen=None)
            )
        else:
            line = self.plot(values, pen=colour, skipFiniteCheck=True)
            line.setDownsampling(auto=True, method="peak")
        for kind, places in flags.items():
            shade = ELEMENT_COLOURS[kind]
            self.addItem(pg.ScatterPlotItem(places, values[places], brush=shade, pen=None, size=7))
        self._cursor = pg.InfiniteLine(pen=theme.colours.text)
        self._cursor.hide()
        self.addItem(self._cursor, ignoreBounds=True)
        self.autoRange()

    def mark(self, column: int) -> None:
        self._cursor.setPos(column)
        self._cursor.show()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        self.pointed.emit(self._index_at(event))

    def leaveEvent(self, event: QEvent) -> None:
        super().leaveEvent(event)
        self.pointed.emit(None)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        if (index := self._index_at(event)) is not None:
            self.picked.emit(index)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.autoRange()

    def _index_at(self, event: QMouseEvent) -> Any:
        column = round(self.getViewBox().mapSceneToView(event.position()).x())
        inside = self._tiling is not None and 0 <= column < self._tiling.width
        return self._tiling.index_of(0, 0, column) if self._tiling and inside else None


def plotted(tiling: Tiling) -> tuple[Array, dict[str, Array]]:
    """The line with NaN at zero and Inf at the finite extremes, and where each of those is."""
    values = tiling.block[0, 0].astype(np.float64)
    flags = {}
    for kind, test in (("NaN", np.isnan), ("+Inf", np.isposinf), ("-Inf", np.isneginf)):
        if (places := np.flatnonzero(test(values))).size:
            spread = places * _MOST_FLAGS // len(values)
            flags[kind] = places[np.unique(spread, return_index=True)[1]]
    if flags:
        finite = values[np.isfinite(values)]
        values = np.nan_to_num(values, False, 0, finite.max(initial=0), finite.min(initial=0))
    return values.clip(-_LARGEST_PLOTTED, _LARGEST_PLOTTED), flags
