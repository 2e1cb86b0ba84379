"""Save, Save As and Export, the question about unsaved work, and changes by other programs."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QFileSystemWatcher, QObject, Qt, QTimer
from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget

from opscope import resources
from opscope.app.document import Message
from opscope.app.shell.window import Window
from opscope.engine.errors import FileError, InternalError, OpscopeError

if TYPE_CHECKING:
    from opscope.engine.session import Session, Snapshot

_Button = QMessageBox.StandardButton
_Then = Callable[[], object] | None
_QUIET_MS = 400  # a program that is writing the file has time to finish
_OVERWRITE = "Overwrite"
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
        self._offers_overwriting = False
        self._watcher = QFileSystemWatcher(self)
        self._quiet = QTimer(self, singleShot=True, interval=_QUIET_MS)
        self._watcher.fileChanged.connect(lambda: self._quiet.start())
        self._quiet.timeout.connect(self._check_disk)
        self._document.opened.connect(self._watch)
        self._document.message.connect(self._note_message)
        window.closing.connect(self._quiet.stop)
        window.confirm_leaving = self.confirm_leaving

    def save(self, then: _Then = None) -> None:
        path = self._document.snapshot.path if self._document.snapshot else None
        if path is None or _is_sample(path):
            self.save_as(then)
        else:
            self._write(path, then=then)

    def save_as(self, then: _Then = None) -> None:
        from opscope.engine.formats.saving import own_suffix

        if snapshot := self._document.snapshot:
            proposal = proposed_path(snapshot, own_suffix(snapshot.model))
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
        refusals: list[OpscopeError] = []

        def write(session: Session) -> None:
            try:
                session.save(path, standard, overwrite)
            except OpscopeError as error:
                refusals.append(error)

        def done() -> None:
            if refusals:
                self._refused(refusals[0], path, standard, then)
                return
            self._written(path)
            # Saving an IR model as .onnx is an export, which leaves its edits unsaved.
            if then and self._document.snapshot and not self._document.snapshot.modified:
                then()

        self._document.change(write, done, f"Saving {path.name}")

    def _written(self, path: Path) -> None:
        self._watch()
        self._window.statusBar().showMessage(f"Saved {path}", STATUS_MS)
        problems = self._document.snapshot.problems if self._document.snapshot else []
        errors = [problem for problem in problems if problem.severity == "error"]
        notice = None
        if errors:
            text = f"{path.name} is saved, but a runtime will refuse it: {errors[0].message}"
            show = ("Show problems", lambda: self._window.show_panel("Problems"))
            notice = Message("warning", text, (show,))
        self._document.message.emit(notice)

    def _refused(self, error: OpscopeError, path: Path, standard: bool, then: _Then) -> None:
        from opscope.engine.formats.files.on_disk import ChangedOnDiskError

        buttons: list[tuple[str, Callable[[], object]]] = []
        if isinstance(error, ChangedOnDiskError):
            buttons.append((_OVERWRITE, lambda: self._write(path, standard, True, then)))
        if isinstance(error, FileError):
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

        self._document.change(write, lambda: self._written(path), f"Saving {path.name}")

    def _note_message(self, message: Message | None) -> None:
        self._offers_overwriting = bool(message and _OVERWRITE in dict(message.buttons))

    def _watch(self) -> None:
        """A file that has been replaced drops out of the watcher, so this is done again."""
        if watched := self._watcher.files():
            self._watcher.removePaths(watched)
        session = self._document.session
        files = session.on_disk.files(session.path) if session and session.path else []
        if existing := [str(file) for file in files if file.exists()]:
            self._watcher.addPaths(existing)

    def _check_disk(self) -> None:
        session = self._document.session
        if session is None or (path := session.path) is None:
            return

        def changed(error: Exception) -> None:
            is_asking = self._offers_overwriting and self._window.banner.isVisible()
            if self._document.session is session and not is_asking:
                reload = ("Reload", lambda: self._window.open_file(path))
                self._document.message.emit(Message("warning", f"{error}.", (reload,)))

        self._watch()
        self._document.model_worker.submit(lambda _: session.on_disk.check(path), failed=changed)
