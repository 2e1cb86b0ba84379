"""What a press of a mouse button turns into. Points are the widget's."""

from __future__ import annotations

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QMouseEvent, QPainter, QPainterPath

from opscope.app.canvas.interact.pointing import (
    Port,
    hit_at,
    output_at,
    port_at,
    ports_of,
    selection_of,
)
from opscope.app.canvas.interact.viewport import Viewport
from opscope.app.canvas.model import status
from opscope.app.canvas.model.appearance import Appearance
from opscope.app.canvas.model.cards import Kind, Style, font_of, text_width
from opscope.app.canvas.model.scene import Scene
from opscope.app.canvas.paint.cards import colour, pen
from opscope.app.canvas.paint.drawing import READABLE_ZOOM
from opscope.app.marks import Selection

_ADDING = Qt.KeyboardModifier.ShiftModifier | Qt.KeyboardModifier.ControlModifier


def gesture_for(
    view: Viewport, scene: Scene, appearance: Appearance, event: QMouseEvent
) -> Gesture:
    point = view.camera.to_scene(event.position())
    if event.button() == Qt.MouseButton.LeftButton:
        is_close = view.camera.zoom >= READABLE_ZOOM
        wire = output_at(scene, point) if is_close and view.document.is_editable else None
        if wire is not None:
            return Connect(view, scene, appearance, event, wire)
        if event.modifiers() & _ADDING:
            return Lasso(view, scene, appearance, event)
        if is_close and scene.card_at(point) is not None:
            return Move(view, scene, appearance, event)
    return Pan(view, scene, appearance, event)


class Gesture:
    """Until the pointer has moved, it is a click, which selects what it hit."""

    cursor = Qt.CursorShape.ClosedHandCursor

    def __init__(
        self, view: Viewport, scene: Scene, appearance: Appearance, event: QMouseEvent
    ) -> None:
        self.view, self.scene, self.appearance = view, scene, appearance
        self.start = self.last = event.position()
        self.anchor = view.camera.to_scene(self.start)
        self.hit = hit_at(scene, self.anchor, view.camera.zoom)
        self.is_drag = False

    def click(self) -> None:
        self.view.document.select(selection_of(self.scene, self.hit))

    def drag(self, point: QPointF) -> None:
        """`last` is still the point before."""

    def drop(self) -> None:
        """The button was released after a drag."""

    def cancel(self) -> None:
        """Escape was pressed."""

    def paint(self, painter: QPainter) -> None:
        """On top of the scene."""


class Pan(Gesture):
    def drag(self, point: QPointF) -> None:
        self.view.camera.pan(point - self.last)


class Move(Gesture):
    """Drags a card, or all the selected ones if it is among them."""

    def __init__(
        self, view: Viewport, scene: Scene, appearance: Appearance, event: QMouseEvent
    ) -> None:
        super().__init__(view, scene, appearance, event)
        self._before = view.live_scene.offsets
        selected = np.flatnonzero(appearance.flags & status.SELECTED).tolist()
        assert self.hit.card is not None
        cards = selected if self.hit.card in selected else [self.hit.card]
        frames = scene.diagram.graph_frame[scene.diagram.card_graph_index]
        carried = set(cards)  # a frame takes its cards along
        self._keys = [scene.diagram.cards[c].key for c in cards if frames[c] not in carried]

    def drag(self, point: QPointF) -> None:
        by, offsets = self.view.camera.to_scene(point) - self.anchor, dict(self._before)
        for key in self._keys:
            x, y = offsets.get(key, (0, 0))
            offsets[key] = round(x + by.x()), round(y + by.y())
        self.view.live_scene.move_cards(offsets)

    def drop(self) -> None:
        self.view.camera.bounds = (self.view.live_scene.scene or self.scene).bounds

    def cancel(self) -> None:
        self.view.live_scene.move_cards(self._before)


class Lasso(Gesture):
    """Adds the cards in a rectangle to the selection. A click adds or removes one."""

    cursor = Qt.CursorShape.CrossCursor

    def click(self) -> None:
        if self.hit.card is not None:
            had, these = (
                self.view.document.selection.nodes,
                self.scene.diagram.nodes_of([self.hit.card]),
            )
            both = set(had).intersection(these)
            self.view.document.select(Selection(tuple(i for i in had + these if i not in both)))

    def drop(self) -> None:
        cards = self.scene.cards_in(
            QRectF(self.anchor, self.view.camera.to_scene(self.last)).normalized()
        )
        cards = cards[self.scene.diagram.kinds[cards] != Kind.FRAME]
        nodes = self.view.document.selection.nodes + self.scene.diagram.nodes_of(cards)
        self.view.document.select(Selection(tuple(dict.fromkeys(nodes))))

    def paint(self, painter: QPainter) -> None:
        painter.setPen(pen(self.appearance.colours.accent))
        painter.setBrush(colour(self.appearance.colours.accent, 30))
        painter.drawRect(QRectF(self.view.camera.to_widget(self.anchor), self.last).normalized())


class Connect(Gesture):
    """Draws a new edge from an output to an input."""

    cursor = Qt.CursorShape.CrossCursor

    def __init__(
        self, view: Viewport, scene: Scene, appearance: Appearance, event: QMouseEvent, wire: int
    ) -> None:
        super().__init__(view, scene, appearance, event)
        self._wire = wire
        self._port: Port | None = None

    def drag(self, point: QPointF) -> None:
        inside = QRectF(self.view.rect())
        nearest = QPointF(
            min(max(point.x(), 0), inside.right()), min(max(point.y(), 0), inside.bottom())
        )
        self.view.camera.pan((nearest - point) / 2)  # to reach a card that is out of sight
        self._port = port_at(self.scene, self.appearance, self.view.camera.to_scene(point))

    def drop(self) -> None:
        if port := self._port:
            tensor = self.scene.diagram.wire_names[self._wire]
            self.view.connect_requested.emit(tensor, port.node, port.slot)

    def paint(self, painter: QPainter) -> None:
        camera, colours, port = self.view.camera, self.appearance.colours, self._port
        start = camera.to_widget(self.scene.wire_point(self._wire))
        end, ahead = camera.to_widget(port.point) if port else self.last, self.scene.point(0, 40)
        path = QPainterPath(start)
        path.cubicTo(start + ahead, end - ahead, end)
        painter.strokePath(path, pen(colours.accent, 2.0))
        card = self.scene.card_at(port.point, 1) if port else None
        if port and card is not None:
            for other in ports_of(self.scene, self.appearance, card):
                paint_port(painter, self.appearance, camera.to_widget(other.point), other == port)
            painter.setFont(font_of(Style.ROW))
            tag = QRectF(end.x() + 8, end.y() - 24, text_width(port.name, Style.ROW) + 10, 17)
            painter.setBrush(colour(colours.accent))
            painter.drawRoundedRect(tag, 4, 4)
            painter.setPen(colour(colours.on_accent))
            painter.drawText(tag, Qt.AlignmentFlag.AlignCenter, port.name)


def paint_port(
    painter: QPainter, appearance: Appearance, point: QPointF, filled: bool = False
) -> None:
    painter.setPen(pen(appearance.colours.accent, 1.5))
    painter.setBrush(colour(appearance.colours.accent if filled else appearance.colours.card))
    painter.drawEllipse(point, 4, 4)
