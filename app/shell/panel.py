"""A panel is one record, from which its dock, its tab and its menu entry are made."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from PySide6.QtWidgets import QWidget

from opscope.app.shell.docks import Place
from opscope.app.shell.window import Window
from opscope.app.widgets.visibility import follow_visibility

_Widget = TypeVar("_Widget", bound=QWidget)


@dataclass(frozen=True)
class PanelRecord(Generic[_Widget]):
    """Stored arrangements know a dock by its `title`, so a panel that is renamed loses its place.

    `order` places it among the tabs of its `place`. `make` is called once for each window, and may
    add the commands that work on the widget itself. `on_sight` is told when the panel comes into
    sight or leaves it, so that it can rest behind another tab.
    """

    title: str
    place: Place
    order: int
    make: Callable[[Window], _Widget]
    on_sight: Callable[[_Widget, bool], object] | None = None

    def install(self, window: Window) -> None:
        widget = self.make(window)
        dock = window.add_panel(self.title, self.place, self.order, widget)
        if self.on_sight:
            follow_visibility(dock, partial(self.on_sight, widget))
