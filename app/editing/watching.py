"""Notices that another program has changed the model's files, and offers to reload them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import QFileSystemWatcher, QObject, QTimer

from opscope.app.document import Message
from opscope.app.jobs import Job
from opscope.app.shell.window import Window
from opscope.engine.errors import FileError

if TYPE_CHECKING:
    from opscope.engine.reloading import Reloaded

OVERWRITE = "Overwrite"
_QUIET_MS = 400  # a program that is writing the file has time to finish


class Watcher(QObject):
    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._window, self._document = window, window.document
        self._offers_overwriting = False
        self._watcher = QFileSystemWatcher(self)
        self._quiet = QTimer(self, singleShot=True, interval=_QUIET_MS)
        self._watcher.fileChanged.connect(lambda: self._quiet.start())
        self._watcher.directoryChanged.connect(lambda: self._quiet.start())
        self._quiet.timeout.connect(self._check)
        self._document.opened.connect(self.watch)
        self._document.message.connect(self._note_message)
        window.closing.connect(self._quiet.stop)

    def watch(self) -> None:
        """A file that has been replaced drops out of the watcher, so this is done again."""
        if watched := self._watcher.files() + self._watcher.directories():
            self._watcher.removePaths(watched)
        session = self._document.session
        files = session.on_disk.files(session.path) if session and session.path else []
        # An exporter may delete a file long before it writes the new one.
        nearest = (next((p for p in (f, *f.parents) if p.exists()), f) for f in files)
        if paths := list(dict.fromkeys(map(str, nearest))):
            self._watcher.addPaths(paths)

    def reload(self, force: bool = False) -> None:
        """With the unsaved edits. Without `force`, it asks before it loses any."""
        document = self._document
        if (session := document.session) is None or session.path is None:
            return

        def work(_: Job) -> tuple[object, Reloaded]:
            from opscope.engine.reloading import reloaded
            from opscope.engine.workspace import Workspace

            return session.model, reloaded(session, Workspace)

        def done(outcome: tuple[object, Reloaded]) -> None:
            # Edits that were made meanwhile come first.
            document.model_worker.submit(lambda _: None, lambda _: adopt(*outcome))

        def adopt(model: object, fresh: Reloaded) -> None:
            if session is not document.session:
                return
            if model is not session.model:
                self.reload()
            elif fresh.lost and not force:
                anyway = ("Reload without them", lambda: self.reload(force=True))
                document.message.emit(
                    Message("warning", f"Not reloaded, as {fresh.loss}.", (anyway,))
                )
            else:
                document.adopt(fresh.session)
                if kept := fresh.session.history.position:
                    text = f"Reloaded, with {kept} unsaved edit{'s' * (kept > 1)} made again."
                    document.message.emit(Message("info", text))

        def failed(error: Exception) -> None:
            if isinstance(error, FileError):  # the other program may not have finished
                document.message.emit(Message("error", str(error), (("Reload", self.reload),)))
            else:
                document.report(error)

        title = f"Reloading {session.path.name}"
        document.model_worker.submit(work, done, failed, title, key="open")

    def _note_message(self, message: Message | None) -> None:
        self._offers_overwriting = bool(message and OVERWRITE in dict(message.buttons))
        # Whatever meets the changed weights reports it in its own way, and would hide the offer.
        if message and not message.buttons and "another program has changed" in message.text:
            self._quiet.start()

    def _check(self) -> None:
        session = self._document.session
        if session is None or session.path is None:
            return

        def check(_: Job) -> None:
            from opscope.engine.formats.files.on_disk import check_weights

            if session.path:
                session.on_disk.check(session.path)
            check_weights(session.model)

        def changed(error: Exception) -> None:
            is_asking = self._offers_overwriting and self._window.banner.isVisible()
            if self._document.session is session and not is_asking:
                kept = " Reloading keeps your unsaved edits." * session.snapshot.modified
                offer = Message("warning", f"{error}.{kept}", (("Reload", self.reload),))
                self._document.message.emit(offer)

        self.watch()
        self._document.model_worker.submit(check, failed=changed)
