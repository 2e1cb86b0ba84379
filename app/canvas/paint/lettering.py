"""Writes the canvas's short texts, of which a frame has hundreds and most are repeats."""

from __future__ import annotations

from functools import lru_cache

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QFontMetricsF, QPainter, QPixmap, QStaticText

from opscope.app.canvas.model.cards import Style, font_of


class Lettering:
    def __init__(self, painter: QPainter) -> None:
        self._painter = painter
        self._style: Style | None = None
        # Laid-out text belongs to one thread's fonts, and only the GUI thread paints pixmaps.
        self._may_keep = isinstance(painter.device(), QPixmap)

    def write(self, x: float, baseline: float, text: str, style: Style) -> None:
        """In the painter's pen. Nothing else may set its font between two calls."""
        if style is not self._style:
            self._style = style
            self._painter.setFont(font_of(style))
        if self._may_keep:
            laid_out, ascent = _laid_out(text, style)
            self._painter.drawStaticText(QPointF(x, baseline - ascent), laid_out)
        else:
            self._painter.drawText(QPointF(x, baseline), text)


@lru_cache(maxsize=1 << 11)
def _laid_out(text: str, style: Style) -> tuple[QStaticText, float]:
    laid_out = QStaticText(text)
    laid_out.setTextFormat(Qt.TextFormat.PlainText)
    return laid_out, QFontMetricsF(font_of(style)).ascent()
