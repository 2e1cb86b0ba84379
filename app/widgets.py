"""Small widgets that every panel uses. Text from a model must reach the screen through these."""

from __future__ import annotations

import html
from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QStackedWidget, QToolButton, QWidget

from opscope.app.theme import SPACING, theme


def label(text: str = "", role: str = "", wrap: bool = False) -> QLabel:
    """A label that never reads its text as markup. `role` picks a style from the theme."""
    widget = QLabel()
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setText(text)
    widget.setWordWrap(wrap)
    widget.setProperty("role", role)
    return widget


def tooltip(text: str) -> str:
    """Qt guesses whether a tooltip is markup; this one shows as the text it is."""
    return f"<p style='white-space:pre-wrap'>{html.escape(text)}</p>"


def icon_button(icon: str, tip: str, clicked: Callable[[], object]) -> QToolButton:
    button = _IconButton(icon)
    button.setToolTip(tip)
    button.setAccessibleName(tip)
    button.clicked.connect(lambda: clicked())
    return button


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
