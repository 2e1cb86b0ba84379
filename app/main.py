"""Starts the window."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QApplication

from opscope.app.theme import theme
from opscope.app.window import Window

if TYPE_CHECKING:
    from opscope.engine.session import Session


def show_window(model: Path | None, read: Callable[[], Session] | None = None) -> int:
    """`read` opens the model in some other way than the usual."""
    # Workers hold the GIL between kernels; by default the GUI thread would wait 5 ms each time.
    sys.setswitchinterval(0.001)
    application = QApplication(sys.argv[:1])
    application.setApplicationName("Opscope")
    theme.apply()
    window = Window()
    window.show()
    if model and read:
        window.document.load(read, f"Opening {model.name}")
    elif model:
        window.open_file(model)
    return application.exec()
