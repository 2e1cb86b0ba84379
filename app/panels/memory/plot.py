"""Each buffer as a box: its lifetime across, and its bytes in the pool upwards."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPoint, QPointF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent

from opscope.app.running.report import bytes_text
from opscope.app.theme import theme
from opscope.app.viewer.themed_plot import ThemedPlot
from opscope.app.widgets.basic import tooltip
from opscope.engine.compiler.memory import Buffer, MemoryPlan


class MemoryPlot(ThemedPlot):
    """Buffers outside the pool are stacked above it."""

    picked = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Buffer lifetimes")
        self.setMouseEnabled(True, False)
        self.getAxis("left").tickStrings = lambda ticks, *_: [bytes_text(abs(t)) for t in ticks]
        self.getAxis("left").setWidth(50)
        self._buffers: Sequence[Buffer] = ()
        self._boxes = np.zeros((4, 0))  # left, bottom, right, top
        self._marks: list[pg.BarGraphItem] = []

    def show_plan(self, plan: MemoryPlan) -> None:
        colours, top, boxes = theme.colours, plan.size, []
        for buffer in plan.buffers:
            bottom = top if buffer.offset is None else buffer.offset
            top += buffer.size * (buffer.offset is None)
            boxes.append((buffer.first, bottom, buffer.last + 1, bottom + buffer.size))
        self._buffers, self._boxes = plan.buffers, np.array(boxes, float).reshape(-1, 4).T
        self.dress()
        self.plotItem.clear()
        self._marks = []
        self._draw(plan.pooled, colours.accent, 80)
        self._draw([b for b in plan.buffers if b.offset is None], colours.muted, 70)
        if plan.order:
            steps = np.arange(len(plan.order) + 1)
            alive = pg.PlotCurveItem(steps, plan.live_bytes, stepMode="center", pen=colours.text)
            alive.setZValue(1)
            self.addItem(alive)
        dashes = pg.mkPen(colours.error, style=Qt.PenStyle.DashLine)
        wording = {"position": 0.95, "color": colours.error, "anchors": [(1, 0), (1, 0)]}
        self.addItem(pg.InfiniteLine(plan.peak, 0, dashes, label="peak", labelOpts=wording))
        self.setRange(xRange=(0, max(len(plan.order), 1)), yRange=(0, top or 1), padding=0.02)

    def mark(self, chosen: Sequence[Buffer], sharing: Sequence[Buffer]) -> None:
        for item in self._marks:
            self.removeItem(item)
        colours = theme.colours
        self._marks = [
            self._draw(sharing, colours.invalid, 170),
            self._draw(chosen, colours.current, 255),
        ]

    def point_of(self, buffer: Buffer) -> QPoint:
        left, bottom, right, top = self._boxes[:, self._buffers.index(buffer)]
        middle = QPointF((left + right) / 2, (bottom + top) / 2)
        return self.getViewBox().mapViewToScene(middle).toPoint()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        buffer = self._buffer_at(event)
        self.setToolTip(tooltip(f"{buffer.name}\n{bytes_text(buffer.size)}") if buffer else "")

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        dragged = bool(self.scene().dragButtons)
        super().mouseReleaseEvent(event)
        if not dragged and (buffer := self._buffer_at(event)):
            self.picked.emit(buffer)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.setXRange(0, self._boxes[2].max(initial=1), padding=0.02)

    def _draw(self, buffers: Sequence[Buffer], colour: str, opacity: int) -> pg.BarGraphItem:
        wanted = set(buffers)
        left, bottom, right, top = self._boxes[:, [b in wanted for b in self._buffers]]
        fill = QColor(colour)
        fill.setAlpha(opacity)
        item = pg.BarGraphItem(x0=left, y0=bottom, x1=right, y1=top, brush=fill, pen=colour)
        self.addItem(item, ignoreBounds=True)
        return item

    def _buffer_at(self, event: QMouseEvent) -> Buffer | None:
        point = self.getViewBox().mapSceneToView(event.position())
        left, bottom, right, top = self._boxes
        inside = (left <= point.x()) & (point.x() < right) & (bottom <= point.y())
        hits = np.flatnonzero(inside & (point.y() < top))
        return self._buffers[hits[0]] if hits.size else None
