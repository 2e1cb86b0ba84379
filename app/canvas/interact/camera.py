"""Which part of the scene the widget shows."""

from __future__ import annotations

from collections.abc import Callable

from PySide6.QtCore import QEasingCurve, QObject, QPointF, QRectF, QVariantAnimation, Signal
from PySide6.QtGui import QTransform
from PySide6.QtWidgets import QWidget

_MOST_ZOOM = 4.0
_FIT_MARGIN = 28.0
_GLIDE_MS = 260


class Glide(QVariantAnimation):
    """Calls `show` with a share that eases from 0 to 1."""

    def __init__(self, parent: QObject, show: Callable[[float], object]) -> None:
        super().__init__(parent)
        self.setStartValue(0.0)
        self.setEndValue(1.0)
        self.setDuration(_GLIDE_MS)
        self.setEasingCurve(QEasingCurve.Type.InOutCubic)
        self.valueChanged.connect(show)

    @property
    def is_running(self) -> bool:
        return self.state() == QVariantAnimation.State.Running

    def finish(self) -> None:
        if self.is_running:
            self.setCurrentTime(self.duration())


class Camera(QObject):
    """`origin` is the point of the scene at the widget's top left corner."""

    moved = Signal()

    def __init__(self, widget: QWidget) -> None:
        super().__init__(widget)
        self._widget = widget
        self.zoom, self.origin = 1.0, QPointF()
        self.bounds = QRectF()  # of the scene, which cannot be left far behind
        self.was_steered = False  # by the user, since the model was opened
        self._journey = (QPointF(), 1.0, QPointF(), 1.0)
        self.glide = Glide(self, self._travel)

    @property
    def transform(self) -> QTransform:
        # Whole pixels, and half of one so that thin lines fall on a pixel and not between two.
        offset = self.origin * -self.zoom
        return QTransform(
            self.zoom, 0, 0, self.zoom, round(offset.x()) + 0.5, round(offset.y()) + 0.5
        )

    @property
    def seen(self) -> QRectF:
        return QRectF(self.origin, self._widget.size().toSizeF() / self.zoom)

    def to_scene(self, point: QPointF) -> QPointF:
        return self.origin + point / self.zoom

    def to_widget(self, point: QPointF) -> QPointF:
        return (point - self.origin) * self.zoom

    def pan(self, pixels: QPointF) -> None:
        self.was_steered = True
        self.look_at(self.seen.center() - pixels / self.zoom)

    def follow(self, offset: QPointF) -> None:
        """Move with a scene that has itself moved by this much."""
        start, start_zoom, end, end_zoom = self._journey
        self._journey = start + offset, start_zoom, end + offset, end_zoom
        self._show(self.seen.center() + offset, self.zoom)

    def zoom_by(self, factor: float, around: QPointF | None = None) -> None:
        zoom = self.allowed_zoom(self.zoom * factor)
        centre, self.was_steered = self.seen.center(), True
        fixed = centre if around is None else self.to_scene(around)
        self.look_at(fixed + (centre - fixed) * (self.zoom / zoom), zoom)

    def allowed_zoom(self, zoom: float) -> float:
        return min(max(min(self.zoom_for(self.bounds) / 2, 0.2), zoom), _MOST_ZOOM)

    def zoom_for(self, area: QRectF) -> float:
        width, height = (max(x - 2 * _FIT_MARGIN, 1) for x in self._widget.size().toTuple())
        return min(width / max(area.width(), 1), height / max(area.height(), 1), 1.0)

    def fit(self, area: QRectF, animate: bool = False) -> None:
        self.look_at(area.center(), self.zoom_for(area), animate)

    def fill(self) -> None:
        """Glide so as to show no empty space on one side while the scene goes on at the other."""
        margin, seen = 2 * _FIT_MARGIN / self.zoom, self.seen
        scene = self.bounds.adjusted(-margin, -margin, margin, margin)
        x, y = max(scene.width() - seen.width(), 0) / 2, max(scene.height() - seen.height(), 0) / 2
        off = seen.center() - scene.center()
        self.look_at(
            scene.center() + QPointF(min(max(off.x(), -x), x), min(max(off.y(), -y), y)),
            animate=True,
        )

    def look_at(self, centre: QPointF, zoom: float | None = None, animate: bool = False) -> None:
        self.glide.stop()
        zoom = zoom or self.zoom
        x, y = (0.48 * size / zoom for size in self._widget.size().toTuple())
        allowed = self.bounds.adjusted(-x, -y, x, y)
        centre = QPointF(
            min(max(centre.x(), allowed.left()), allowed.right()),
            min(max(centre.y(), allowed.top()), allowed.bottom()),
        )
        if animate:
            self._journey = self.seen.center(), self.zoom, centre, zoom
            self.glide.start()
        else:
            self._show(centre, zoom)

    def _travel(self, share: float) -> None:
        start, start_zoom, end, end_zoom = self._journey
        self._show(start + (end - start) * share, 1 / ((1 - share) / start_zoom + share / end_zoom))

    def _show(self, centre: QPointF, zoom: float) -> None:
        self.zoom = zoom
        self.origin = centre - QRectF(self._widget.rect()).center() / zoom
        self.moved.emit()
