"""Writes the comparison on show as a report or a spreadsheet."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from opscope.app.comparing.colouring import COLOURINGS, graph_picture
from opscope.app.comparing.comparer import Comparer
from opscope.app.document import Message
from opscope.app.shell.window import Window


def export_report(window: Window, path: Path) -> None:
    comparer, key = window.shared(Comparer), window.colours.currentData()
    comparison, verdict, origins = comparer.comparison, comparer.verdict, comparer.origins
    snapshot = window.document.snapshot
    if comparison is None or verdict is None or snapshot is None:
        return
    model = snapshot.path.name if snapshot.path else "A new model"
    model += ", with unsaved edits" * comparer.was_modified

    def write() -> None:
        # Imported late: it loads numba, which would delay the start.
        from opscope.engine.compare.report import write_report

        graph = graph_picture(
            comparison.run.analysis, verdict, key if key in COLOURINGS else "error"
        )
        write_report(path, comparison, verdict, model, origins, graph)

    _submit(window, path, write)


def export_csv(window: Window, path: Path) -> None:
    verdict = window.shared(Comparer).verdict

    def write() -> None:
        from opscope.engine.compare.text import spreadsheet_rows
        from opscope.engine.runtime.export import save_rows

        if verdict is not None:
            save_rows(path, spreadsheet_rows(verdict))

    _submit(window, path, write)


def _submit(window: Window, path: Path, write: Callable[[], None]) -> None:
    def done(_: None) -> None:
        window.document.message.emit(Message("info", f"Wrote {path}."))

    window.document.run_worker.submit(lambda _: write(), done, title="Exporting")
