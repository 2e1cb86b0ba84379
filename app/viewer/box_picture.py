"""The input picture, with a detector's boxes on it."""

from __future__ import annotations

from collections.abc import Sequence

from PySide6.QtCore import QEvent, QPointF, QRectF, QSizeF, Qt, Signal
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from opscope.app.theme import ON_BOX, SMALL_TEXT_PIXELS, SPACING, font
from opscope.engine.graph.stored import Array
from opscope.engine.outputs.boxes import Box

_MOST_TITLED = 30


class BoxPicture(QWidget):
    hovered = Signal(object)  # the smallest box under the pointer, or None

    def __init__(self) -> None:
        super().__init__()
        self.boxes: Sequence[Box] = ()
        self._hovered: Box | None = None
        self._rgb: Array | None = None
        self._image, self._size = QImage(), QSizeF(1, 1)
        self.setAccessibleName("Boxes on the picture")
        self.setMouseTracking(True)
        self.setMinimumSize(80, 60)

    def show_boxes(self, rgb: Array, size: tuple[int, int], boxes: Sequence[Box]) -> None:
        """`size` is that of the picture which the boxes are measured on."""
        if rgb is not self._rgb:
            height, width = rgb.shape[:2]
            self._image = QImage(rgb.data, width, height, 3 * width, QImage.Format.Format_RGB888)
        self._rgb, self._size, self.boxes, self._hovered = rgb, QSizeF(*size), boxes, None
        self.update()

    def exported(self) -> QImage:
        """At the picture's resolution, and not the screen's."""
        image = QImage(self._image.size(), QImage.Format.Format_RGB32)
        zoom = max(1, max(image.width(), image.height()) / 800)
        with QPainter(image) as painter:
            painter.scale(zoom, zoom)
            self._paint(painter, QRectF(0, 0, image.width() / zoom, image.height() / zoom))
        return image

    def rectangle_of(self, box: Box, area: QRectF | None = None) -> QRectF:
        area = area or self._area()
        scale = area.width() / self._size.width()
        corners = (area.topLeft() + QPointF(*box[at : at + 2]) * scale for at in (0, 2))
        return QRectF(*corners)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            self._paint(painter, self._area())

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        under = (box for box in self.boxes if self.rectangle_of(box).contains(event.position()))
        self._hover(min(under, key=lambda b: (b.right - b.left) * (b.bottom - b.top), default=None))

    def leaveEvent(self, event: QEvent) -> None:
        self._hover(None)

    def _hover(self, box: Box | None) -> None:
        if box != self._hovered:
            self._hovered = box
            self.hovered.emit(box)
            self.update()

    def _area(self) -> QRectF:
        room = QSizeF(self.width() - SPACING, self.height() - 2)
        area = QRectF(QPointF(), self._size.scaled(room, Qt.AspectRatioMode.KeepAspectRatio))
        area.moveCenter(QRectF(self.rect()).center())
        return area

    def _paint(self, painter: QPainter, area: QRectF) -> None:
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawImage(area, self._image)
        painter.setFont(font(SMALL_TEXT_PIXELS))
        hovered, metrics = [self._hovered] if self._hovered else [], painter.fontMetrics()
        for box in reversed(self.boxes):
            painter.setPen(QPen(_colour(box), 3.5 if box == self._hovered else 2))
            painter.drawRect(self.rectangle_of(box, area))
        for box in (*reversed(self.boxes[:_MOST_TITLED]), *hovered):
            corner = self.rectangle_of(box, area).topLeft()
            tag = QRectF(0, 0, metrics.horizontalAdvance(box.title) + 6, metrics.height())
            left = max(area.left(), min(corner.x() - 1, area.right() - tag.width()))
            tag.moveTo(left, max(area.top(), corner.y() - tag.height()))
            painter.fillRect(tag, _colour(box))
            painter.setPen(QColor(ON_BOX))
            painter.drawText(tag, Qt.AlignmentFlag.AlignCenter, box.title)


def _colour(box: Box) -> QColor:
    return QColor(box.colour)
