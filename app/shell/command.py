"""A command is one record, from which its menu entry, button and shortcut are made."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

MENUS = ("File", "Edit", "View", "Run", "Compare", "Help")


@dataclass(frozen=True)
class Command:
    """`menu` is one of `MENUS`, or "View/Colour by" for a submenu.

    `order` places it in its menu and `toolbar` in the toolbar; a separator goes between different
    tens. `enabled` and `checked` are asked again whenever the document signals.
    """

    id: str
    title: str
    run: Callable[[], object]
    menu: str = ""
    order: int = 0
    shortcut: str = ""  # several are separated by "; "
    icon: str = ""
    toolbar: int | None = None
    enabled: Callable[[], bool] | None = None
    checked: Callable[[], bool] | None = None
