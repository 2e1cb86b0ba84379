"""Puts the sizes that a run found on the edges, in place of symbols and unknowns."""

from __future__ import annotations

from opscope.app.settings import settings
from opscope.app.shell.command import Command
from opscope.app.shell.window import Window

_SETTING = "canvas/real_sizes"


def show_real_sizes(window: Window) -> None:
    document, runner = window.document, window.runner

    def is_on() -> bool:
        return bool(settings().value(_SETTING, True, bool))

    def refresh() -> None:
        sizes = runner.report.sizes if is_on() else {}
        if sizes is not document.marks.sizes and (sizes or document.marks.sizes):
            document.mark(sizes=sizes)

    def flip() -> None:
        settings().setValue(_SETTING, not is_on())
        refresh()

    runner.changed.connect(refresh)
    title = "Real sizes after a run"
    window.commands.add(Command("view.real_sizes", title, flip, "View", 32, checked=is_on))
