"""200 rounds of open, edit, run, undo and close in one window. It reads Linux's /proc."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.real_window import real_window, settle
from benchmarks.timing import Figure, model_path
from PySide6.QtWidgets import QApplication

from opscope.app.shell.window import Window
from opscope.engine.editing.values import SetAttribute

_ROUNDS, _WARM_UP = 200, 20


def _round(window: Window, path: Path) -> None:
    document = window.document
    window.open_file(path)
    settle(window, 5)
    conv = next(
        node for node in document.snapshot.model.graph.nodes.values() if node.type == "Conv"
    )
    for action in (
        lambda: document.select_name(conv.label),
        lambda: document.apply(SetAttribute(conv.label, "auto_pad", "NOTSET")),
        window.runner.run,
        lambda: window.show_panel("Memory"),
        document.undo,
    ):
        action()
        settle(window, 5)
    assert window.runner.report.started and document.snapshot.edits
    document.close()
    settle(window, 5)


def _usage() -> tuple[float, int, int, int]:
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    threads = len(os.listdir("/proc/self/task"))
    return resident / 1e6, threads, len(gc.get_objects()), len(QApplication.allWidgets())


def measure() -> Iterator[Figure]:
    path, usage = model_path("fastestdet"), []
    with real_window() as window:
        for count in (_WARM_UP, _ROUNDS):
            for _ in range(count):
                _round(window, path)
            usage.append(_usage())
    (memory, threads, objects, widgets), after = usage
    yield Figure("memory after 200 rounds", after[0] / memory, "x", 1.05, None, f"{memory:.0f} MB")
    yield Figure("threads left behind", after[1] - threads, "", 0)
    yield Figure("Python objects left by a round", (after[2] - objects) / _ROUNDS, "")
    yield Figure("widgets left behind", after[3] - widgets, "", 0)
