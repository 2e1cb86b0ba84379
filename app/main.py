"""Starts the window."""

from __future__ import annotations

import gc
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QApplication

from opscope.app.assembly import build_window
from opscope.app.collecting import collect_on_gui_thread, pause_collecting
from opscope.app.settings import THEMES, chosen_theme
from opscope.app.shell.window import Window
from opscope.app.shell.windows import Windows
from opscope.app.theme import theme
from opscope.engine.kernels.warm_up import warm_up_in_background
from opscope.resources import ICON

if TYPE_CHECKING:
    from opscope.engine.session import Session


def make_window() -> Window:
    """Sets up the process's one application, too."""
    # Workers hold the GIL between kernels; by default the GUI thread would wait 5 ms each time.
    sys.setswitchinterval(0.001)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl+C in the terminal ends it
    application = QApplication(sys.argv[:1])
    application.setApplicationName("Opscope")
    application.setDesktopFileName("opscope")
    application.setWindowIcon(QIcon(str(ICON)))
    theme.apply(THEMES[chosen_theme()])
    application.styleHints().colorSchemeChanged.connect(lambda: theme.apply(THEMES[chosen_theme()]))
    window = build_window()
    # An exception in a slot must not end the program, or the user's edits would go with it.
    sys.excepthook = partial(_report, window.windows)
    window.show()
    return window


def show_window(
    model: Path | None, read: Callable[[Path], Session] | None = None, others: Sequence[Path] = ()
) -> int:
    """`read` opens models in some other way than the usual. `others` get windows of their own."""
    gc.disable()  # nearly all that a start creates is kept
    window = make_window()
    for index, path in enumerate([model, *others] if model else ()):
        window = window.windows.new(window) if index else window
        if read:
            window.document.load(partial(read, path), f"Opening {path.name}")
        else:
            window.open_file(path)
    pause_collecting()
    window.document.after_drawing(_resume_collecting)
    window.document.after_drawing(warm_up_in_background)
    del window  # it may be closed long before the others, and its model must go with it
    return QApplication.exec()


def _report(
    windows: Windows[Window],
    kind: type[BaseException],
    error: BaseException,
    trace: TracebackType | None,
) -> None:
    if window := windows.active:
        window.document.report(error)
    else:
        sys.__excepthook__(kind, error, trace)


def _resume_collecting() -> None:
    gc.freeze()
    gc.unfreeze()  # everything is now in the oldest generation, without having been gone over
    collect_on_gui_thread()
