"""Keeps Python's collector of cycles on the GUI thread.

Left alone, it runs on whichever thread is allocating. A worker would then destroy Qt objects
under the GUI thread's feet, and each can end up waiting for a lock that the other holds.
"""

from __future__ import annotations

import gc
from functools import cache

from PySide6.QtCore import QCoreApplication, QTimer

_INTERVAL_MS = 100


def collect_on_gui_thread() -> None:
    gc.disable()
    _timer().start()


def pause_collecting() -> None:
    _timer().stop()


@cache
def _timer() -> QTimer:
    timer = QTimer(QCoreApplication.instance(), interval=_INTERVAL_MS)
    timer.timeout.connect(_collect_what_is_due)
    return timer


def _collect_what_is_due() -> None:
    due = [count > most for count, most in zip(gc.get_count(), gc.get_threshold(), strict=True)]
    if due[0]:
        gc.collect(max(generation for generation, is_due in enumerate(due) if is_due))
