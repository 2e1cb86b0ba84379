"""Relative error against depth."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt, Signal

from opscope.app.theme import theme
from opscope.app.viewer.themed_plot import ThemedPlot
from opscope.engine.compare.difference import Difference
from opscope.engine.compare.tolerance import Tolerance

# No error is drawn at the bottom, and an unmeasurable one at the top.
_DECADES = -9, 1


class ErrorPlot(ThemedPlot):
    picked = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Error against depth")
        self.setToolTip(
            "Relative error against depth. Dots are accumulated, crosses each node's own, and "
            "the dashed line is the tolerance."
        )
        self.setMouseEnabled(True, False)
        ticks = [(power, f"1e{power}" if power else "1") for power in (-6, -4, -2, 0)]
        self.getAxis("left").setTicks([[(_DECADES[0], "0"), *ticks]])
        self._cursor = pg.InfiniteLine()

    def show_errors(self, differences: Sequence[Difference], tolerance: Tolerance) -> None:
        colours = theme.colours
        self.dress()
        self.plotItem.clear()
        if not differences:
            return
        by_depth = sorted(differences, key=lambda found: found.depth)
        # Whole numbers, such as sizes, must be exact: the line would dive to 0 at each of them.
        limits = [(d.depth, x) for d in by_depth if (x := tolerance.relative_for(d.precision))]
        limits += [(by_depth[-1].depth + 1, x) for _, x in limits[-1:]]  # one point is no line
        dashes = pg.mkPen(colours.muted, style=Qt.PenStyle.DashLine)
        self.plot([depth for depth, _ in limits], _decades([x for _, x in limits]), pen=dashes)
        own = [(found, found.own.relative) for found in by_depth if found.own]
        self._scatter(own, symbol="x", size=6, brush=colours.muted)
        for over, colour in ((False, colours.accent), (True, colours.error)):
            chosen = [d for d in by_depth if d.is_over(tolerance) == over]
            self._scatter([(d, d.accumulated.relative) for d in chosen], size=6, brush=colour)
        self._cursor.setPen(colours.current)
        self.addItem(self._cursor, ignoreBounds=True)
        self.setRange(xRange=(0, by_depth[-1].depth + 1), yRange=_DECADES, padding=0.04)

    def mark(self, found: Difference | None) -> None:
        self._cursor.setVisible(found is not None)
        self._cursor.setPos(found.depth if found else 0)

    def _scatter(self, points: Sequence[tuple[Difference, float]], **look: object) -> None:
        if points:
            found, errors = zip(*points, strict=True)
            dots = pg.ScatterPlotItem([d.depth for d in found], _decades(errors), pen=None, **look)
            dots.sigClicked.connect(lambda _, hit, __: self.picked.emit(found[hit[0].index()]))
            self.addItem(dots)


def _decades(errors: Sequence[float]) -> np.ndarray:
    return np.log10(np.clip(errors, 10.0 ** _DECADES[0], 10.0 ** _DECADES[1]))
