"""The small widgets that float over the canvas: minimap, legend and breadcrumb."""

from __future__ import annotations

from functools import partial

from PySide6.QtCore import QPointF, QRectF, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent, QPixmap, QTransform
from PySide6.QtWidgets import QFrame, QHBoxLayout, QToolButton, QWidget

from opscope.app.canvas.interact.camera import Camera
from opscope.app.canvas.interact.live_scene import LiveScene
from opscope.app.canvas.model.cards import Style, elided
from opscope.app.canvas.model.groups import GroupKind
from opscope.app.canvas.paint.cards import colour, pen
from opscope.app.canvas.paint.drawing import paint_scene
from opscope.app.canvas.paint.legend import LEGEND_SIZE, paint_legend
from opscope.app.theme import theme
from opscope.app.widgets.basic import label, tooltip

_LONG_SIDE, _SHORT_SIDE, _INSET = 190, 76, 6
_REDRAW_MS = 120
_ROOMY_SIDE = 450
_MOST_CRUMBS = 5


class Minimap(QFrame):
    """The whole graph. A long one is stretched sideways, or it would be a line."""

    def __init__(self, live_scene: LiveScene, camera: Camera, parent: QWidget) -> None:
        super().__init__(parent)
        self.setAccessibleName("Minimap")
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self._live_scene, self._camera = live_scene, camera
        self._picture, self._view, self._scale = QPixmap(), QTransform(), 1.0
        self._timer = QTimer(self, singleShot=True, interval=_REDRAW_MS)
        self._timer.timeout.connect(self._redraw)
        live_scene.changed.connect(lambda: self._timer.isActive() or self._timer.start())
        live_scene.replaced.connect(self._reshape)

    def fit_in(self, canvas: QSize) -> None:
        """It shrinks with a small canvas."""
        scale = min(max(min(canvas.toTuple()) / _ROOMY_SIDE, 0.5), 1.0)
        if scale != self._scale:
            self._scale = scale
            self._reshape()
            self._timer.start()

    def _reshape(self) -> None:
        self._picture = QPixmap()
        if scene := self._live_scene.scene:
            size = scene.bounds.size().scaled(
                _LONG_SIDE, _LONG_SIDE, Qt.AspectRatioMode.KeepAspectRatio
            )
            self.resize(*(round(max(side, _SHORT_SIDE) * self._scale) for side in size.toTuple()))

    def _redraw(self) -> None:
        scene, appearance = self._live_scene.scene, self._live_scene.appearance
        if not scene or not appearance or scene.bounds.isEmpty():
            return
        bounds, ratio = scene.bounds, self.devicePixelRatioF()
        x = min((self.width() - 2 * _INSET) / bounds.width(), 0.12)
        y = min((self.height() - 2 * _INSET) / bounds.height(), 0.12)
        offset = QRectF(self.rect()).center() - QPointF(
            bounds.center().x() * x, bounds.center().y() * y
        )
        self._view = QTransform(x, 0, 0, y, offset.x(), offset.y())
        self._picture = QPixmap(self.size() * ratio)
        self._picture.setDevicePixelRatio(ratio)
        with QPainter(self._picture) as painter:
            paint_scene(painter, scene, appearance, self._view, QRectF(self.rect()))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if self._picture.isNull():
            return
        colours, whole = theme.colours, QRectF(self.rect()).adjusted(0, 0, -1, -1)
        seen = self._view.mapRect(self._camera.seen).adjusted(-1, -1, 1, 1)
        with QPainter(self) as painter:
            painter.drawPixmap(0, 0, self._picture)
            painter.setPen(pen(colours.border))
            painter.drawRect(whole)
            painter.setPen(pen(colours.accent))
            painter.setBrush(colour(colours.accent, 36))
            painter.drawRect(seen.intersected(whole))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._camera.look_at(self._view.inverted()[0].map(event.position()))

    mouseMoveEvent = mousePressEvent


class Legend(QFrame):
    """What the colours mean while cards are coloured by a measure."""

    def __init__(self, live_scene: LiveScene, parent: QWidget) -> None:
        super().__init__(parent)
        self.setProperty("role", "overlay")
        self.setFixedSize(LEGEND_SIZE)
        self._document = live_scene.document
        self._document.marks_changed.connect(self.update)
        self.hide()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if colouring := self._document.marks.colouring:
            with QPainter(self) as painter:
                paint_legend(painter, QRectF(self.rect()), colouring, theme.colours)


class Breadcrumb(QFrame):
    """The way to the group that has been entered, and on to the selected node."""

    chosen = Signal(object)  # a group's path

    def __init__(self, live_scene: LiveScene, parent: QWidget) -> None:
        super().__init__(parent)
        self.setProperty("role", "overlay")
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        self._live_scene = live_scene
        self.buttons: list[QToolButton] = []
        self._row = QHBoxLayout(self)
        self._row.setContentsMargins(3, 2, 3, 2)
        self._row.setSpacing(0)
        self._row.setSizeConstraint(QHBoxLayout.SizeConstraint.SetFixedSize)
        live_scene.replaced.connect(self._refresh)
        live_scene.document.selection_changed.connect(self._refresh)
        self.hide()

    def _refresh(self) -> None:
        while item := self._row.takeAt(0):
            if widget := item.widget():
                widget.hide()
                widget.deleteLater()
        self.buttons, scene = [], self._live_scene.scene
        if scene is None:
            return self.hide()
        diagram, nodes = scene.diagram, self._live_scene.document.selection.nodes
        entered = diagram.groups[0]
        holder = (
            diagram.tree.holder_of(nodes[0]) if len(nodes) == 1 and diagram.tree.children else None
        )
        deepest = holder if holder and entered in holder.lineage else entered
        groups = [group for group in deepest.lineage if group.kind is not GroupKind.CALL]
        for group in groups[:1] + groups[1:][1 - _MOST_CRUMBS :]:
            title = elided(group.title if group.parent else "Model", Style.ROW, 110)
            button = self._add(title, tooltip(f"{group.caption}\nShow only this group"))
            button.setCheckable(True)
            button.setChecked(group is entered)
            button.clicked.connect(partial(self._choose, group.path))
        if diagram.arrangement.isolated is not None:
            button = self._add(
                f"{len(diagram.arrangement.isolated):,} isolated  ×", "Show all nodes"
            )
            button.clicked.connect(lambda: self._live_scene.arrange(isolated=None))
        return self.setVisible(len(self.buttons) > 1)

    def _choose(self, path: tuple[str, ...], _checked: bool = False) -> None:
        self.chosen.emit(path)

    def _add(self, title: str, tip: str) -> QToolButton:
        if self.buttons:
            self._row.addWidget(label("›", "muted"))
        button = QToolButton()
        button.setText(title.replace("&", "&&"))
        button.setToolTip(tip)
        self._row.addWidget(button)
        self.buttons.append(button)
        return button
