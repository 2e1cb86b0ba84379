"""A picture that pans and zooms. What is in view is drawn again at the screen's resolution."""

from __future__ import annotations

import math

import pyqtgraph as pg
from PySide6.QtCore import QEvent, QLineF, QPointF, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPen, QResizeEvent

from opscope.app.jobs import Worker
from opscope.app.theme import LABEL_PIXELS, font, theme
from opscope.app.viewer.arrangement import Index
from opscope.app.viewer.captions import Captions
from opscope.app.viewer.picture import Patch, Picture
from opscope.app.viewer.shading import as_rgba

_MARGIN = 0.015
_LABELLED_TILE, _NUMBERED_CELL, _RULED_BLOCK = 44, 42, 10  # the least pixels across for each
_ARROWS = {
    Qt.Key.Key_Left: (-1, 0),
    Qt.Key.Key_Right: (1, 0),
    Qt.Key.Key_Up: (0, -1),
    Qt.Key.Key_Down: (0, 1),
}
_ZOOMS = {Qt.Key.Key_Plus: 0.5, Qt.Key.Key_Equal: 0.5, Qt.Key.Key_Minus: 2.0}


class Heatmap(pg.GraphicsView):
    pointed = Signal(object)  # the index under the pointer, or None
    picked = Signal(object)  # the index that was clicked, or reached with an arrow key
    zoomed = Signal()  # by the user
    reshaped = Signal()
    picture: Picture | None = None
    captions: Captions | None = None

    def __init__(self, worker: Worker) -> None:
        super().__init__(background=None)
        self._worker = worker
        self.marker: Index | None = None
        self.lanes = 0
        self.is_fitted = True
        self.box = pg.ViewBox(enableMenu=False, invertY=True, defaultPadding=0)
        self.box.disableAutoRange()
        self._margins = pg.GraphicsLayout()
        self._margins.setContentsMargins(0, 0, 0, 0)
        self._margins.addItem(self.box)
        self.setCentralItem(self._margins)
        layers = [pg.ImageItem(axisOrder="row-major") for _ in range(3)]
        self._backdrop, self._whole, self._detail = layers
        for layer in layers:
            self.box.addItem(layer)
        self._opacity = 1.0
        self._whole_steps = 1, 1
        self._pressed = QPointF()
        self._settle = QTimer(self, singleShot=True, interval=25)
        self._settle.timeout.connect(self._sharpen)
        self.box.sigRangeChanged.connect(lambda *_: self._settle.start())
        self.box.sigRangeChangedManually.connect(self._moved_by_hand)
        self.setAccessibleName("Tensor heatmap")
        self.setCacheMode(self.CacheModeFlag.CacheNone)
        self.setViewportUpdateMode(self.ViewportUpdateMode.FullViewportUpdate)
        self.setMinimumSize(80, 60)

    @property
    def pixels(self) -> tuple[float, float]:
        """How many the screen has for a whole picture."""
        scale = self.devicePixelRatioF() / (1 + 2 * _MARGIN)
        return max(self.width() - 2, 16) * scale, max(self.height() - 2, 16) * scale

    def show_picture(self, picture: Picture, whole: Patch, lanes: int) -> None:
        same_size = self.picture is not None and self.picture.tiling.size == picture.tiling.size
        self.picture, self.lanes, self._whole_steps = picture, lanes, whole.steps
        self.setBackground(theme.colours.panel)
        _put(self._whole, whole)
        self._detail.hide()
        self.captions = captions = Captions(picture, self.width())
        self._margins.setContentsMargins(captions.left, 0, 0, captions.below)
        self._margins.layout.activate()
        self._backdrop.setVisible(picture.backdrop is not None)
        if backdrop := picture.backdrop:
            self._backdrop.setImage(backdrop.rgb, autoLevels=False, levels=None)
            self._backdrop.setRect(QRectF(*backdrop.rectangle))
        self.set_opacity(self._opacity)
        self.box.setAspectLocked(picture.keeps_aspect, backdrop.ratio if backdrop else 1)
        if self.is_fitted or not same_size:
            self.fit()
        self._sharpen()

    def set_opacity(self, opacity: float) -> None:
        """Of what is laid over a picture."""
        self._opacity = opacity
        for layer in (self._whole, self._detail):
            layer.setOpacity(opacity if self.picture and self.picture.backdrop else 1)

    def fit(self) -> None:
        if picture := self.picture:
            self.is_fitted, area = True, QRectF(0, 0, *picture.tiling.size)
            area = area.united(QRectF(*picture.backdrop.rectangle)) if picture.backdrop else area
            self.box.setRange(area, padding=_MARGIN)

    def follow(self, other: Heatmap) -> None:
        """Show the same part of this picture as the other shows of its own."""
        if other.is_fitted or not self.picture or not other.picture:
            self.fit()
            return
        sizes = zip(self.picture.tiling.size, other.picture.tiling.size, strict=True)
        across, down = (mine / theirs for mine, theirs in sizes)
        x, y, width, height = other.box.viewRect().getRect()
        self.is_fitted = False
        self.box.setRange(QRectF(x * across, y * down, width * across, height * down), padding=0)

    def reveal(self, index: Index, cells: int = 0) -> None:
        """Bring an element into view and, given `cells`, zoom until about that many are across."""
        assert self.picture is not None
        x, y = self.picture.tiling.cell_of(index)
        view, centre = self.box.viewRect(), QPointF(x + 0.5, y + 0.5)
        if cells and view.width() > 2 * cells:
            view = QRectF(0, 0, cells, min(view.height(), cells * self.height() / self.width()))
        elif view.contains(centre):
            return
        view.moveCenter(centre)
        self.box.setRange(view, padding=0)
        self._moved_by_hand()

    def point_of(self, index: Index) -> QPointF:
        assert self.picture is not None
        x, y = self.picture.tiling.cell_of(index)
        return self._on_screen(x + 0.5, y + 0.5)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        self.pointed.emit(self._index_at(event.position()))

    def leaveEvent(self, event: QEvent) -> None:
        super().leaveEvent(event)
        self.pointed.emit(None)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        super().mousePressEvent(event)
        self._pressed = event.position()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        clicked = (event.position() - self._pressed).manhattanLength() < 4
        if clicked and (index := self._index_at(event.position())) is not None:
            self.picked.emit(index)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._pressed = QPointF(-99, -99)
        self.fit()
        self.zoomed.emit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = Qt.Key(event.key())
        if self.picture and key in _ARROWS:
            self._move_marker(*_ARROWS[key])
        elif key in _ZOOMS:
            self.box.scaleBy((_ZOOMS[key],) * 2)
            self._moved_by_hand()
        elif key == Qt.Key.Key_Home:
            self.fit()
            self.zoomed.emit()
        else:
            event.ignore()

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        super().resizeEvent(event)
        if event is not None and self.picture:
            if self.is_fitted:
                self.fit()
            self.reshaped.emit()

    def drawForeground(self, painter: QPainter, _: QRectF) -> None:
        if self.picture is None:
            return
        area = self.box.sceneBoundingRect()
        if self.captions:
            self.captions.paint(painter, area, self._visible(self.picture), self._on_screen)
        painter.setClipRect(area)
        painter.setFont(font(LABEL_PIXELS))
        cell = self._on_screen(1, 1) - self._on_screen(0, 0)
        if self.lanes and cell.x() * self.lanes >= _RULED_BLOCK:
            self._rule_blocks(painter, self.picture)
        if min(cell.x(), 3 * cell.y()) >= _NUMBERED_CELL and not self.picture.backdrop:
            self._write_numbers(painter, self.picture)
        elif self.picture.tiling.count > 1:
            self._label_tiles(painter, self.picture, cell)
        if self.marker is not None:
            side = QPointF(max(cell.x(), 9), max(cell.y(), 9))
            middle = self.point_of(self.marker)
            for colour, width in ((theme.colours.panel, 3.5), (theme.colours.text, 1.5)):
                painter.setPen(QPen(QColor(colour), width))
                painter.drawRect(QRectF(middle - side / 2, middle + side / 2))

    def _visible(self, picture: Picture, across: int = 1, down: int = 1) -> tuple[range, range]:
        """The first cells of the parts of that size that are in view."""
        view, (width, height) = self.box.viewRect(), picture.tiling.size
        left, top = max(0, int(view.left())), max(0, int(view.top()))
        return (
            range(left - left % across, min(width, math.ceil(view.right())), across),
            range(top - top % down, min(height, math.ceil(view.bottom())), down),
        )

    def _label_tiles(self, painter: QPainter, picture: Picture, cell: QPointF) -> None:
        tiling = picture.tiling
        if min(tiling.width * cell.x(), 1.5 * tiling.height * cell.y()) < _LABELLED_TILE:
            return
        shade = QColor(theme.colours.panel)
        shade.setAlpha(200)
        painter.setPen(QColor(theme.colours.text))
        columns, rows = self._visible(picture, *tiling.pitch)
        for x, y in ((x, y) for x in columns for y in rows):
            if (index := tiling.index_at(x, y)) is not None:
                text = ",".join(str(index[axis]) for axis in tiling.arrangement.tiles)
                area = QRectF(0, 0, painter.fontMetrics().horizontalAdvance(text) + 5, 12)
                area.moveTopLeft(self._on_screen(x, y))
                painter.fillRect(area, shade)
                painter.drawText(area, Qt.AlignmentFlag.AlignCenter, text)

    def _write_numbers(self, painter: QPainter, picture: Picture) -> None:
        tiling, (columns, rows) = picture.tiling, self._visible(picture)
        width_of = painter.fontMetrics().horizontalAdvance
        for x, y in ((x, y) for x in columns for y in rows):
            if tiling.arrangement.mode != "rgb" and (index := tiling.index_at(x, y)) is not None:
                value = tiling.block[tiling.place_of(index)]
                behind = QColor(*as_rgba(picture.shading.colours(value.reshape(1, 1)))[0].tolist())
                light = behind.redF() * 0.3 + behind.greenF() * 0.6 + behind.blueF() * 0.1 > 0.55
                painter.setPen(Qt.GlobalColor.black if light else Qt.GlobalColor.white)
                area = QRectF(self._on_screen(x, y), self._on_screen(x + 1, y + 1))
                is_float = value.dtype.kind == "f"
                texts = (
                    [f"{value:.{digits}g}" for digits in (3, 2, 1)] if is_float else [str(value)]
                )
                # A number that does not fit is left out, and never cut.
                fitting = (x for x in texts if width_of(x) <= area.width() - 2)
                painter.drawText(area, Qt.AlignmentFlag.AlignCenter, next(fitting, ""))

    def _rule_blocks(self, painter: QPainter, picture: Picture) -> None:
        tiling, (columns, rows) = picture.tiling, self._visible(picture)
        painter.setPen(QColor(theme.colours.panel))
        for x in columns:
            if x % tiling.pitch[0] % self.lanes == 0:
                ends = self._on_screen(x, rows.start), self._on_screen(x, rows.stop)
                painter.drawLine(QLineF(*ends))

    def _move_marker(self, across: int, down: int) -> None:
        assert self.picture is not None
        tiling = self.picture.tiling
        x, y = (-across, -down) if self.marker is None else tiling.cell_of(self.marker)
        for distance in (1, tiling.gap + 1):
            if (index := tiling.index_at(x + across * distance, y + down * distance)) is not None:
                self.picked.emit(index)
                self.reveal(index)
                return

    def _on_screen(self, x: float, y: float) -> QPointF:
        return self.box.mapViewToScene(QPointF(x, y))

    def _index_at(self, point: QPointF) -> Index | None:
        cell = self.box.mapSceneToView(point)
        return self.picture.tiling.index_at(cell.x(), cell.y()) if self.picture else None

    def _moved_by_hand(self, *_: object) -> None:
        self.is_fitted = False
        self.zoomed.emit()

    def _sharpen(self) -> None:
        """A drawn pixel is never smaller than one of the screen's, or Qt would drop some."""
        picture, view, ratio = self.picture, self.box.viewRect(), self.devicePixelRatioF()
        if picture is None or not self.box.width() or not self.box.height():
            return
        across = max(1, math.ceil(view.width() / (self.box.width() * ratio)))
        down = max(1, math.ceil(view.height() / (self.box.height() * ratio)))
        if (across, down) == self._whole_steps:
            self._detail.hide()
            self._whole.show()
            return

        def show(patch: Patch) -> None:
            if picture is self.picture:
                _put(self._detail, patch)
                self._whole.setVisible(picture.backdrop is None)  # it would shine through

        region = view.left(), view.top(), view.right(), view.bottom()
        self._worker.submit(lambda _: picture.draw(region, (across, down)), show, key=f"{id(self)}")


def _put(item: pg.ImageItem, patch: Patch) -> None:
    item.setImage(patch.rgba, autoLevels=False, levels=None)
    item.setRect(QRectF(*patch.rectangle))
    item.show()
