"""Error against the narrow share of the work, on which the user picks a point."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPoint, QPointF, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QToolTip

from opscope.app.narrowing.listing import Listing
from opscope.app.theme import theme
from opscope.app.viewer.themed_plot import ThemedPlot
from opscope.app.widgets.basic import counted
from opscope.engine.graph.stored import Array

_MOST_DECADES = 4
_SMALL_SHARE = 0.1  # the error below this share does not stretch the axis
_KEY_STEPS = {Qt.Key.Key_Left: 1, Qt.Key.Key_Right: -1}


class Curve(ThemedPlot):
    """No error is drawn at the bottom, and an infinite one at the top."""

    picked = Signal(object)  # the nodes to keep

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Error against the narrow share")
        self.setMouseEnabled(False, False)
        self.getAxis("bottom").setTicks([[(i / 4, f"{i / 4:.0%}") for i in range(5)]])
        self._listing: Listing | None = None
        self._decades = -_MOST_DECADES, 0
        self._places = np.zeros((0, 2))
        self._index = 0
        self._aim = pg.ScatterPlotItem()

    def show_listing(self, listing: Listing | None) -> None:
        self._listing, colours = listing, theme.colours
        self.dress()
        self.plotItem.clear()
        if listing is None:
            return
        outcome, line = listing.outcome, [(x.share, x.error) for x in listing.points]
        spanned = [error for share, error in line if share > _SMALL_SHARE]
        spanned += [error for _, error in listing.measured]
        powers = [math.log10(error) for error in spanned if 0 < error < math.inf] or [0]
        top = math.ceil(max(powers))
        self._decades = max(min(math.floor(min(powers)), top - 1), top - _MOST_DECADES), top
        self._places, (chosen,) = self._placed(line), self._placed([(outcome.share, outcome.error)])
        kept = [point.kept for point in listing.points]
        nearest = int(np.abs(self._places[:, 0] - outcome.share).argmin())
        self._index = kept.index(outcome.kept) if outcome.kept in kept else nearest
        self.plot(self._places, pen=pg.mkPen(colours.muted, width=1.5), antialias=True)
        dots = self._placed(listing.measured)
        self.addItem(pg.ScatterPlotItem(pos=dots, size=6, pen=None, brush=colours.accent))
        ring = pg.mkPen(colours.current, width=2)
        self.addItem(pg.ScatterPlotItem(pos=[chosen], size=13, pen=ring, brush=None))
        self._aim = pg.ScatterPlotItem(size=9, pen=pg.mkPen(colours.text), brush=None)
        self.addItem(self._aim)
        decades = range(self._decades[0], top + 1)
        self.getAxis("left").setTicks([[(power, f"{10.0**power:g}") for power in decades]])
        self.setRange(xRange=(0, 1), yRange=self._decades, padding=0.06)

    def point_of(self, index: int) -> QPoint:
        """Where a point of the forecast is in the viewport."""
        return QPoint(
            self.mapFromScene(self.getViewBox().mapViewToScene(QPointF(*self._places[index])))
        )

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._listing:
            point = self._listing.points[index := self._nearest(event)]
            self._aim.setData(pos=[self._places[index]])
            kept = counted(len(point.kept), "node")
            text = f"{point.share:.1%} narrow, {kept} in float: an error of about {point.error:.2g}"
            QToolTip.showText(event.globalPosition().toPoint(), text, self)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self._listing and event.button() == Qt.MouseButton.LeftButton:
            self._pick(self._nearest(event))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self._listing and (step := _KEY_STEPS.get(Qt.Key(event.key()))):
            self._pick(min(max(self._index + step, 0), len(self._places) - 1))
        else:
            event.ignore()

    def _pick(self, index: int) -> None:
        assert self._listing is not None
        self._index = index
        self.picked.emit(self._listing.points[index].kept)

    def _nearest(self, event: QMouseEvent) -> int:
        box = self.getViewBox()
        at = box.mapSceneToView(event.position())
        return int(np.hypot(*((self._places - (at.x(), at.y())) / box.viewPixelSize()).T).argmin())

    def _placed(self, points: Sequence[tuple[float, float]]) -> Array:
        shares, errors = np.array(points).T
        return np.stack([shares, np.log10(errors.clip(*10.0 ** np.array(self._decades)))], 1)
