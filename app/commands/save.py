"""The File menu: saving and exporting. It also starts crash recovery and the per-model state."""

from __future__ import annotations

from opscope.app.editing.model_state import ModelState
from opscope.app.editing.recovery import Recovery
from opscope.app.editing.saving import Saver
from opscope.app.shell.command import Command
from opscope.app.shell.window import Window


def install(window: Window) -> None:
    saver = window.shared(Saver)
    Recovery(window)
    window.closing.connect(ModelState(window.document).finish)

    def is_open() -> bool:
        return window.document.snapshot is not None

    window.commands.add(
        Command(
            "file.save", "Save", saver.save, "File", 10, "Ctrl+S", "content-save-outline", 1,
            enabled=is_open,
        ),
        Command(
            "file.save_as", "Save as…", saver.save_as, "File", 11, "Ctrl+Shift+S", enabled=is_open
        ),
        Command(
            "file.export", "Export as standard ONNX…", saver.export, "File", 20, "Ctrl+Alt+S",
            enabled=is_open,
        ),
    )  # fmt: skip
