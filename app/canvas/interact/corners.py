"""Finds a corner of the canvas in which an overlay hides nothing that is selected."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QRect, QRectF, QSize, Qt

from opscope.app.canvas.interact.viewport import Viewport
from opscope.app.canvas.model.cards import Kind
from opscope.app.canvas.model.scene import Scene
from opscope.app.theme import HEADER_HEIGHT, SPACING

_MOST_AVOIDED = 30  # with more cards selected, no corner would be free
_Corner = Qt.Corner
MINIMAP_CORNERS = (
    _Corner.BottomRightCorner,
    _Corner.BottomLeftCorner,
    _Corner.TopRightCorner,
    _Corner.TopLeftCorner,
)
LEGEND_CORNERS = (
    _Corner.TopRightCorner,
    _Corner.TopLeftCorner,
    _Corner.BottomLeftCorner,
    _Corner.BottomRightCorner,
)


def selected_areas(view: Viewport) -> list[QRect]:
    """Where the selected cards are in the widget, or the label of the selected edge."""
    scene, (nodes, tensor) = view.live_scene.scene, view.document.selection
    if scene is None or len(nodes) > _MOST_AVOIDED:
        return []
    diagram = scene.diagram
    cards = np.unique(diagram.members.card[diagram.members.among(nodes)]).tolist() if nodes else []
    if tensor is not None and (card := diagram.card_of_tensor(tensor)) is not None:
        cards = [card]
    areas = [_face(scene, card) for card in cards]
    if (wire := diagram.wire_of(tensor)) is not None:
        start, reach = scene.wire_point(wire), HEADER_HEIGHT
        areas.append(QRectF(start, start).adjusted(-2 * reach, -reach, 2 * reach, reach))
    return [view.camera.transform.mapRect(area).toAlignedRect() for area in areas]


def free_corner(
    room: QRect, size: QSize, corners: Sequence[Qt.Corner], taken: Sequence[QRect]
) -> QRect | None:
    """The first of these corners that is clear of all that is `taken`."""
    room = room.adjusted(SPACING, SPACING, -SPACING, -SPACING)
    for corner in corners:
        is_left = corner in (_Corner.TopLeftCorner, _Corner.BottomLeftCorner)
        is_top = corner in (_Corner.TopLeftCorner, _Corner.TopRightCorner)
        x = room.x() + (0 if is_left else room.width() - size.width())
        y = room.y() + (0 if is_top else room.height() - size.height())
        place = QRect(x, y, size.width(), size.height())
        if not any(place.intersects(area) for area in taken):
            return place
    return None


def _face(scene: Scene, card: int) -> QRectF:
    return scene.header(card) if scene.diagram.kinds[card] == Kind.FRAME else scene.rect(card)
