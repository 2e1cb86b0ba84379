"""Tokens, times or frequencies in the margins of a heatmap."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QPainter

from opscope.app.theme import SMALL_TEXT_PIXELS, font, theme
from opscope.app.viewer.picture import Picture

_GAP, _WIDEST, _MEASURED = 5, 72.0, 256
_RULER_SPACING = 1.8


class Captions:
    """Where they are too close for all to fit, every few are written."""

    def __init__(self, picture: Picture, width: float) -> None:
        self._picture, self._font = picture, font(SMALL_TEXT_PIXELS)
        self._metrics = QFontMetricsF(self._font)
        self._line, self._column = self._metrics.height(), self._widest(picture.columns)
        self.left = self._widest(picture.rows)
        room = (width - self.left) / picture.tiling.width
        self._turned = not picture.is_ruler and self._column > room
        self.below = self._column if self._turned else (self._line + _GAP) * bool(picture.columns)

    def paint(
        self,
        painter: QPainter,
        area: QRectF,
        visible: tuple[range, range],
        on_screen: Callable[[float, float], QPointF],
    ) -> None:
        picture, line, cell = self._picture, self._line, on_screen(1, 1) - on_screen(0, 0)
        area = area.intersected(QRectF(on_screen(0, 0), on_screen(*picture.tiling.size)))
        painter.setFont(self._font)
        painter.setPen(QColor(theme.colours.muted if picture.is_ruler else theme.colours.text))
        right = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        for row in self._spaced(visible[1] if picture.rows else range(0), line, cell.y()):
            if area.top() + line / 3 <= (y := on_screen(0, row + 0.5).y()) <= area.bottom():
                place = QRectF(area.left() - self.left, y - line / 2, self.left - _GAP, line)
                painter.drawText(place, right, self._short(picture.rows[row]))
        needed = line if self._turned else self._column
        for column in self._spaced(visible[0] if picture.columns else range(0), needed, cell.x()):
            x, text = on_screen(column + 0.5, 0).x(), self._short(picture.columns[column])
            if not area.left() <= x <= area.right() - picture.is_ruler * needed / 2:
                continue
            painter.save()
            painter.translate(x, area.bottom() + _GAP / 2)
            if self._turned:
                painter.rotate(-90)
                painter.drawText(
                    QRectF(-needed - _WIDEST, -line / 2, needed + _WIDEST, line), right, text
                )
            else:
                place = QRectF(-needed / 2, 0, needed, line)
                painter.drawText(place, Qt.AlignmentFlag.AlignCenter, text)
            painter.restore()

    def _spaced(self, places: range, needed: float, cell: float) -> range:
        needed *= _RULER_SPACING if self._picture.is_ruler else 0.85
        step = max(1, math.ceil(needed / max(cell, 1e-6)))
        return range(places.start + -places.start % step, places.stop, step)

    def _widest(self, texts: Sequence[str]) -> float:
        some = (*texts[:_MEASURED], *texts[-1:])
        return (
            min(max(map(self._metrics.horizontalAdvance, some)), _WIDEST) + _GAP + 2 if some else 0
        )

    def _short(self, text: str) -> str:
        return self._metrics.elidedText(text, Qt.TextElideMode.ElideRight, _WIDEST)
