"""The Source/Compiled switch."""

from __future__ import annotations

from opscope.app.compiled.compiler import Compiler
from opscope.app.shell.command import Command
from opscope.app.shell.window import Window


def install(window: Window) -> None:
    document = window.document
    compiler, status = window.shared(Compiler), window.status_field(5)

    def is_open() -> bool:
        return document.snapshot is not None

    def show_compiled() -> None:
        compiler.show()
        if not window.is_in_sight("Memory"):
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
