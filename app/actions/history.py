"""Undo, redo and the History panel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opscope.app.actions.base import Command

if TYPE_CHECKING:
    from opscope.app.window import Window


def install(window: Window) -> None:
    document = window.document

    def can_move(step: int) -> bool:
        snapshot = document.snapshot
        if snapshot is None or not document.is_editable:
            return False
        return 0 <= snapshot.position + step <= len(snapshot.edits)

    window.commands.add(
        Command(
            "edit.undo", "Undo", document.undo, "Edit", 0, "Ctrl+Z", "undo", 10,
            enabled=lambda: can_move(-1),
        ),
        Command(
            "edit.redo", "Redo", document.redo, "Edit", 1, "Ctrl+Shift+Z; Ctrl+Y", "redo", 11,
            enabled=lambda: can_move(1),
        ),
    )  # fmt: skip
