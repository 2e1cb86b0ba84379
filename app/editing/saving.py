"""Save, Save As and Export, and the question about unsaved work."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Qt, QTimer
from PySide6.QtWidgets import QFileDialog, QLineEdit, QMessageBox, QWidget

from opscope import resources
from opscope.app.document import Message
from opscope.app.editing.watching import OVERWRITE, Watcher
from opscope.app.shell.window import Window
from opscope.engine.errors import FileError, InternalError, OpscopeError

if TYPE_CHECKING:
    from opscope.engine.session import Session, Snapshot

_Button = QMessageBox.StandardButton
_Then = Callable[[], object] | None
STATUS_MS = 5000


def choose_file(
    parent: QWidget, title: str, proposal: Path, kind: str, chosen: Callable[[Path], object]
) -> None:
    """Ask where to write a file of the proposal's type."""
    dialog = QFileDialog(
        parent, title, str(proposal), f"{kind} (*{proposal.suffix});;All files (*)"
    )
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(proposal.suffix)
    dialog.fileSelected.connect(lambda name: chosen(Path(name)))
    dialog.open()


def proposed_path(snapshot: Snapshot | None, suffix: str) -> Path:
    model = snapshot.path if snapshot else None
    if model is None or _is_sample(model):
        return Path.home() / f"{model.stem if model else 'model'}{suffix}"
    return model.absolute().with_name(f"{model.stem}{suffix}")


def _is_sample(path: Path) -> bool:
    return path.resolve().is_relative_to(Path(resources.__file__).resolve().parent)


class Saver(QObject):
    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._window, self._document = window, window.document
        self._watcher = Watcher(window)
        self._under_way = 0  # saves
        self._leaving: _Then = None  # what waits for them, such as quitting
        self._told_of_primitives: set[Path] = set()
        window.confirm_leaving = self.confirm_leaving

    def save(self, then: _Then = None) -> None:
        if isinstance(field := self._window.focusWidget(), QLineEdit) and field.isModified():
            field.editingFinished.emit()  # what is being typed is saved, with no need for Enter
        path = self._document.snapshot.path if self._document.snapshot else None
        if path is None or _is_sample(path):
            self.save_as(then)
        else:
            self._write(path, then=then)

    def save_as(self, then: _Then = None, tag: str = "") -> None:
        """`tag` is added to the name that is proposed."""
        from opscope.engine.formats.saving import own_suffix

        if snapshot := self._document.snapshot:
            proposal = proposed_path(snapshot, tag + own_suffix(snapshot.model))
            choose_file(
                self._window, "Save as", proposal, "Models", lambda p: self._write(p, then=then)
            )

    def export(self) -> None:
        from opscope.engine.formats.saving import export_suffix

        if snapshot := self._document.snapshot:
            proposal = proposed_path(snapshot, export_suffix(snapshot.model))
            title = "Export as standard ONNX"
            choose_file(self._window, title, proposal, "ONNX", lambda p: self._write(p, True))

    def confirm_leaving(self, proceed: Callable[[], object]) -> None:
        if self._under_way:
            self._leaving = proceed
            self._document.message.emit(Message("info", "Waiting for the save to finish."))
            return
        snapshot = self._document.snapshot
        if snapshot is None or not snapshot.modified:
            proceed()
            return
        name = snapshot.path.name if snapshot.path else "the new model"
        box = QMessageBox(self._window)
        box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        box.setWindowTitle("Unsaved edits")
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setText(f"Save the edits to {name}?")
        box.setStandardButtons(_Button.Save | _Button.Discard | _Button.Cancel)
        box.setDefaultButton(_Button.Save)
        box.button(_Button.Discard).setText("&Discard")
        box.button(_Button.Save).clicked.connect(lambda: self.save(proceed))
        box.button(_Button.Discard).clicked.connect(lambda: QTimer.singleShot(0, self, proceed))
        box.open()

    def _write(
        self, path: Path, standard: bool = False, overwrite: bool = False, then: _Then = None
    ) -> None:
        self._submit(lambda session: session.save(path, standard, overwrite), path, standard, then)

    def _submit(
        self, write: Callable[[Session], None], path: Path, standard: bool, then: _Then = None
    ) -> None:
        outcomes: list[OpscopeError | None] = []

        def attempt(session: Session) -> None:
            try:
                write(session)
                outcomes.append(None)
            except OpscopeError as error:
                outcomes.append(error)

        def ended(_: object) -> None:
            self._under_way -= 1
            if outcomes != [None]:
                self._leaving = None  # the user must see why
                if outcomes and outcomes[0]:
                    self._refused(outcomes[0], path, standard, then)
                return
            self._written(path)
            if self._leaving and not self._under_way:
                proceed, self._leaving = self._leaving, None
                self.confirm_leaving(proceed)
            # Saving an IR model as .onnx is an export, which leaves its edits unsaved.
            elif then and self._document.snapshot and not self._document.snapshot.modified:
                self.confirm_leaving(then)

        self._under_way += 1
        self._document.change(attempt, title=f"Saving {path.name}")
        self._document.model_worker.submit(lambda _: None, ended)  # however the save ends

    def _written(self, path: Path) -> None:
        from opscope.engine.analysis.diagnostics import primitives_in

        self._watcher.watch()
        self._window.statusBar().showMessage(f"Saved {path}", STATUS_MS)
        problems = self._document.snapshot.problems if self._document.snapshot else []
        errors = [problem for problem in problems if problem.severity == "error"]
        notice, snapshot = None, self._document.snapshot
        labels = primitives_in(snapshot.model) if snapshot and snapshot.path == path else []
        if labels and not errors and path not in self._told_of_primitives:
            self._told_of_primitives.add(path)
            text = f"{path.name} is saved. Other runtimes need the export, since '{labels[0]}' is"
            export = ("Export as standard ONNX", self.export)
            notice = Message("info", f"{text} an engine primitive.", (export,))
        if errors:
            text = f"{path.name} is saved, but a runtime will refuse it: {errors[0].message}"
            show = ("Show problems", lambda: self._window.show_panel("Problems"))
            notice = Message("warning", text, (show,))
        self._document.message.emit(notice)

    def _refused(self, error: OpscopeError, path: Path, standard: bool, then: _Then) -> None:
        from opscope.engine.formats.files.on_disk import ChangedOnDiskError
        from opscope.engine.formats.files.weights_file import WeightsChangedError

        buttons: list[tuple[str, Callable[[], object]]] = []
        if isinstance(error, ChangedOnDiskError):
            buttons.append((OVERWRITE, lambda: self._write(path, standard, True, then)))
        if isinstance(error, ChangedOnDiskError | WeightsChangedError):
            buttons.append(("Reload", self._watcher.reload))
        if isinstance(error, FileError) and not isinstance(error, WeightsChangedError):
            buttons.append(("Save as…", self.export if standard else lambda: self.save_as(then)))
        if isinstance(error, InternalError):
            buttons.append(("Show the report", lambda: self._document.report(error)))
        if nodes := getattr(error, "nodes", ()):
            buttons.append(("Show the node", lambda: self._document.select_name(nodes[0])))
        if cut := tuple(getattr(error, "cut", ())):
            buttons.append(("Export the part before it", lambda: self._export_part(path, cut)))
        self._document.message.emit(Message("error", f"Not saved. {error}", tuple(buttons)))

    def _export_part(self, path: Path, outputs: tuple[str, ...]) -> None:
        def write(session: Session) -> None:
            # Imported late: it loads onnx, which would delay the start.
            from opscope.engine.editing.pruning import Extract
            from opscope.engine.session import Session

            part = Session(Extract(outputs=outputs).apply(session.model))
            part.save(path, standard=True)

        self._submit(write, path, standard=True)
