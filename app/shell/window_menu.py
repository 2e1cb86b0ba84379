"""A submenu with one entry for each of some windows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from opscope.app.shell.window import Window


def add_window_menu(
    window: Window,
    path: str,
    order: int,
    is_listed: Callable[[Window], bool],
    choose: Callable[[Window], object],
) -> None:
    menu, windows = window.commands.menu(path, order), window.windows

    def fill() -> None:
        menu.clear()
        for other in filter(is_listed, windows):
            title = windows.name_of(other) + " (unsaved edits)" * other.isWindowModified()
            action = menu.addAction(title.replace("&", "&&"), partial(choose, other))
            action.setCheckable(other is window)
            action.setChecked(other is window)
        if menu.isEmpty():
            menu.addAction("None: File > Open in a new window adds one").setEnabled(False)

    menu.aboutToShow.connect(fill)
