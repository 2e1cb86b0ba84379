"""Shows the run on the canvas, in the status bar and in the banner."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QObject
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QFileDialog

from opscope.app.debugging.measures import MEASURES, Measure, colouring
from opscope.app.document import Message
from opscope.app.marks import Colouring, Selection
from opscope.app.running.report import Report, bytes_text
from opscope.app.shell.window import Window

if TYPE_CHECKING:
    from opscope.engine.graph.node import Node

ARRAY_FILES = "Arrays (*.npy *.npz *.pb);;All files (*)"


class RunDisplay(QObject):
    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._window, self._document, self._runner = window, window.document, window.runner
        for key, measure in MEASURES.items():
            window.colours.add(key, measure.title, partial(self._colouring, measure))
        self._drawn: tuple[Any, ...] = ()
        self._told: Message | None = None  # of the stop that the run is at
        self._progress, self._memory = window.status_field(10), window.status_field(20)
        self._runner.changed.connect(self._refresh)
        self._runner.halted.connect(self._announce)

    def _colouring(self, measure: Measure) -> Colouring | None:
        return colouring(measure, self._runner.report.steps)

    def _refresh(self) -> None:
        runner, shown = self._runner, self._document.shown
        report, points = runner.report, runner.breakpoints
        place = f"{runner.progress.title}: " if runner.progress and report.started else ""
        self._progress.setText("running" if runner.busy else place + progress_text(report))
        self._memory.setText(f"{bytes_text(report.kept_bytes)} kept" if report.started else "")
        self._window.commands.refresh()
        if self._told and report.stop is None:
            told, self._told = self._told, None
            if self._window.banner.message is told:
                self._document.message.emit(None)
        drawn = report, points, runner.thumbnails
        if shown is None or list(map(id, drawn)) == list(map(id, self._drawn)):
            return
        self._drawn, steps, stop = drawn, report.steps, report.stop
        nodes = shown.model.walk() if points.nodes or points.types else ()
        current = report.current.id if report.current else None
        # Cards keep their room for a picture, or a restart would move them all.
        pictures = dict.fromkeys(self._document.marks.thumbnails, QImage())
        pictures.update((i, s.thumbnail) for i, s in steps.items() if s.thumbnail is not None)
        self._document.mark(
            executed=frozenset(steps),
            stale=report.stale,
            current=current,
            failed=current if stop and stop.reason == "error" else None,
            breakpoints=frozenset(node.id for _, node in nodes if points.before(node)),
            nonfinite=frozenset(i for i, step in steps.items() if step.nonfinite),
            fallback=frozenset(i for i, step in steps.items() if step.fallback),
            thumbnails=pictures if runner.thumbnails else {},
        )
        self._window.colours.refresh(*MEASURES)

    def _announce(self, kind: str) -> None:
        document, runner = self._document, self._runner
        report, stop = runner.report, runner.report.stop
        if stop is None or document.shown is None:
            if report.last and (kind == "step" or (kind == "run" and not report.finished)):
                document.select(Selection((report.last.id,)), reveal=True)
            return
        document.select_name(stop.node)
        place = f" in {runner.progress.title}" if runner.progress else ""
        text = stop.message[0].upper() + stop.message[1:]
        text = f"Stopped{place}: {stop.message}" if place else text
        if stop.reason == "error" and report.current:
            self._tell(Message("error", text, self._ways_past(report.current)))
        elif stop.reason != "breakpoint":
            buttons = ("Go on", runner.run), ("Ignore this node", partial(self._ignore, stop.node))
            self._tell(Message("warning", f"Stopped{place}: {stop.message}.", buttons))

    def _tell(self, message: Message) -> None:
        self._told = message
        self._document.message.emit(message)

    def _ignore(self, node: str) -> None:
        self._runner.set_breakpoints(ignored=self._runner.breakpoints.ignored | {node})
        self._runner.run()

    def _ways_past(self, node: Node) -> tuple[tuple[str, Callable[[], object]], ...]:
        names = [name for name in node.outputs if name and name not in self._runner.report.patches]
        titles = ["its output"] if len(node.outputs) == 1 else [f"'{name}'" for name in names]
        return tuple(
            (f"Supply {title}…", partial(patch_from_file, self._window, name))
            for title, name in zip(titles[:4], names, strict=False)
        )


def patch_from_file(window: Window, name: str) -> None:
    chosen, _ = QFileDialog.getOpenFileName(window, f"A value for {name}", "", ARRAY_FILES)

    def read(_: object) -> Any:
        # Imported late: it loads numba, which would delay the start.
        from opscope.engine.feeds.files import read_array

        return read_array(Path(chosen), name)

    if chosen:
        window.runner.patch(name, read)


def progress_text(report: Report) -> str:
    if not report.started:
        return ""
    parts = [f"step {report.position:,}/{report.total:,}"]
    if report.stack:
        parts.append("in " + " > ".join(f"{node} ({title})" for node, title in report.stack[-2:]))
    elif report.finished:
        parts = [f"finished, {report.computed:,} of {len(report.steps):,} nodes computed"]
    if report.patches:
        parts.append(f"{len(report.patches)} patched")
    return ", ".join(parts)
