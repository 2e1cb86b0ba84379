"""Undo, redo, and exporting the edits as a script."""

from __future__ import annotations

from pathlib import Path

from opscope.app.editing.saving import STATUS_MS, choose_file, proposed_path
from opscope.app.shell.command import Command
from opscope.app.shell.window import Window


def install(window: Window) -> None:
    document = window.document

    def can_move(step: int) -> bool:
        snapshot = document.snapshot
        if snapshot is None or not document.is_editable:
            return False
        return 0 <= snapshot.position + step <= len(snapshot.edits)

    def write_script(path: Path) -> None:
        def written() -> None:
            window.statusBar().showMessage(f"Saved {path}", STATUS_MS)

        document.change(lambda session: session.export_script(path), written, "Writing the script")

    def export_script() -> None:
        proposal = proposed_path(document.snapshot, "_edits.py")
        choose_file(window, "Export the edits as a script", proposal, "Python", write_script)

    window.commands.add(
        Command(
            "file.export_script", "Export the edits as a Python script…", export_script, "File", 21,
            enabled=lambda: bool(document.snapshot and document.snapshot.position),
        ),
        Command(
            "edit.undo", "Undo", document.undo, "Edit", 0, "Ctrl+Z", "undo", 10,
            enabled=lambda: can_move(-1),
        ),
        Command(
            "edit.redo", "Redo", document.redo, "Edit", 1, "Ctrl+Shift+Z; Ctrl+Y", "redo", 11,
            enabled=lambda: can_move(1),
        ),
    )  # fmt: skip
