"""The real window, driven from within its own process."""

from __future__ import annotations

import gc
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from benchmarks.timing import OFF_SCREEN
from PySide6.QtCore import QEventLoop, QTimer

from opscope.app.main import make_window
from opscope.app.shell.window import Window
from opscope.engine.collector import RARELY


@contextmanager
def real_window() -> Iterator[Window]:
    """It has settings of its own, and with no display it is drawn off screen."""
    if sys.platform == "linux" and "DISPLAY" not in os.environ:
        os.environ.update(OFF_SCREEN)
    gc.set_threshold(*RARELY)
    with tempfile.TemporaryDirectory() as state:
        os.environ["OPSCOPE_STATE"] = state
        window, crashes = make_window(), []
        window.resize(1366, 768)
        window.confirm_leaving = lambda proceed: proceed()
        window.document.crashed.connect(crashes.append)
        yield window
        window.close()
    if crashes:
        raise crashes[0]


def wait_until(condition: Callable[[], object], milliseconds: int = 1) -> None:
    loop, timer = QEventLoop(), QTimer(interval=milliseconds)
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start()
    loop.exec()


def settle(window: Window, milliseconds: int = 50) -> None:
    for _ in range(2):  # a reply may start a timer that submits more work
        wait_until(lambda: window.document.is_idle, milliseconds)
