"""Draws wires close up, with their arrows and layouts."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QPainter, QPainterPath, QPolygonF, QTransform

from opscope.app.canvas import looks as state
from opscope.app.canvas.cards import Kind, Style, elided, font_of, text_width
from opscope.app.canvas.looks import LIT, WIRE_COLOURS, Looks
from opscope.app.canvas.paint_cards import colour, pen
from opscope.app.canvas.scene import Scene
from opscope.app.canvas.symbols import Abbreviations
from opscope.app.placement.network import Array
from opscope.app.theme import LABEL_BAND

if TYPE_CHECKING:
    from opscope.engine.graph.layout import Layout

_CORNER = 7.0
_TRANSPOSED = QTransform(0, 1, 1, 0, 0, 0)
_ARROW = QPolygonF([QPointF(-3.2, -6.5), QPointF(3.2, -6.5), QPointF(0, 0)])
_SIDEWAYS_ROOM = LABEL_BAND[True] - 6


def paint_wires(painter: QPainter, scene: Scene, looks: Looks, pieces: Array, area: QRectF) -> None:
    styles = looks.piece_styles(scene.piece_wire[pieces], scene.piece_edge[pieces])
    points = scene.pieces[:, pieces]
    # Lanes can be millions of pixels long, and Qt would follow them all the way.
    low, high = (area.left(), area.right()) if scene.horizontal else (area.top(), area.bottom())
    points[[1, 2, 4]] = points[[1, 2, 4]].clip(low - 200, high + 200)
    painter.save()
    if scene.horizontal:
        painter.setTransform(_TRANSPOSED, combine=True)
    for style in np.unique(styles).tolist():
        shade, chosen, path = (
            getattr(looks.colours, WIRE_COLOURS[style]),
            styles == style,
            QPainterPath(),
        )
        for piece in points[:, chosen].T.tolist():
            _trace(path, *piece)
        painter.strokePath(path, pen(shade, 1.8 if style == LIT else 0.0))
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colour(shade))
        for tip in points[3:, chosen & (scene.piece_edge[pieces] >= 0)].T.tolist():
            painter.drawConvexPolygon(_ARROW.translated(*tip))
    painter.restore()


def _trace(path: QPainterPath, a0: float, l0: float, track: float, a1: float, l1: float) -> None:
    path.moveTo(a0, l0)
    if l0 > track > l1:  # its reader has been dragged to before its source
        path.cubicTo(a0, l0 + 70, a1, l1 - 70, a1, l1 - 6)
    elif a0 != a1:
        side = 1 if a1 > a0 else -1
        radius = min(_CORNER, abs(a1 - a0) / 2)
        before = max(min(track - l0, radius), -radius)
        after = max(min(l1 - track, radius), -radius)
        path.lineTo(a0, track - before)
        path.quadTo(a0, track, a0 + side * radius, track)
        path.lineTo(a1 - side * radius, track)
        path.quadTo(a1, track, a1, track + after)
    path.lineTo(a1, l1)


def paint_labels(painter: QPainter, scene: Scene, looks: Looks, cards: Array) -> None:
    """A wire's layout is written once, where it leaves its card."""
    diagram, colours = scene.diagram, looks.colours
    first, last = (np.searchsorted(diagram.wire_card, cards, side) for side in ("left", "right"))
    painter.setFont(font_of(Style.LABEL))
    for card, start, stop in zip(cards.tolist(), first.tolist(), last.tolist(), strict=True):
        flags = int(looks.flags[card])
        if flags & state.DIMMED or (
            flags & (state.ERROR | state.BLOCKED) and not flags & state.INVALID
        ):
            continue
        for wire in range(start, stop):
            layout, replaced = looks.label(wire)
            if layout is None:
                continue
            low, high = scene.label_room[:, wire].tolist()
            room = _SIDEWAYS_ROOM if scene.horizontal else high - low - 4
            # An input spells its symbols out, which tells what the short ones stand for.
            in_full = diagram.cards[card].kind is Kind.INPUT
            sizes = looks.sizes_on(wire)
            text = _label_text(layout, replaced, sizes, room, looks.findings.abbreviate, in_full)
            width, point = text_width(text, Style.LABEL), scene.wire_point(wire)
            if scene.horizontal:
                corner = point + QPointF(5, -14)
            else:
                corner = point + QPointF(min(max(-width / 2, low + 2), high - 2 - width), 5)
                painter.fillRect(QRectF(corner.x(), corner.y(), width, 13), colour(colours.canvas))
            shade = colours.changed if replaced else colours.muted
            if flags & state.INVALID:
                shade = colours.warning
            elif diagram.wire_names[wire] == looks.selection.tensor:
                shade = colours.accent
            painter.setPen(colour(shade))
            painter.drawText(corner + QPointF(0, 10), text)
            if flags & state.INVALID:
                painter.drawLine(corner + QPointF(0, 6.5), corner + QPointF(width, 6.5))


@lru_cache(maxsize=1 << 12)
def _label_text(
    layout: Layout,
    replaced: Layout | None,
    sizes: str,
    room: float,
    abbreviate: Abbreviations,
    in_full: bool,
) -> str:
    """As much as fits. The old layout is the first thing to give way."""
    is_known = layout.shape is not None or layout.container
    now = str(layout) if is_known else f"? {layout.type_name or ''}".strip()
    short = abbreviate(now)
    choices = [now] if in_full else [f"{short} {abbreviate(sizes)}"] if sizes else []
    if replaced and replaced.shape is not None:
        choices = [f"{abbreviate(str(replaced))} → {short}"]
    choices += [short, short.replace(", ", ",")]
    fitting = (text for text in choices if text_width(text, Style.LABEL) <= room)
    return elided(next(fitting, choices[-1]), Style.LABEL, room)
