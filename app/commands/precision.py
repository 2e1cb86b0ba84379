"""Edit/Precision: measuring a narrower type, keeping nodes in float, converting and reporting."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QMenu

from opscope.app.document import Message
from opscope.app.editing.saving import Saver, choose_file, proposed_path
from opscope.app.narrowing.marking import Marking
from opscope.app.narrowing.narrower import TYPES, Narrower
from opscope.app.narrowing.report import write_report
from opscope.app.shell.command import Command
from opscope.app.shell.window import Window

_MENU = "Edit/Precision"


def install(window: Window) -> None:
    narrower, document = window.shared(Narrower), window.document
    window.shared(Marking)

    def is_kept() -> bool:
        return bool(labels := narrower.selected()) and labels <= narrower.kept

    def has_study() -> bool:
        return narrower.listing is not None

    def start(to: str) -> None:
        document.message.emit(None)
        narrower.start(to)

    def choose_report() -> None:
        proposal = proposed_path(document.snapshot, ".precision.html")
        choose_file(window, "Save the report", proposal, "Pages", partial(_export, window))

    window.commands.add(
        *(
            Command(
                f"precision.{to}", f"Measure {to}", partial(start, to), _MENU, 66 + order,
                enabled=lambda: document.snapshot is not None,
            )
            for order, to in enumerate(TYPES)
        ),
        Command(
            "precision.keep", "Keep in float", lambda: narrower.toggle(narrower.selected()), _MENU,
            70, "K", enabled=lambda: bool(narrower.selected()), checked=is_kept,
        ),
        Command(
            "precision.convert", "Convert as chosen", narrower.convert, _MENU, 71,
            enabled=lambda: narrower.can_convert,
        ),
        Command(
            "precision.report", "Save a precision report…", choose_report, _MENU, 80,
            enabled=has_study,
        ),
        Command(
            "precision.stop", "Stop measuring precision", narrower.stop, _MENU, 81,
            enabled=has_study,
        ),
    )  # fmt: skip

    def extend(menu: QMenu) -> None:
        if narrower.selected():
            menu.addSeparator()
            menu.addAction(window.commands.actions["precision.keep"])

    def offer_saving() -> None:
        assert narrower.listing is not None
        to = narrower.listing.outcome.to
        save = "Save as…", partial(window.shared(Saver).save_as, tag=f"_{to}")
        document.message.emit(Message("info", f"The model is converted to {to}.", (save,)))

    window.canvas.menu_requested.connect(extend)
    narrower.converted.connect(offer_saving)


def _export(window: Window, path: Path) -> None:
    narrower, document = window.shared(Narrower), window.document
    if (listing := narrower.listing) is None or (snapshot := document.snapshot) is None:
        return
    name, origins = snapshot.path.name if snapshot.path else "A new model", narrower.origins

    def write(_: object) -> None:
        from opscope.engine.analysis.infer import Analysis

        analysis = Analysis(listing.outcome.study.model).settled()[0]
        write_report(path, name, analysis, listing.outcome, origins)

    def done(_: None) -> None:
        document.message.emit(Message("info", f"Wrote {path}."))

    document.run_worker.submit(write, done, title="Exporting")
