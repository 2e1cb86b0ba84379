"""The canvas widget."""

from __future__ import annotations

from pathlib import Path

from PySide6.QtCore import QEvent, QPoint, QPointF, QRect, Qt, Signal
from PySide6.QtGui import (
    QContextMenuEvent,
    QDragLeaveEvent,
    QDragMoveEvent,
    QDropEvent,
    QHelpEvent,
    QKeyEvent,
    QMouseEvent,
    QNativeGestureEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QApplication, QMenu, QToolTip

from opscope.app.canvas.interact.corners import (
    LEGEND_CORNERS,
    MINIMAP_CORNERS,
    free_corner,
    selected_areas,
)
from opscope.app.canvas.interact.gestures import Gesture, gesture_for, paint_port
from opscope.app.canvas.interact.navigator import Navigator
from opscope.app.canvas.interact.overlays import Breadcrumb, Legend, Minimap
from opscope.app.canvas.interact.pointing import (
    OUTPUT_OF_GRAPH,
    Hit,
    describe,
    edge_under,
    hit_at,
    ports_of,
    selection_of,
)
from opscope.app.canvas.interact.replay import ReplayBar
from opscope.app.canvas.interact.viewport import Viewport
from opscope.app.canvas.model.appearance import Appearance
from opscope.app.canvas.model.cards import Kind
from opscope.app.canvas.model.scene import Scene
from opscope.app.canvas.paint.backdrop import Backdrop
from opscope.app.canvas.paint.cards import colour, pen
from opscope.app.canvas.paint.drawing import READABLE_ZOOM
from opscope.app.document import Document
from opscope.app.theme import LABEL_BAND, SPACING, theme
from opscope.app.widgets.basic import tooltip

OPERATOR_MIME_TYPE = "application/x-opscope-operator"
_ZOOM_PER_NOTCH = 1.2
_NOTCH = 120


class GraphView(Viewport):
    operator_dropped = Signal(str, object)  # palette text; (tensor, reader id, slot) or None
    file_dropped = Signal(object, object)  # path; the input's name if dropped on one, else None
    menu_requested = Signal(object)  # a QMenu for the selection, to which features add actions

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.navigator = Navigator(self.live_scene, self.camera, self)
        self.minimap, self.legend = (
            Minimap(self.live_scene, self.camera, self),
            Legend(self.live_scene, self),
        )
        self.breadcrumb = Breadcrumb(self.live_scene, self)
        self.replay_bar = ReplayBar(self.live_scene.replay, self)
        self.backdrop = Backdrop(self)
        self.shows_minimap = True
        self._gesture: Gesture | None = None
        self._hover = Hit()
        self._is_dropping = self._had_replay_bar = False
        self.setAccessibleName("Graph")
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setMouseTracking(True)
        self.setAcceptDrops(True)
        self.setMinimumSize(240, 160)
        for signal in (self.live_scene.changed, self.camera.moved, self.navigator.glided):
            signal.connect(self.refresh)
        self.live_scene.changed.connect(self.backdrop.discard)
        self.live_scene.replaced.connect(self._drop_pointer_state)
        self.breadcrumb.chosen.connect(self.navigator.enter)

    def reveal(self, target: int | str, animate: bool = True) -> None:
        """Bring a node or a tensor into view, opening the groups that hide it."""
        self.navigator.reveal(target, animate)

    def point_of(self, target: int | str) -> QPoint:
        """Where a click selects this node, or this input, output, constant or edge."""
        scene, _ = self._shown()
        diagram = scene.diagram
        card = (
            diagram.card_of_tensor(target) if isinstance(target, str) else diagram.card_of(target)
        )
        if card is None:
            raise LookupError(f"{target} is not on the canvas")
        point = scene.header(card).center()
        if isinstance(target, str) and diagram.cards[card].tensor != target:
            rows = [row.tensor for row in diagram.cards[card].rows]
            if (wire := diagram.wire_of(target)) is not None:
                point = scene.wire_point(wire) + scene.point(0, 12)
            else:
                point = scene.row_rect(card, rows.index(target)).center()
        return self.camera.to_widget(point).toPoint()

    def port_point(self, node_id: int, slot: int) -> QPoint:
        """Where an input enters a card. Node -1 is the graph, whose slots are its outputs."""
        scene, appearance = self._shown()
        diagram = scene.diagram
        if node_id == OUTPUT_OF_GRAPH:
            card = diagram.by_key.get(f"output:{diagram.tree.graph.outputs[slot]}")
        else:
            card = diagram.card_of(node_id)
        for port in ports_of(scene, appearance, card) if card is not None else ():
            if port.slot == slot:
                return self.camera.to_widget(port.point).toPoint()
        raise LookupError(f"input {slot} of node {node_id} is not on the canvas")

    def output_point(self, tensor: str) -> QPoint:
        """Where a tensor leaves its card, and a new edge can be dragged from."""
        scene, _ = self._shown()
        if (wire := scene.diagram.wire_of(tensor)) is None:
            raise LookupError(f"{tensor} is not on the canvas")
        return self.camera.to_widget(scene.wire_point(wire)).toPoint()

    def refresh(self) -> None:
        minimap, bar = self.minimap, self.replay_bar
        right, bottom = self.width() - SPACING, self.height() - SPACING
        self.breadcrumb.move(SPACING, SPACING)
        bar.resize(min(right - minimap.width() - 2 * SPACING, 540), bar.sizeHint().height())
        bar.move(SPACING, bottom - bar.height())
        had_bar, self._had_replay_bar = self._had_replay_bar, bar.isVisible()
        if bar.isVisible() and not had_bar and not self.camera.glide.is_running:
            self._keep_selection_in_view(self.rect())
        if not (minimap.underMouse() and QApplication.mouseButtons()):  # it is being dragged in
            self._place_overlays()
        self.update()

    def _place_overlays(self) -> None:
        """Each takes a corner that is clear of the selection, or else stays away."""
        scene = self.live_scene.scene
        overflows = bool(
            scene and scene.diagram.cards and not self.camera.seen.contains(scene.bounds)
        )
        taken = selected_areas(self)
        taken += [bar.geometry() for bar in (self.breadcrumb, self.replay_bar) if bar.isVisible()]
        for overlay, corners, is_wanted in (
            (self.legend, LEGEND_CORNERS, self.document.marks.colouring is not None),
            (self.minimap, MINIMAP_CORNERS, self.shows_minimap and overflows),
        ):
            place = free_corner(self.rect(), overlay.size(), corners, taken) if is_wanted else None
            if place:
                overlay.move(place.topLeft())
                taken.append(place)
            overlay.setVisible(place is not None)

    def _keep_selection_in_view(self, before: QRect) -> None:
        """A panel or bar that opens must not cover what the user has just chosen."""
        areas = [area for area in selected_areas(self) if before.intersects(area)]
        room, bar = self.rect(), self.replay_bar
        if bar.isVisible():  # the card's new size is written below it
            room.setBottom(room.bottom() - SPACING - bar.height() - round(LABEL_BAND[False]))
        if areas and not any(room.contains(area) for area in areas):
            area = areas[0].adjusted(-SPACING, -SPACING, SPACING, SPACING)
            x = min(area.left(), max(area.right() - room.right(), 0))
            y = min(area.top(), max(area.bottom() - room.bottom(), 0))
            self.camera.follow(QPointF(x, y) / self.camera.zoom)

    def paintEvent(self, event: QPaintEvent) -> None:
        scene, appearance = self.navigator.scene_now(), self.live_scene.appearance
        with QPainter(self) as painter:
            if scene and appearance and scene.diagram.cards:
                self.backdrop.paint(painter, scene, appearance, self.camera.transform)
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                self._paint_pointer(painter, scene, appearance)
            else:
                painter.fillRect(self.rect(), colour(theme.colours.canvas))
                painter.setPen(colour(theme.colours.muted))
                hint = "Drag an operator here from the Palette." if scene else "Placing cards…"
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, hint)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.minimap.fit_in(event.size())
        if event.oldSize().isValid():  # keep the middle of the flow in the middle
            grown = (event.size() - event.oldSize()) / (2 * self.camera.zoom)
            sideways = self.live_scene.arrangement.horizontal
            shift = QPointF(0, grown.height()) if sideways else QPointF(grown.width(), 0)
            self.camera.follow(-shift)
            if not self.camera.glide.is_running:
                before = QRect((shift * self.camera.zoom).toPoint(), event.oldSize())
                self._keep_selection_in_view(before)
        self.refresh()

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            text = (
                describe(*self._shown(), self._hit(QPointF(event.pos())))
                if self.live_scene.scene
                else ""
            )
            QToolTip.showText(event.globalPos(), text and tooltip(text), self)
            return True
        if isinstance(event, QNativeGestureEvent):
            if event.gestureType() == Qt.NativeGestureType.ZoomNativeGesture:
                self.camera.zoom_by(1 + event.value(), event.position())
            return True
        return super().event(event)

    def wheelEvent(self, event: QWheelEvent) -> None:
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.camera.zoom_by(
                _ZOOM_PER_NOTCH ** (event.angleDelta().y() / _NOTCH), event.position()
            )
            return
        by = event.angleDelta() if event.pixelDelta().isNull() else event.pixelDelta()
        sideways = bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
        if not by.x() and sideways != self.live_scene.arrangement.horizontal:
            by = by.transposed()
        self.camera.pan(QPointF(by))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() in (Qt.MouseButton.BackButton, Qt.MouseButton.ForwardButton):
            self.navigator.retrace(-1 if event.button() == Qt.MouseButton.BackButton else 1)
        elif self.live_scene.scene and event.button() != Qt.MouseButton.RightButton:
            self.camera.glide.stop()
            self.navigator.glide.finish()
            self._gesture = gesture_for(self, *self._shown(), event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        gesture, point = self._gesture, event.position()
        if gesture is None:
            self._point_at(self._hit(point))
            return
        gesture.is_drag |= (
            point - gesture.start
        ).manhattanLength() >= QApplication.startDragDistance()
        if gesture.is_drag:
            self.setCursor(gesture.cursor)
            gesture.drag(point)
            gesture.last = point
            self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._gesture:
            self.mouseMoveEvent(event)
        if gesture := self._end_gesture():
            if gesture.is_drag:
                gesture.drop()
            elif event.button() == Qt.MouseButton.LeftButton:
                gesture.click()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        card = self._hit(event.position()).card
        if card is None or not self.navigator.toggle(card):
            self.mousePressEvent(event)

    def leaveEvent(self, event: QEvent) -> None:
        self._point_at(Hit())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape and (gesture := self._end_gesture()):
            gesture.cancel()
        elif not self.navigator.press(event):
            super().keyPressEvent(event)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if (scene := self.live_scene.scene) is None:
            return
        if event.reason() == QContextMenuEvent.Reason.Mouse:
            under = selection_of(scene, self._hit(QPointF(event.pos())))
            if not under.nodes or not set(under.nodes) <= set(self.document.selection.nodes):
                self.document.select(under)
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.menu_requested.emit(menu)
        menu.popup(event.globalPos())

    def dragMoveEvent(self, event: QDragMoveEvent) -> None:
        data = event.mimeData()
        if data.hasFormat(OPERATOR_MIME_TYPE) or any(url.isLocalFile() for url in data.urls()):
            event.acceptProposedAction()
            self._is_dropping = True
            self._point_at(self._hit(event.position()))

    dragEnterEvent = dragMoveEvent

    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        self._drop_pointer_state()

    def dropEvent(self, event: QDropEvent) -> None:
        data, hit, scene = event.mimeData(), self._hit(event.position()), self.live_scene.scene
        self._drop_pointer_state()
        event.acceptProposedAction()
        if data.hasFormat(OPERATOR_MIME_TYPE):
            self.setFocus()  # so that Delete and the arrow keys work on the new node
            text = bytes(data.data(OPERATOR_MIME_TYPE).data()).decode(errors="replace")
            self.operator_dropped.emit(text, scene and edge_under(scene, hit))
        elif files := [url.toLocalFile() for url in data.urls() if url.isLocalFile()]:
            name = scene and selection_of(scene, hit).tensor
            inputs = scene.diagram.tree.graph.inputs if scene else {}
            self.file_dropped.emit(Path(files[0]), name if name in inputs else None)

    def _shown(self) -> tuple[Scene, Appearance]:
        scene, appearance = self.live_scene.scene, self.live_scene.appearance
        if scene is None or appearance is None:
            raise LookupError("no graph has been placed yet")
        return scene, appearance

    def _hit(self, point: QPointF) -> Hit:
        scene = self.live_scene.scene
        return hit_at(scene, self.camera.to_scene(point), self.camera.zoom) if scene else Hit()

    def _point_at(self, hit: Hit) -> None:
        if hit != self._hover:
            self._hover = hit
            self.update()

    def _end_gesture(self) -> Gesture | None:
        gesture, self._gesture = self._gesture, None
        self.unsetCursor()
        self.update()
        return gesture

    def _drop_pointer_state(self) -> None:
        self._hover, self._is_dropping = Hit(), False
        self._end_gesture()

    def _paint_pointer(self, painter: QPainter, scene: Scene, appearance: Appearance) -> None:
        camera, hover, diagram = self.camera, self._hover, scene.diagram
        if self._gesture and self._gesture.is_drag:
            self._gesture.paint(painter)
        elif self._is_dropping and hover.edge is not None:
            paint_port(
                painter, appearance, camera.to_widget(scene.edge_point(hover.edge)), filled=True
            )
        elif (
            self._is_dropping and hover.card is not None and diagram.kinds[hover.card] == Kind.INPUT
        ):
            painter.setPen(pen(appearance.colours.accent, 2.0))
            painter.drawRoundedRect(camera.transform.mapRect(scene.rect(hover.card)), 12, 12)
        elif camera.zoom >= READABLE_ZOOM and self.document.is_editable:
            for wire in diagram.wires_from(hover.card) if hover.wire is None else [hover.wire]:
                paint_port(painter, appearance, camera.to_widget(scene.wire_point(wire)))
