"""The Compare menu."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QFileDialog

from opscope.app.comparing import choices
from opscope.app.comparing.comparer import Choice, Comparer
from opscope.app.comparing.exporting import export_csv, export_report
from opscope.app.comparing.marking import Marking
from opscope.app.comparing.open_model import OpenModel
from opscope.app.comparing.own_pictures import ask_for_pictures
from opscope.app.editing.saving import choose_file, proposed_path
from opscope.app.file_types import FEED_FILES, MODEL_FILES
from opscope.app.shell.command import Command
from opscope.app.shell.window import Window
from opscope.app.shell.window_menu import add_window_menu
from opscope.engine.compare.runtimes.registry import RUNTIMES, Deployment


def install(window: Window) -> None:
    document, runner = window.document, window.runner
    comparer = window.shared(Comparer)
    marking = Marking(window, comparer)

    def is_open() -> bool:
        return document.snapshot is not None

    def is_comparing() -> bool:
        return comparer.comparison is not None

    def own_path() -> Path | None:
        return document.snapshot.path if document.snapshot else None

    def ask(title: str, files: str, choice: Callable[[Path], Choice]) -> None:
        folder = str(path.parent) if (path := own_path()) else ""
        name, _ = QFileDialog.getOpenFileName(window, title, folder, files)
        if name:
            comparer.start(choice(Path(name)))

    def other_input(path: Path) -> Choice:
        return choices.other_input(path, document.selection.tensor, runner.sources)

    def go_to_worst() -> None:
        if comparer.survey:
            comparer.look_at_run(comparer.survey.worst.index)

    def with_saved() -> None:
        if path := own_path():
            comparer.start(choices.saved_version(path))

    def with_previous() -> None:
        if document.session and document.snapshot:
            comparer.start(choices.previous(document.session, document.snapshot))

    def export(suffix: str, kind: str, write: Callable[[Window, Path], None]) -> None:
        proposal = proposed_path(document.snapshot, f"_comparison{suffix}")
        choose_file(window, "Export the comparison", proposal, kind, partial(write, window))

    references: list[tuple[str, str, str, Callable[[], object]]] = [
        ("model", "With another model…", "Ctrl+Shift+D",
         partial(ask, "The reference model", MODEL_FILES, choices.file)),
        *((name, f"With {runtime.title}", "",
           partial(comparer.start, choices.runtime(Deployment(name))))
          for name, runtime in RUNTIMES.items()),
        ("dump", "With saved tensors…", "",
         partial(ask, "The reference tensors", "Tensors (*.npz *.NPZ)", choices.file)),
        ("input", "With another input…", "",
         partial(ask, "The other input", FEED_FILES, other_input)),
    ]  # fmt: skip
    for order, (key, title, keys, run) in enumerate(references):
        window.commands.add(
            Command(f"compare.{key}", title, run, "Compare", order, keys, enabled=is_open)
        )
    add_window_menu(
        window, "Compare/With an open model", 0,
        lambda other: is_open() and other is not window and other.document.snapshot is not None,
        lambda other: comparer.start(OpenModel(other)),
    )  # fmt: skip
    window.commands.add(
        Command(
            "compare.saved", "With the saved version", with_saved, "Compare", 0,
            enabled=lambda: own_path() is not None,
        ),
        Command(
            "compare.previous", "With the revision before", with_previous, "Compare", 0,
            enabled=lambda: bool(document.snapshot and document.snapshot.position),
        ),
        Command(
            "file.export_report", "Export the comparison as a report…",
            partial(export, ".html", "HTML", export_report), "File", 42, enabled=is_comparing,
        ),
        Command(
            "file.export_comparison", "Export the comparison as CSV…",
            partial(export, ".csv", "CSV", export_csv), "File", 43, enabled=is_comparing,
        ),
        Command(
            "compare.cause", "Go to the cause", marking.select_cause, "Compare", 10,
            enabled=lambda: bool(comparer.verdict and comparer.verdict.cause),
        ),
        Command(
            "compare.first", "Go to the first difference", marking.select_first, "Compare", 10,
            "Ctrl+Shift+F7", enabled=is_comparing,
        ),
        Command(
            "compare.break", "Stop a run where it diverges",
            lambda: comparer.set_breaking(not comparer.breaks_on_divergence), "Compare", 11,
            enabled=is_comparing, checked=lambda: comparer.breaks_on_divergence,
        ),
        Command(
            "compare.both", "Show both sides in the Tensor panel",
            lambda: comparer.set_shows_both(not comparer.shows_both), "Compare", 12,
            enabled=is_comparing, checked=lambda: comparer.shows_both,
        ),
        Command(
            "compare.worst", "Go to the worst run", go_to_worst, "Compare", 10,
            enabled=lambda: comparer.survey is not None,
        ),
        Command(
            "compare.pictures", "The reference's pictures…", partial(ask_for_pictures, window),
            "Compare", 13, enabled=lambda: is_comparing() and bool(runner.sources),
        ),
        Command(
            "compare.again", "Compare again", comparer.again, "Compare", 20, "Ctrl+F7",
            enabled=is_comparing,
        ),
        Command(
            "compare.stop", "Stop comparing", comparer.stop, "Compare", 21, enabled=is_comparing
        ),
    )  # fmt: skip
