"""Draws a scene at the level of detail that its scale allows: cards, blocks or pixels."""

from __future__ import annotations

from functools import lru_cache
from types import ModuleType

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QImage, QPainter, QPen, QTransform

from opscope.app import theme
from opscope.app.canvas.model import status
from opscope.app.canvas.model.appearance import Appearance
from opscope.app.canvas.model.cards import Kind, Style, elided, font_of, text_width
from opscope.app.canvas.model.scene import Scene
from opscope.app.canvas.paint.cards import CardPainter, colour, fill_and_ink, pen, text_on
from opscope.app.canvas.paint.wires import paint_labels, paint_wires
from opscope.app.marks import VALUES
from opscope.app.placement.network import Array
from opscope.engine.graph.shortening import Shortener

READABLE_ZOOM = 0.48
MOST_BLOCKS = 600  # cards that Qt draws within a frame's time
_MOST_CARDS, _MOST_PIECES = 200, 300
_TITLED_ZOOM, _TITLE_PIXELS, _LEAST_PIXELS = 0.2, 8, 7
_FAINT_WIRES_ZOOM = 0.07  # below this, neighbouring lanes merge and would outshine the cards
_OVERHANG = 220.0  # of labels and badges, beyond their card
_URGENT = status.ERROR | status.CURRENT | status.NONFINITE | status.SELECTED | status.FOUND
_MOST_BEACONS, _MOST_REGIONS = 200, 60
_raster: ModuleType | None = None


def load_raster() -> None:
    """Call this off the GUI thread. Until then, a crowd of cards is drawn thinned out."""
    global _raster
    # Imported late: it loads numba, which would delay the start.
    from opscope.app.canvas.paint import raster

    raster.load()
    _raster = raster


def paint_scene(
    painter: QPainter,
    scene: Scene,
    appearance: Appearance,
    view: QTransform,
    area: QRectF,
    exact: bool = False,
) -> None:
    """`view` maps the scene to the device, of which `area` is drawn.

    With `exact`, detail is dropped only where it would be too small, however long that takes.
    """
    seen = view.inverted()[0].mapRect(area)
    painter.save()
    painter.fillRect(area, colour(appearance.colours.canvas))
    if shows_cards(scene, view, area, exact):
        painter.setTransform(view, combine=True)
        _paint_close(painter, scene, appearance, seen, seen.left())
    else:
        cards = _paint_far(painter, scene, appearance, view, area, exact)
        if view.m11() == view.m22():
            _paint_regions(painter, scene, appearance, view, area)
        _paint_beacons(painter, scene, appearance, view, cards)
    painter.restore()


def paint_strip(
    painter: QPainter,
    scene: Scene,
    appearance: Appearance,
    view: QTransform,
    strip: QRectF,
    is_close: bool,
) -> None:
    """Continues a drawing, without the titles that slide along to stay in view."""
    painter.save()
    painter.setClipRect(strip)
    painter.fillRect(strip, colour(appearance.colours.canvas))
    if is_close:
        painter.setTransform(view, combine=True)
        _paint_close(painter, scene, appearance, view.inverted()[0].mapRect(strip), -np.inf)
    else:
        cards = _paint_far(painter, scene, appearance, view, strip, exact=False)
        _paint_beacons(painter, scene, appearance, view, cards)
    painter.restore()


def shows_cards(scene: Scene, view: QTransform, area: QRectF, exact: bool = False) -> bool:
    return min(view.m11(), view.m22()) >= READABLE_ZOOM and (
        exact or len(scene.cards_in(view.inverted()[0].mapRect(area))) <= _MOST_CARDS
    )


def _paint_far(
    painter: QPainter,
    scene: Scene,
    appearance: Appearance,
    view: QTransform,
    area: QRectF,
    exact: bool,
) -> Array:
    """Returns the cards in view, but for frames."""
    seen, zoom = view.inverted()[0].mapRect(area), min(view.m11(), view.m22())
    cards = scene.cards_in(seen)
    is_frame = scene.diagram.kinds[cards] == Kind.FRAME
    frames, cards = cards[is_frame], cards[~is_frame]
    if len(cards) > MOST_BLOCKS and _raster and not (exact and zoom >= _TITLED_ZOOM):
        _paint_pixels(painter, scene, appearance, view, area, cards, _raster)
    else:
        stride = 1 if exact else len(cards) // (4 * MOST_BLOCKS) + 1
        pieces = scene.pieces_in(seen)
        if len(pieces) > _MOST_PIECES and _raster and not exact:
            _paint_pixels(painter, scene, appearance, view, area, cards[:0], _raster)
        else:
            _paint_lines(painter, scene, appearance, view, area, pieces[::stride])
        _paint_blocks(painter, scene, appearance, view, cards[::stride])
    _paint_far_frames(painter, scene, appearance, view, frames)
    return cards


def _paint_close(
    painter: QPainter, scene: Scene, appearance: Appearance, seen: QRectF, left: float
) -> None:
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    cards = scene.cards_in(seen.adjusted(-20, -20, 20, 20))
    draw = CardPainter(painter, scene, appearance, left)
    for frame in cards[scene.diagram.kinds[cards] == Kind.FRAME].tolist():
        draw.frame(frame)
    paint_wires(painter, scene, appearance, scene.pieces_in(seen.adjusted(-8, -8, 8, 8)), seen)
    paint_labels(
        painter, scene, appearance, scene.cards_in(seen.adjusted(-_OVERHANG, -20, _OVERHANG, 20))
    )
    draw = CardPainter(painter, scene, appearance, left)  # the labels have changed the font
    for card in cards.tolist():
        draw.card(card)


def _on_device(boxes: Array, view: QTransform) -> Array:
    """Rows of x, y, width and height, each at least a pixel."""
    x, y = boxes[0::2] * view.m11() + view.dx(), boxes[1::2] * view.m22() + view.dy()
    return np.stack((x[0], y[0], np.maximum(x[1] - x[0], 1), np.maximum(y[1] - y[0], 1)), axis=1)


def _wire_fills(appearance: Appearance, view: QTransform) -> Array:
    is_far = max(view.m11(), view.m22()) < _FAINT_WIRES_ZOOM
    return appearance.faint_wire_fills if is_far else appearance.wire_fills


def _paint_lines(
    painter: QPainter,
    scene: Scene,
    appearance: Appearance,
    view: QTransform,
    area: QRectF,
    pieces: Array,
) -> None:
    a0, l0, track, a1, l1 = scene.pieces[:, pieces]
    straight = a0 == a1
    lines = np.concatenate(
        (
            np.stack((a0, l0, a0, np.where(straight, l1, track))),
            np.stack((a0, track, a1, track))[:, ~straight],
            np.stack((a1, track, a1, l1))[:, ~straight],
        ),
        axis=1,
    )
    lines = lines[[1, 0, 3, 2]] if scene.horizontal else lines
    lines[0::2] = (lines[0::2] * view.m11() + view.dx()).clip(area.left() - 1, area.right() + 1)
    lines[1::2] = (lines[1::2] * view.m22() + view.dy()).clip(area.top() - 1, area.bottom() + 1)
    fills = _wire_fills(appearance, view)[scene.piece_wire[pieces]]
    fills = np.concatenate((fills, fills[~straight], fills[~straight]))
    long_enough = np.abs(lines[:2] - lines[2:]).max(axis=0) > 0.5
    for fill in np.unique(fills).tolist():
        painter.setPen(QPen(QColor.fromRgba(fill), 0))
        painter.drawLines([QLineF(*x) for x in lines[:, (fills == fill) & long_enough].T.tolist()])


def _paint_blocks(
    painter: QPainter, scene: Scene, appearance: Appearance, view: QTransform, cards: Array
) -> None:
    rects = [QRectF(*rect) for rect in _on_device(scene.boxes[:, cards], view).tolist()]
    fills, zoom = appearance.fills[cards], min(view.m11(), view.m22())
    painter.setPen(Qt.PenStyle.NoPen)
    for fill in np.unique(fills).tolist():
        painter.setBrush(QColor.fromRgba(fill))
        painter.drawRects([rects[i] for i in np.flatnonzero(fills == fill).tolist()])
    if zoom < _TITLED_ZOOM:
        return
    pixels = max(_TITLE_PIXELS, round(theme.TEXT_PIXELS * zoom))
    for card, rect, fill in zip(cards.tolist(), rects, fills.tolist(), strict=True):
        drawn = scene.diagram.cards[card]
        if (picture := appearance.marks.thumbnails.get(drawn.node)) and not picture.text(VALUES):
            side = min(rect.height(), rect.width() / 2)
            rect.setRight(rect.right() - side)
            painter.drawImage(QRectF(rect.right(), rect.top(), side, rect.height()), picture)
        size = min(pixels, int(rect.height()) + 1)
        among = scene.diagram.titles if drawn.node < 0 else None
        if size >= _LEAST_PIXELS and (
            caption := _caption(drawn.title, size, int(rect.width()), among)
        ):
            title, font, offset = caption
            painter.setFont(font)
            painter.setPen(fill_and_ink(fill)[1])
            painter.drawText(rect.center() + offset, title)


@lru_cache(maxsize=1 << 12)
def _caption(
    title: str, most_pixels: int, width: int, among: Shortener | None
) -> tuple[str, QFont, QPointF] | None:
    """A block's title, and where it starts from the middle. A stump such as "Con" would mislead."""
    title = elided(title, Style.ROW, 400, among)
    choices = [(title, size) for size in range(most_pixels, _LEAST_PIXELS - 1, -1)]
    stumps = (f"{title[:end]}…" for end in range(len(title) - 2, 4, -1))
    choices += [(text, _LEAST_PIXELS) for text in (among.forms(title) if among else stumps)]
    for text, size in choices:
        font = theme.font(size)
        if (length := QFontMetricsF(font).horizontalAdvance(text)) <= width:
            return text, font, QPointF(-length / 2, size * 0.36)
    return None


def _paint_pixels(
    painter: QPainter,
    scene: Scene,
    appearance: Appearance,
    view: QTransform,
    area: QRectF,
    cards: Array,
    raster: ModuleType,
) -> None:
    ratio = painter.device().devicePixelRatioF()
    width, height = max(round(area.width() * ratio), 1), max(round(area.height() * ratio), 1)
    pixels = np.full((height, width), colour(appearance.colours.canvas).rgba(), np.uint32)
    x, y = (view.m11(), view.dx() - area.left()), (view.m22(), view.dy() - area.top())
    flow = np.array((*y, *x) if scene.horizontal else (*x, *y)) * ratio
    raster.draw_pieces(
        pixels,
        scene.pieces,
        scene.piece_wire,
        _wire_fills(appearance, view),
        flow,
        scene.horizontal,
    )
    raster.fill_boxes(pixels, scene.boxes, cards, appearance.fills, np.array((*x, *y)) * ratio)
    painter.drawImage(area, QImage(pixels.data, width, height, QImage.Format.Format_RGB32))


def _paint_far_frames(
    painter: QPainter, scene: Scene, appearance: Appearance, view: QTransform, frames: Array
) -> None:
    rects = _on_device(scene.boxes[:, frames], view)
    large = rects[:, 2:].min(axis=1) > 3
    painter.setBrush(Qt.BrushStyle.NoBrush)
    for frame, rect in zip(frames[large].tolist(), rects[large].tolist(), strict=True):
        fill = QColor.fromRgba(int(appearance.fills[frame]))
        painter.setPen(QPen(fill, 0))
        painter.drawRect(QRectF(*rect))
        header = QRectF(rect[0], rect[1], rect[2], max(theme.HEADER_HEIGHT * view.m22(), 2))
        if view.m11() != view.m22() or min(rect[2:]) < 120:
            painter.fillRect(header, fill)
            continue
        header.setTop(header.bottom() - 13)
        painter.fillRect(header, fill)
        painter.setFont(font_of(Style.BADGE))
        painter.setPen(text_on(fill))
        title = elided(scene.diagram.cards[frame].title, Style.BADGE, 110)
        painter.drawText(header.bottomLeft() + QPointF(4, -3), title)
        for card_graph in np.flatnonzero(scene.diagram.graph_frame == frame).tolist():
            body = view.mapRect(scene.body_rect(card_graph))
            painter.setPen(QPen(fill, 0))
            painter.drawRect(body)
            painter.setPen(colour(appearance.colours.muted))
            title = elided(scene.diagram.groups[card_graph].title, Style.BADGE, 110)
            painter.drawText(body.topLeft() + QPointF(4, 11), title)


def _paint_regions(
    painter: QPainter, scene: Scene, appearance: Appearance, view: QTransform, area: QRectF
) -> None:
    """A bracket with the scope's name, along the near side of each region."""
    titles, boxes = scene.regions
    rects = _on_device(boxes[[1, 0, 3, 2]] if scene.horizontal else boxes, view)
    x, y, width, height = rects.T
    shown = (x < area.right()) & (x + width > 0) & (y < area.bottom()) & (y + height > 0)
    shown &= (np.minimum(width, height) > 16) & ((width if scene.horizontal else height) > 44)
    painter.setFont(font_of(Style.LABEL))
    for region in np.flatnonzero(shown)[:_MOST_REGIONS].tolist():
        rect = QRectF(*rects[region]).intersected(area.adjusted(-20, -2, 20, 2))
        length = rect.width() if scene.horizontal else rect.height()
        painter.save()
        painter.translate(rect.topLeft() if scene.horizontal else rect.bottomLeft())
        painter.rotate(0 if scene.horizontal else -90)
        painter.setPen(pen(appearance.colours.accent))
        painter.drawPolyline(
            [QPointF(0, 2), QPointF(0, -1), QPointF(length, -1), QPointF(length, 2)]
        )
        title = titles[region]
        if text_width(title, Style.LABEL) > length:
            title = title.rpartition("/")[2]
        title = elided(title, Style.LABEL, length // 8 * 8)
        extent = text_width(title, Style.LABEL)
        backing = QRectF((length - extent) / 2 - 2, -13, extent + 4, 11.5)
        painter.fillRect(backing, colour(appearance.colours.canvas, 225))
        painter.drawText(QPointF((length - extent) / 2, -4), title)
        painter.restore()


def _paint_beacons(
    painter: QPainter, scene: Scene, appearance: Appearance, view: QTransform, cards: Array
) -> None:
    """A ring round what must not be missed, however small its card has become."""
    urgent = cards[appearance.flags[cards] & (_URGENT | status.BREAKPOINT) > 0]
    if len(urgent) > _MOST_BEACONS:
        urgent = urgent[appearance.flags[urgent] & (status.ERROR | status.CURRENT) > 0][
            :_MOST_BEACONS
        ]
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    for card, box in zip(urgent, _on_device(scene.boxes[:, urgent], view).tolist(), strict=True):
        rect = QRectF(*box)
        if appearance.flags[card] & _URGENT:
            painter.setPen(QPen(QColor.fromRgba(int(appearance.fills[card])), 1.5))
            painter.setBrush(Qt.BrushStyle.NoBrush)
            painter.drawRoundedRect(rect.adjusted(-3, -3, 3, 3), 3, 3)
        if appearance.flags[card] & status.BREAKPOINT:
            painter.setPen(pen(appearance.colours.canvas))
            painter.setBrush(colour(appearance.colours.error))
            painter.drawEllipse(rect.topLeft(), 3.5, 3.5)
