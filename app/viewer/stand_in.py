"""Lets a feature show a view of its own in place of the selected tensor."""

from __future__ import annotations

from collections.abc import Callable

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget


class StandIn(QObject):
    changed = Signal()  # `widget` may now answer otherwise

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.widget: Callable[[], QWidget | None] = lambda: None
