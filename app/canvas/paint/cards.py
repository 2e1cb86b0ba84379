"""Draws cards close up, with their rows and badges."""

from __future__ import annotations

from functools import cache, lru_cache

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPainterPath, QPen

from opscope.app import theme
from opscope.app.canvas.model import status
from opscope.app.canvas.model.appearance import Appearance
from opscope.app.canvas.model.cards import (
    HEADER_MARK,
    Card,
    Kind,
    Style,
    elided,
    fact_text,
    text_width,
)
from opscope.app.canvas.model.scene import Scene
from opscope.app.canvas.paint.lettering import Lettering
from opscope.app.marks import VALUES
from opscope.app.theme import CARD_PADDING, CARD_RADIUS, HEADER_HEIGHT, ROW_HEIGHT, THUMBNAIL_SIZE

# From the card's corner inwards: the state, its text, and its field of `Colours`.
BADGES = (
    (status.ERROR, "!", "error"),
    (status.INVALID, "?", "invalid"),
    (status.BLOCKED, "×", "muted"),
    (status.CHANGED, "Δ", "changed"),
    (status.NONFINITE, "NaN", "nonfinite"),
    (status.STALE, "stale", "warning"),
    (status.UNSUPPORTED, "unknown", "warning"),
    (status.FALLBACK, "ref", "muted"),
)
_TAG_COLOURS = {"added": "success", "removed": "error"}
_BADGE_HEIGHT, _VALUES_PITCH = 14.0, 12.0
_NO_BRUSH = Qt.BrushStyle.NoBrush


@cache
def colour(name: str, alpha: int = 255) -> QColor:
    result = QColor(name)
    result.setAlpha(alpha)
    return result


@cache
def pen(name: str, width: float = 0.0, dashed: bool = False) -> QPen:
    """A width of 0 is one pixel at any zoom, which Qt draws several times faster."""
    return QPen(colour(name), width, Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine)


def text_on(fill: QColor) -> QColor:
    return colour(theme.LIGHT.text if fill.lightnessF() > 0.56 else theme.ON_FAMILY)


@lru_cache(maxsize=1 << 10)
def fill_and_ink(argb: int) -> tuple[QColor, QColor]:
    return (fill := QColor.fromRgba(argb)), text_on(fill)


@lru_cache(maxsize=512)
def _header_shape(width: float, height: float, round_right: bool) -> QPainterPath:
    """The part of a rounded card that its header covers."""
    card, band = QPainterPath(), QPainterPath()
    card.addRoundedRect(0, 0, width + (0 if round_right else 20), height, CARD_RADIUS, CARD_RADIUS)
    band.addRect(0, 0, width, HEADER_HEIGHT)
    return card.intersected(band)


class CardPainter:
    def __init__(
        self, painter: QPainter, scene: Scene, appearance: Appearance, left: float
    ) -> None:
        """`left` is the edge of the view, in the scene."""
        self._painter, self._scene, self._appearance = painter, scene, appearance
        self._colours, self._left = appearance.colours, left
        self._write = Lettering(painter).write

    def _scrolled_past(self, rect: QRectF) -> float:
        """How far a frame's title must slide to stay in view."""
        return max(min(self._left - rect.left(), rect.width() - theme.CARD_WIDTHS[1]), 0)

    def frame(self, index: int) -> None:
        """What lies behind the cards of an open node's bodies."""
        painter, scene, colours = self._painter, self._scene, self._colours
        rect, tint = scene.rect(index), QColor.fromRgba(int(self._appearance.headers[index]))
        painter.setPen(QPen(tint, 0))
        painter.setBrush(colour(tint.name(), 22))
        painter.drawRoundedRect(rect, CARD_RADIUS, CARD_RADIUS)
        for card_graph in (scene.diagram.graph_frame == index).nonzero()[0]:
            body = scene.body_rect(card_graph)
            painter.fillRect(body, colour(colours.canvas))
            painter.setPen(colour(colours.muted))
            title = elided(scene.diagram.groups[card_graph].title, Style.TITLE, body.width() - 20)
            self._write(
                body.left() + 10 + self._scrolled_past(body), body.top() + 19, title, Style.TITLE
            )

    def card(self, index: int) -> None:
        painter, appearance = self._painter, self._appearance
        card, flags, rect = (
            appearance.diagram.cards[index],
            int(appearance.flags[index]),
            self._scene.rect(index),
        )
        width, height, corner = rect.width(), rect.height(), rect.topLeft()
        painter.translate(corner)
        faded = flags & (status.DIMMED | status.BLOCKED) and not flags & status.INVALID
        if faded:
            painter.setOpacity(0.25 if flags & status.DIMMED else 0.55)
        is_terminal = card.kind in (Kind.INPUT, Kind.OUTPUT)
        if is_terminal:
            self._terminal(card, width, height)
            self._rows(index, card, width)
        else:
            self._body(index, card, flags, width, height)
        if faded:
            painter.setOpacity(1.0)
        if flags & ~(status.EXECUTED | status.DIMMED):
            self._outline(flags, width, height, HEADER_HEIGHT / 2 if is_terminal else CARD_RADIUS)
            self._badges(index, flags, width)
        painter.translate(-corner)

    def _terminal(self, card: Card, width: float, height: float) -> None:
        painter, colours = self._painter, self._colours
        painter.setPen(pen(colours.edge))
        painter.setBrush(colour(colours.selected if card.kind is Kind.INPUT else colours.raised))
        for by in (6, 3, 0) if card.bundled else (0,):
            pill = QRectF(by, -by if card.kind is Kind.INPUT else by, width, height)
            painter.drawRoundedRect(pill, HEADER_HEIGHT / 2, HEADER_HEIGHT / 2)
        title = elided(
            card.title, Style.TITLE, width - 2 * CARD_PADDING, self._scene.diagram.titles
        )
        painter.setPen(colour(colours.text))
        middle = HEADER_HEIGHT / 2 if card.rows else height / 2
        self._write((width - text_width(title, Style.TITLE)) / 2, middle + 4, title, Style.TITLE)

    def _body(self, index: int, card: Card, flags: int, width: float, height: float) -> None:
        painter, colours = self._painter, self._colours
        fill, ink = fill_and_ink(int(self._appearance.headers[index]))
        has_picture = card.kind is Kind.NODE and self._appearance.diagram.arrangement.thumbnails
        picture = self._appearance.marks.thumbnails.get(card.node) if has_picture else None
        if card.kind is not Kind.FRAME and height > HEADER_HEIGHT:
            painter.setPen(pen(colours.card_border))
            painter.setBrush(colour(colours.card))
            if card.group is not None:  # a pile of cards, since there are more inside
                for by in (9, 6, 3) if card.layers > 1 else (3,):
                    pile = QRectF(by, 3 if card.layers == 1 else -by, width, height)
                    painter.drawRoundedRect(pile, CARD_RADIUS, CARD_RADIUS)
            painter.drawRoundedRect(QRectF(0, 0, width, height), CARD_RADIUS, CARD_RADIUS)
        if picture is not None:
            width -= THUMBNAIL_SIZE
            self._thumbnail(picture, QPointF(width + THUMBNAIL_SIZE / 2, height / 2))
        painter.fillPath(_header_shape(width, min(height, 60), picture is None), fill)
        painter.setPen(ink)
        among = self._scene.diagram.titles if card.node < 0 else None
        title = elided(card.title, Style.TITLE, width - 2 * CARD_PADDING - HEADER_MARK + 1, among)
        slide = self._scrolled_past(self._scene.rect(index)) if card.kind is Kind.FRAME else 0
        self._write(CARD_PADDING + slide, 16.5, title, Style.TITLE)
        if flags & status.EXECUTED and not flags & status.STALE:
            painter.setPen(QPen(ink, 1.5))
            x = width - CARD_PADDING - 8
            painter.drawPolyline([QPointF(x, 12), QPointF(x + 3, 15), QPointF(x + 8, 8.5)])
        if card.rows:
            self._rows(index, card, width)

    def _thumbnail(self, picture: QImage, middle: QPointF) -> None:
        if lines := picture.text(VALUES).splitlines():
            self._painter.setPen(colour(self._colours.text))
            for row, line in enumerate(lines):
                x = middle.x() - text_width(line, Style.LABEL) / 2
                y = middle.y() + (row + 0.8 - len(lines) / 2) * _VALUES_PITCH
                self._write(x, y, line, Style.LABEL)
            return
        side = THUMBNAIL_SIZE - 6
        size = picture.size().toSizeF().scaled(side, side, Qt.AspectRatioMode.KeepAspectRatio)
        area = QRectF(0, 0, max(size.width(), 8), max(size.height(), 8))
        area.moveCenter(middle)
        self._painter.drawImage(area, picture)

    def _rows(self, index: int, card: Card, width: float) -> None:
        painter, colours, appearance = self._painter, self._colours, self._appearance
        top = HEADER_HEIGHT + 3
        for row in card.rows:
            if row.tensor and row.tensor == appearance.selection.tensor:
                painter.fillRect(QRectF(1, top, width - 2, ROW_HEIGHT), colour(colours.selected))
            text = (
                appearance.findings.abbreviate(
                    fact_text(appearance.findings.fact(index, row.tensor))
                )
                if row.text is None
                else row.text
            )
            name = elided(row.name, Style.ROW, width / 2)
            left = CARD_PADDING + (text_width(name + " ", Style.ROW) if name else 0)
            painter.setPen(colour(colours.muted))
            self._write(CARD_PADDING, top + 12, name, Style.ROW)
            shade = colours.changed if row.text is None else colours.text if name else colours.muted
            painter.setPen(colour(colours.error if row.is_missing else shade))
            self._write(left, top + 12, elided(text, Style.ROW, width - left - 4), Style.ROW)
            if row.is_missing:
                painter.setBrush(colour(colours.card))
                painter.drawEllipse(QPointF(0, top + ROW_HEIGHT / 2), 3.5, 3.5)
            top += ROW_HEIGHT

    def _outline(self, flags: int, width: float, height: float, radius: float) -> None:
        painter, colours = self._painter, self._colours
        names = [name for flag, name in status.COLOURS.items() if flags & flag]
        if not names:
            return
        shade, rect = getattr(colours, names[-1]), QRectF(-1.5, -1.5, width + 3, height + 3)
        painter.setBrush(_NO_BRUSH)
        if flags & (status.CREST | status.CURRENT | status.SELECTED | status.ERROR):
            painter.setPen(QPen(colour(shade, 60), 7))
            painter.drawRoundedRect(rect.adjusted(-2, -2, 2, 2), radius + 3, radius + 3)
        painter.setPen(pen(shade, 2.0, dashed=names[-1] == "invalid"))
        painter.drawRoundedRect(rect, radius + 1, radius + 1)

    def _badges(self, index: int, flags: int, width: float) -> None:
        painter, colours, appearance = self._painter, self._colours, self._appearance
        badges = [(text, name) for flag, text, name in BADGES if flags & flag]
        if flags & status.TAGGED:
            members = appearance.diagram.members
            tags = map(appearance.marks.tags.get, members.node[members.card == index].tolist())
            badges += [(t, _TAG_COLOURS.get(t, "changed")) for t in dict.fromkeys(tags) if t]
        right = width + 7
        for text, name in badges:
            extent = text_width(text, Style.BADGE)
            size = max(extent + 8, _BADGE_HEIGHT)
            painter.setPen(pen(colours.canvas))
            painter.setBrush(colour(getattr(colours, name)))
            painter.drawRoundedRect(QRectF(right - size, -9, size, _BADGE_HEIGHT), 7, 7)
            painter.setPen(colour(colours.on_accent))
            self._write(right - (size + extent) / 2, 1.3, text, Style.BADGE)
            right -= size + 2
        painter.setPen(pen(colours.canvas))
        middle = HEADER_HEIGHT / 2
        if flags & status.BREAKPOINT:
            painter.setBrush(colour(colours.error))
            painter.drawEllipse(QPointF(-1, 0), 6, 6)
        if flags & status.CURRENT:
            painter.setBrush(colour(colours.current))
            points = ((-17, middle - 8), (-3, middle), (-17, middle + 8))
            painter.drawPolygon([QPointF(x, y) for x, y in points])
