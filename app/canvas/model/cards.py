"""What a card says, and how large that makes it."""

from __future__ import annotations

import math
from enum import IntEnum
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtGui import QFont, QFontMetricsF

from opscope.app import theme
from opscope.app.canvas.model.groups import GroupPath
from opscope.engine.graph.shortening import Shortener, cut, one_line

if TYPE_CHECKING:
    from opscope.engine.graph.fact import Fact

HEADER_MARK = 14.0  # kept free at the end of a header, for the tick of an executed node
MOST_VALUES = 8
_LIVE_ROW_WIDTH = 168.0
_STACK_WIDTH = 420.0  # room for the sizes of a result and two caches


class Kind(IntEnum):
    NODE = 0
    INPUT = 1
    OUTPUT = 2
    GROUP = 3  # closed
    FRAME = 4  # a node whose bodies are drawn inside it


class Row(NamedTuple):
    """An input that no edge brings. With no `text`, it shows what the analysis knows of it."""

    name: str
    text: str | None
    tensor: str = ""
    slot: int = -1
    is_missing: bool = False


class Card(NamedTuple):
    """`key` names it from one opening of the model to the next."""

    key: str
    kind: Kind
    title: str
    family: str = "other"
    rows: tuple[Row, ...] = ()
    node: int = -1
    tensor: str = ""  # of an input or an output
    group: GroupPath | None = None  # what it can be opened or closed as
    layers: int = 1  # of a stack, whose `group` is the first
    bundled: tuple[str, ...] = ()  # the inputs or outputs that it stands for; `tensor` is the first


class Style(IntEnum):
    TITLE = 0
    ROW = 1
    LABEL = 2
    BADGE = 3


@cache
def font_of(style: Style) -> QFont:
    sizes = (theme.TEXT_PIXELS, theme.SMALL_TEXT_PIXELS, theme.LABEL_PIXELS, theme.LABEL_PIXELS - 1)
    font = theme.font(sizes[style], bold=style in (Style.TITLE, Style.BADGE))
    # Unhinted text keeps its proportions at every zoom.
    font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)
    return font


@lru_cache(maxsize=1 << 16)
def text_width(text: str, style: Style) -> float:
    return QFontMetricsF(font_of(style)).horizontalAdvance(text)


@lru_cache(maxsize=1 << 12)
def elided(text: str, style: Style, width: float, among: Shortener | None = None) -> str:
    """On one line. If it is too wide it loses its middle, or what the names `among` it share."""

    def fits(shown: str) -> bool:
        return text_width(shown, style) <= width

    return among.fit(text, fits) if among else cut(one_line(text), fits)


def fact_text(fact: Fact | None) -> str:
    """`= [1, -1, 384]` for a few known values, otherwise the layout."""
    if fact is None:
        return ""
    content = fact.content
    if content is None or content.ndim > 1 or content.size > MOST_VALUES:
        return str(fact.layout)
    values = ", ".join(map(_value_text, content.ravel().tolist()))
    if content.dtype.kind not in "iubO" and len(values) > 24:
        return str(fact.layout)
    return f"= [{values}]" if content.ndim else f"= {values}"


def _value_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, int) and abs(value) >= 2**63 - 2:  # how a Slice says "to the end"
        return "max" if value > 0 else "min"
    return str(value)


def card_height(rows: tuple[Row, ...]) -> float:
    return theme.HEADER_HEIGHT + (len(rows) * theme.ROW_HEIGHT + 6 if rows else 0)


def card_size(card: Card, thumbnail: bool) -> tuple[float, float]:
    width = _width(card.title, tuple([row[:2] for row in card.rows]))
    if card.layers > 1:
        width = _STACK_WIDTH
    if thumbnail and card.kind is Kind.NODE:
        return width + theme.THUMBNAIL_SIZE, max(card_height(card.rows), theme.THUMBNAIL_SIZE)
    return width, card_height(card.rows)


@lru_cache(maxsize=1 << 14)
def _width(title: str, rows: tuple[tuple[str, str | None], ...]) -> float:
    widths = [
        _LIVE_ROW_WIDTH if text is None else text_width(one_line(f"{name}  {text}"), Style.ROW)
        for name, text in rows
    ]
    width = max([text_width(one_line(title), Style.TITLE) + HEADER_MARK, *widths])
    least, most = theme.CARD_WIDTHS
    return min(max(4 * math.ceil((width + 2 * theme.CARD_PADDING) / 4), least), most)
