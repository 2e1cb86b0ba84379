"""Draws wires close up, with their arrows and layouts."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPolygonF, QTransform

from opscope.app.canvas.model import status
from opscope.app.canvas.model.appearance import LIT, WIRE_COLOURS, Appearance
from opscope.app.canvas.model.cards import Kind, Style, elided, text_width
from opscope.app.canvas.model.scalings import formula, scaling_of
from opscope.app.canvas.model.scene import Scene
from opscope.app.canvas.model.symbols import Abbreviations
from opscope.app.canvas.paint.cards import colour, pen
from opscope.app.canvas.paint.lettering import Lettering
from opscope.app.placement.network import Array, starts_of
from opscope.app.theme import LABEL_BAND
from opscope.engine.graph.layout import Layout

_CORNER = 7.0
_STEP = 512.0  # wires are cut off at multiples of this, so that the next frame has the same ones
_TRANSPOSED = QTransform(0, 1, 1, 0, 0, 0)
_ARROW = QPolygonF([QPointF(-3.2, -6.5), QPointF(3.2, -6.5), QPointF(0, 0)])
_SIDEWAYS_ROOM = LABEL_BAND[True] - 6


def paint_wires(
    painter: QPainter, scene: Scene, appearance: Appearance, pieces: Array, area: QRectF
) -> None:
    styles = appearance.piece_styles(scene.piece_wire[pieces], scene.piece_edge[pieces])
    points = scene.pieces[:, pieces]
    # Lanes can be millions of pixels long, and Qt would follow them all the way.
    low, high = (area.left(), area.right()) if scene.horizontal else (area.top(), area.bottom())
    points[[1, 2, 4]] = points[[1, 2, 4]].clip(
        low // _STEP * _STEP - _STEP, high // _STEP * _STEP + 2 * _STEP
    )
    painter.save()
    if scene.horizontal:
        painter.setTransform(_TRANSPOSED, combine=True)
    for style in sorted(set(styles.tolist())):
        shade, chosen, path = (
            getattr(appearance.colours, WIRE_COLOURS[style]),
            styles == style,
            QPainterPath(),
        )
        for piece in points[:, chosen].T.tolist():
            path.addPath(_traced(*piece))
        painter.strokePath(path, pen(shade, 1.8 if style == LIT else 0.0))
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colour(shade))
        for tip in points[3:, chosen & (scene.piece_edge[pieces] >= 0)].T.tolist():
            painter.drawConvexPolygon(_arrow(*tip))
    painter.restore()


@lru_cache(maxsize=1 << 11)
def _arrow(across: float, along: float) -> QPolygonF:
    return _ARROW.translated(across, along)


@lru_cache(maxsize=1 << 12)
def _traced(a0: float, l0: float, track: float, a1: float, l1: float) -> QPainterPath:
    path = QPainterPath(QPointF(a0, l0))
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
    return path


class _Label(NamedTuple):
    text: str
    backing: QRectF  # from where the wire leaves its card
    shade: QColor
    is_struck: bool


def paint_labels(painter: QPainter, scene: Scene, appearance: Appearance, cards: Array) -> None:
    """A wire's layout is written once, where it leaves its card."""
    first, last = (scene.diagram.wire_card.searchsorted(cards, side) for side in ("left", "right"))
    counts = last - first
    wires = np.repeat(first - starts_of(counts)[:-1], counts) + np.arange(counts.sum())
    near, _, _, end = scene.flow_boxes[:, np.repeat(cards, counts)]
    points = np.stack((near + scene.wire_across[wires], end))[:: -1 if scene.horizontal else 1]
    write, canvas, known = (
        Lettering(painter).write,
        colour(appearance.colours.canvas),
        appearance.labels,
    )
    shade, has_backing = None, not scene.horizontal
    for wire, (x, y) in zip(wires.tolist(), points.T.tolist(), strict=True):
        if wire not in known:
            known[wire] = _label(scene, appearance, wire)
        if (label := known[wire]) is None:
            continue
        rect = label.backing.translated(x, y)
        if has_backing:
            painter.fillRect(rect, canvas)
        if label.shade is not shade:
            painter.setPen(shade := label.shade)
        write(rect.x(), rect.y() + 10, label.text, Style.LABEL)
        if label.is_struck:
            painter.drawLine(
                QLineF(rect.left(), rect.center().y(), rect.right(), rect.center().y())
            )


def label_bounds(scene: Scene, appearance: Appearance) -> QRectF:
    """Around all the labels, which can be wider than their cards."""
    area = QRectF()
    for wire in range(len(scene.diagram.wire_names)):
        if label := _label(scene, appearance, wire):
            area |= label.backing.translated(scene.wire_point(wire))
    return area


def _label(scene: Scene, appearance: Appearance, wire: int) -> _Label | None:
    diagram, colours = scene.diagram, appearance.colours
    flags = int(appearance.flags[card := diagram.wire_card[wire]])
    is_invalid, (layout, replaced) = bool(flags & status.INVALID), appearance.label(wire)
    has_failed = flags & (status.ERROR | status.BLOCKED) and not is_invalid
    in_run = None if replaced else appearance.size_in_run(wire)
    if in_run is not None:
        layout = (layout or Layout(None, None))._replace(shape=in_run)
    if layout is None or has_failed or flags & status.DIMMED:
        return None
    low, high = scene.label_room[:, wire].tolist()
    room = _SIDEWAYS_ROOM if scene.horizontal else high - low - 4
    # An input spells its symbols out, which tells what the short ones stand for.
    in_full, sizes = diagram.cards[card].kind is Kind.INPUT, appearance.sizes_on(wire)
    text = _label_text(layout, replaced, sizes, room, appearance.findings.abbreviate, in_full)
    if scaling := scaling_of(appearance.findings, card, diagram.wire_names[wire]):
        coded = f"{text}  {formula(scaling)}"
        text = coded if text_width(coded, Style.LABEL) <= room else text
    width = text_width(text, Style.LABEL)
    corner = (5, -14) if scene.horizontal else (min(max(-width / 2, low + 2), high - 2 - width), 5)
    shade = colours.changed if replaced else colours.muted if in_run is None else colours.text
    if is_invalid:
        shade = colours.warning
    elif diagram.wire_names[wire] == appearance.selection.tensor:
        shade = colours.accent
    return _Label(text, QRectF(corner[0], corner[1], width, 13), colour(shade), is_invalid)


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
