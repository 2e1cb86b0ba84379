"""The page shown while no model is open."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QIcon, QShowEvent
from PySide6.QtWidgets import (
    QGridLayout,
    QHBoxLayout,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from opscope.app.settings import recent_files
from opscope.app.theme import SPACING
from opscope.app.widgets.basic import Link, button, label
from opscope.engine.formats.registry import format_names
from opscope.resources import ICON, SAMPLES, sample_path

_WIDTH = 620
_MOST_RECENT = 6


class WelcomePage(QWidget):
    def __init__(
        self, open_file: Callable[[Path], None], run_command: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._open_file = open_file
        # Or else, hidden behind the canvas, it would still keep the docks from growing.
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Ignored)
        self.samples = {stem: self._tile(stem, *about) for stem, about in SAMPLES.items()}
        self.recent: list[Link] = []
        content = QWidget()
        content.setFixedWidth(_WIDTH)
        self._column = column = QVBoxLayout(content)
        column.setSpacing(SPACING)
        column.addLayout(_masthead())
        column.addSpacing(SPACING)
        commands = QHBoxLayout()
        commands.addWidget(button("Open a model…", lambda: run_command("file.open"), primary=True))
        commands.addWidget(button("New graph", lambda: run_command("file.new")))
        commands.addWidget(label(f"or drop an {format_names()} file here", "muted"), 1)
        column.addLayout(commands)
        column.addSpacing(SPACING)
        column.addWidget(label("SAMPLES", "section"))
        tiles = QGridLayout()
        for index, tile in enumerate(self.samples.values()):
            tiles.addWidget(tile, *divmod(index, 2))
        column.addLayout(tiles)
        self._recent_title = label("RECENT", "section")
        column.addWidget(self._recent_title)
        QVBoxLayout(self).addWidget(content, alignment=Qt.AlignmentFlag.AlignCenter)

    def showEvent(self, event: QShowEvent) -> None:
        while self.recent:
            self.recent.pop().deleteLater()
        for path in recent_files()[:_MOST_RECENT]:
            self.recent.append(Link(str(path), lambda path=path: self._open_file(path)))  # type: ignore[misc]
            self._column.addWidget(self.recent[-1])
        self._recent_title.setVisible(bool(self.recent))

    def _tile(self, stem: str, title: str, text: str) -> QPushButton:
        tile = button("", lambda: self._open_file(sample_path(stem)))
        tile.setProperty("role", "tile")
        tile.setAccessibleName(title)
        tile.setCursor(Qt.CursorShape.PointingHandCursor)
        tile.setFixedHeight(84)
        column = QVBoxLayout(tile)
        column.setContentsMargins(2 * SPACING, SPACING + 2, SPACING, SPACING)
        column.setSpacing(2)
        column.addWidget(label(title, "heading"))
        column.addWidget(label(text, "muted", wrap=True), 1, Qt.AlignmentFlag.AlignTop)
        return tile


def _masthead() -> QHBoxLayout:
    logo, words, row = label(), QVBoxLayout(), QHBoxLayout()
    logo.setPixmap(QIcon(str(ICON)).pixmap(56, 56))
    words.setSpacing(0)
    words.addWidget(label("Opscope", "title"))
    words.addWidget(label("See, edit, run and step through a neural network.", "muted"))
    row.setSpacing(2 * SPACING)
    row.addWidget(logo)
    row.addLayout(words, 1)
    return row
