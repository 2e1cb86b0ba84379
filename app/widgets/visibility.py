"""Tells a panel whether it is in sight. Behind another tab, Qt still calls it visible."""

from __future__ import annotations

from collections.abc import Callable

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QDockWidget


def is_in_front(dock: QDockWidget) -> bool:
    """Qt moves the docks behind other tabs off the window."""
    return dock.isVisible() and (dock.isWindow() or dock.geometry().right() >= 0)


def follow_visibility(dock: QDockWidget, tell: Callable[[bool], object]) -> None:
    """Every tab is in front for a moment while the docks are arranged, which does not count."""
    settled, latest = QTimer(dock, singleShot=True, interval=0), [False]

    def note(in_sight: bool) -> None:
        latest[0] = in_sight
        settled.start()

    dock.visibilityChanged.connect(note)
    settled.timeout.connect(lambda: tell(latest[0]))
