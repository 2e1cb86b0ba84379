"""The Source/Compiled switch, and the Passes and Memory panels."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from opscope.app.compiled.compiler import Compiler
from opscope.app.panels.memory.panel import MemoryPanel
from opscope.app.panels.passes import PassesPanel
from opscope.app.shell.command import Command
from opscope.app.widgets.visibility import follow_visibility

if TYPE_CHECKING:
    from opscope.app.shell.window import Window


def install(window: Window) -> None:
    document = window.document
    compiler, status = Compiler(document, window.runner), window.status_field(5)
    window.add_panel("Memory", MemoryPanel(document, compiler))
    window.add_panel("Passes", PassesPanel(compiler))
    for title in ("Memory", "Passes"):
        follow_visibility(window.docks[title], partial(compiler.watch, title))

    def is_open() -> bool:
        return document.snapshot is not None

    def show_compiled() -> None:
        compiler.show()
        if window.panels["Memory"].visibleRegion().isEmpty():
            window.show_panel("Passes")
        window.make_room("Passes", height=0.27)

    def refresh() -> None:
        stage = compiler.stage
        status.setText(f"compiled: {len(stage.sources):,} nodes, read-only" if stage else "")
        status.setVisible(stage is not None)
        window.commands.refresh()

    status.hide()
    compiler.changed.connect(refresh)
    window.commands.add(
        Command(
            "view.source", "Source", compiler.show_source, "View", -2, "Ctrl+1", toolbar=30,
            enabled=is_open, checked=lambda: not compiler.is_wanted_on_canvas,
        ),
        Command(
            "view.compiled", "Compiled", show_compiled, "View", -1, "Ctrl+2", toolbar=31,
            enabled=is_open, checked=lambda: compiler.is_wanted_on_canvas,
        ),
    )  # fmt: skip
