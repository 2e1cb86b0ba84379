"""Keeps the last drawing of the scene, to move and stretch it while the camera is in motion."""

from __future__ import annotations

import time

from PySide6.QtCore import QObject, QPointF, QRectF, QTimer
from PySide6.QtGui import QPainter, QPixmap, QTransform
from PySide6.QtWidgets import QWidget

from opscope.app.canvas.model.appearance import Appearance
from opscope.app.canvas.model.scene import Scene
from opscope.app.canvas.paint.cards import colour
from opscope.app.canvas.paint.drawing import paint_scene, paint_strip, shows_cards

QUICK_SECONDS = 0.008  # a scene that draws within this is drawn afresh in every frame
_REST_MS = 90
_MOST_STRETCH = 1.5


class Backdrop(QObject):
    """Once the camera rests, the scene is drawn afresh."""

    def __init__(self, widget: QWidget) -> None:
        super().__init__(widget)
        self._widget, self._picture, self._view = widget, QPixmap(), QTransform()
        self._scene: Scene | None = None  # that the picture shows
        self._seconds, self._is_close = 0.0, False
        self.rest = QTimer(self, singleShot=True, interval=_REST_MS)
        self.rest.timeout.connect(self.discard)

    def discard(self) -> None:
        self._scene = None
        self.rest.stop()
        self._widget.update()

    def paint(
        self, painter: QPainter, scene: Scene, appearance: Appearance, view: QTransform
    ) -> None:
        ratio, area = self._widget.devicePixelRatioF(), QRectF(self._widget.rect())
        size = self._widget.size() * ratio
        if (size, ratio) != (self._picture.size(), self._picture.devicePixelRatio()):
            self._picture, self._scene = QPixmap(size), None
            self._picture.setDevicePixelRatio(ratio)
        if scene is self._scene and view != self._view and self._may_stand_in(view, area):
            self.rest.start()
            if view.m11() != self._view.m11():
                return self._stretch(painter, appearance, view, area)
            self._scroll(scene, appearance, view, area)
        elif scene is not self._scene or view != self._view:
            self._draw(scene, appearance, view, area)
        return painter.drawPixmap(0, 0, self._picture)

    def _may_stand_in(self, view: QTransform, area: QRectF) -> bool:
        stretch = view.m11() / self._view.m11()
        covered = self._moved_to(view).mapRect(area).intersected(area)
        return (
            self._seconds > QUICK_SECONDS
            and stretch < _MOST_STRETCH
            and covered.width() * covered.height() > area.width() * area.height() / _MOST_STRETCH**2
        )

    def _moved_to(self, view: QTransform) -> QTransform:
        return self._view.inverted()[0] * view

    def _draw(self, scene: Scene, appearance: Appearance, view: QTransform, area: QRectF) -> None:
        start = time.perf_counter()
        with QPainter(self._picture) as painter:
            paint_scene(painter, scene, appearance, view, area)
        self._scene, self._view, self._seconds = scene, view, time.perf_counter() - start
        self._is_close = shows_cards(scene, view, area)
        self.rest.stop()

    def _stretch(
        self, painter: QPainter, appearance: Appearance, view: QTransform, area: QRectF
    ) -> None:
        painter.fillRect(area, colour(appearance.colours.canvas))
        target = self._moved_to(view).mapRect(area)
        painter.drawPixmap(target, self._picture, QRectF(self._picture.rect()))

    def _scroll(self, scene: Scene, appearance: Appearance, view: QTransform, area: QRectF) -> None:
        ratio, old = self._picture.devicePixelRatio(), self._view
        pixels = (QPointF(view.dx() - old.dx(), view.dy() - old.dy()) * ratio).toPoint()
        self._picture.scroll(pixels.x(), pixels.y(), self._picture.rect())
        x, y = pixels.x() / ratio, pixels.y() / ratio
        self._view = old * QTransform.fromTranslate(x, y)
        column = QRectF(0 if x > 0 else area.width() + x, 0, abs(x), area.height())
        row = QRectF(0, 0 if y > 0 else area.height() + y, area.width(), abs(y))
        with QPainter(self._picture) as painter:
            for strip in (column, row):
                if not strip.isEmpty():
                    paint_strip(painter, scene, appearance, self._view, strip, self._is_close)
