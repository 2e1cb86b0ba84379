"""Small widgets that every panel uses. Text from a model must reach the screen through these."""

from __future__ import annotations

import html
import re
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QEvent, QMargins, QSize, Qt
from PySide6.QtGui import QColor, QHelpEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QAbstractButton,
    QComboBox,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QSizePolicy,
    QSpinBox,
    QStackedWidget,
    QStyle,
    QStyleOptionComboBox,
    QStylePainter,
    QToolButton,
    QToolTip,
    QVBoxLayout,
    QWidget,
)

from opscope.app.theme import SPACING, theme
from opscope.engine.graph.shortening import Shortener, cut

_UNBREAKABLE = re.compile(r"[^\s/]{12,}")


class Label(QLabel):
    """Text that is too wide is shortened, where Qt would let the edge cut through it."""

    def fitted(self) -> str:
        room = self.contentsRect().width() - 2 * self.margin()
        text, width_of = self.text(), self.fontMetrics().horizontalAdvance

        def fits(shown: str) -> bool:
            return width_of(shown) <= room

        if self.wordWrap():
            return _UNBREAKABLE.sub(lambda word: cut(word[0], fits), text)
        if all(map(fits, lines := text.split("\n"))):
            return text
        beside = Shortener(each.text() for each in (self.parent() or self).findChildren(Label))
        return "\n".join(beside.fit(line, fits, keep_end=" " not in line) for line in lines)

    def paintEvent(self, event: QPaintEvent) -> None:
        if (text := self.fitted()) == self.text():
            super().paintEvent(event)
            return
        flags = self.alignment().value | Qt.TextFlag.TextWordWrap.value * self.wordWrap()
        area = self.contentsRect().marginsRemoved(QMargins() + self.margin())
        with QPainter(self) as painter:
            painter.setPen(self.palette().color(self.foregroundRole()))
            painter.drawText(area, flags, text)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and not self.toolTip() and self.fitted() != self.text():
            QToolTip.showText(event.globalPos(), tooltip(self.text()), self)
            return True
        return super().event(event)


def label(text: str = "", role: str = "", wrap: bool = False) -> QLabel:
    """A label that never reads its text as markup. `role` picks a style from the theme."""
    widget = Label()
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setText(text)
    widget.setWordWrap(wrap)
    widget.setProperty("role", role)
    return widget


def tooltip(text: str) -> str:
    """Qt guesses whether a tooltip is markup; this one shows as the text it is."""
    return f"<p style='white-space:pre-wrap'>{html.escape(text)}</p>"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def button(text: str, clicked: Callable[[], object], primary: bool = False) -> QPushButton:
    widget = QPushButton(text.replace("&", "&&"))
    widget.setProperty("primary", primary)
    widget.clicked.connect(lambda: clicked())
    return widget


def spin_box(
    name: str, value: int, most: int, zero: str, changed: Callable[[int], object]
) -> QSpinBox:
    """It shows `zero` in place of 0, and reports a typed number once that is complete."""
    spin = QSpinBox()
    spin.setObjectName(name)
    spin.setMaximum(most)
    spin.setSpecialValueText(zero)
    spin.setKeyboardTracking(False)
    spin.setValue(value)
    spin.valueChanged.connect(changed)
    return spin


def strip(*widgets: QWidget, stretch: int = -1) -> QWidget:
    """A row, in which the widget at `stretch` takes the room that is left."""
    holder = QWidget()
    row = QHBoxLayout(holder)
    row.setContentsMargins(SPACING, 2, SPACING // 2, 2)
    for widget in widgets:
        row.addWidget(widget)
    row.setStretch(stretch % len(widgets), 1)
    holder.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
    return holder


def stacked(*widgets: QWidget) -> QWidget:
    holder = QWidget()
    column = QVBoxLayout(holder)
    column.setContentsMargins(0, 0, 0, 0)
    column.setSpacing(0)
    for widget in widgets:
        column.addWidget(widget)
    return holder


class Link(QAbstractButton):
    """A name that leads somewhere. To fit, it drops what the links beside it have too."""

    def __init__(self, text: str, clicked: Callable[[], object]) -> None:
        super().__init__()
        self.shown = text
        self.setAccessibleName(text)
        self.setToolTip(tooltip(text))
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setAttribute(Qt.WidgetAttribute.WA_Hover)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self.clicked.connect(lambda: clicked())

    def sizeHint(self) -> QSize:
        metrics = self.fontMetrics()
        return QSize(metrics.horizontalAdvance(self.shown) + 2, metrics.height() + 2)

    def minimumSizeHint(self) -> QSize:
        return QSize(SPACING, self.sizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        style = self.font()
        style.setUnderline(self.underMouse() or self.hasFocus())
        flags = Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine
        with QPainter(self) as painter:
            painter.setFont(style)
            painter.setPen(QColor(theme.colours.accent))
            painter.drawText(self.rect(), flags, self.fitted())

    def fitted(self) -> str:
        beside = (self.parent() or self).findChildren(Link)
        width_of = self.fontMetrics().horizontalAdvance
        names = Shortener(link.shown for link in beside)
        return names.fit(self.shown, lambda text: width_of(text) <= self.width())


class NameChooser(QComboBox):
    """A list of names, of which the chosen one is shortened to fit."""

    def paintEvent(self, event: QPaintEvent) -> None:
        option: Any = QStyleOptionComboBox()
        self.initStyleOption(option)
        control, field = QStyle.ComplexControl.CC_ComboBox, QStyle.SubControl.SC_ComboBoxEditField
        room = self.style().subControlRect(control, option, field, self).width() - 4
        names = Shortener(map(self.itemText, range(self.count())))
        width_of = self.fontMetrics().horizontalAdvance
        option.currentText = names.fit(self.currentText(), lambda text: width_of(text) <= room)
        with (painter := QStylePainter(self)):
            painter.drawComplexControl(control, option)
            painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)


def icon_button(icon: str, tip: str, clicked: Callable[[], object]) -> QToolButton:
    widget = _IconButton(icon)
    widget.setToolTip(tip)
    widget.setAccessibleName(tip)
    widget.clicked.connect(lambda: clicked())
    return widget


class _IconButton(QToolButton):
    def __init__(self, icon: str) -> None:
        super().__init__()
        self._icon = icon
        self._recolour()
        theme.changed.connect(self._recolour)

    def _recolour(self) -> None:
        self.setIcon(theme.icon(self._icon))


class Panel(QStackedWidget):
    """Shows its content or, when empty, one line saying what would fill it."""

    def __init__(self, hint: str) -> None:
        super().__init__()
        self.setProperty("role", "panel")
        self.hint = label(hint, "muted", wrap=True)
        self.hint.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.hint.setMargin(SPACING)
        self.addWidget(self.hint)

    def show_content(self, content: QWidget) -> None:
        if self.indexOf(content) < 0:
            self.addWidget(content)
        self.setCurrentWidget(content)

    def show_hint(self, text: str | None = None) -> None:
        if text is not None:
            self.hint.setText(text)
        self.setCurrentWidget(self.hint)
