"""Says what the colours mean, on the canvas and in an exported picture."""

from __future__ import annotations

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QLinearGradient, QPainter

from opscope.app.canvas.model.cards import Style, elided, font_of
from opscope.app.canvas.paint.cards import colour
from opscope.app.marks import Colouring
from opscope.app.theme import HEAT_RAMP, SPACING, Colours

LEGEND_SIZE = QSize(184, 58)


def paint_legend(painter: QPainter, box: QRectF, colouring: Colouring, colours: Colours) -> None:
    inside, align = box.adjusted(SPACING, 5, -SPACING, -5), Qt.AlignmentFlag
    gradient = QLinearGradient(inside.topLeft(), inside.topRight())
    for index, stop in enumerate(HEAT_RAMP):
        gradient.setColorAt(index / (len(HEAT_RAMP) - 1), stop)
    painter.fillRect(QRectF(inside.left(), box.top() + 24, inside.width(), 9), gradient)
    painter.setFont(font_of(Style.ROW))
    painter.setPen(colour(colours.text))
    painter.drawText(inside, align.AlignTop, elided(colouring.title, Style.ROW, inside.width()))
    painter.setPen(colour(colours.muted))
    painter.drawText(inside, align.AlignBottom, colouring.low)
    painter.drawText(inside, align.AlignBottom | align.AlignRight, colouring.high)
