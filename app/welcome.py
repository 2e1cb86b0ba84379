"""The page shown while no model is open."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QVBoxLayout, QWidget

from opscope.app.widgets import label


class WelcomePage(QWidget):
    def __init__(self, open_file: Callable[[Path], None]) -> None:
        super().__init__()
        QVBoxLayout(self).addWidget(label("Opscope", "title"))
