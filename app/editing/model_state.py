"""Brings breakpoints, inputs, pinned tensors and the view back with their model."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, QTimer

from opscope.app.document import Document, Message
from opscope.app.editing.records import RecordFolder
from opscope.app.jobs import Job
from opscope.app.settings import state_folder
from opscope.engine.errors import OpscopeError

_EVERY_MS = 3000
_MOST_MODELS = 200


class ModelState(QObject):
    """Stores what features have put in `Document.remembered`."""

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._document = document
        self._folder: RecordFolder | None = None
        self._is_restored = False
        self._stored: tuple[str, Any] = ("", None)
        self._job: Job | None = None
        self._timer = QTimer(self, interval=_EVERY_MS)
        self._timer.timeout.connect(self.store)
        self._timer.start()
        document.leaving.connect(self.store)
        document.opened.connect(self._opened)

    def store(self) -> None:
        if write := self._writer():
            self._job = self._document.model_worker.submit(lambda _: write(), failed=self._warn)

    def finish(self) -> None:
        """The workers are about to stop, so this one write is done here."""
        self._timer.stop()
        if self._job in self._document.model_worker.jobs:
            self._job.cancel()
            self._stored = "", None
        if write := self._writer():
            try:
                write()
            except OSError as error:
                self._warn(error)
        self._is_restored = False

    def _writer(self) -> Callable[[], None] | None:
        snapshot = self._document.snapshot
        if not self._is_restored or snapshot is None or snapshot.path is None:
            return None
        state = {key: part.save() for key, part in self._document.remembered.items()}
        record = {"model": os.path.abspath(snapshot.path), "state": state}
        # Arrays count as changed when they are other objects; `_stored` keeps their ids in use.
        outline = json.dumps(record, default=id)
        if outline == self._stored[0]:
            return None
        self._stored, folder = (outline, record), self._folder_of(snapshot.path)
        return lambda: folder.write(record)

    def _folder_of(self, model: Path) -> RecordFolder:

        digest = hashlib.sha256(os.fsencode(os.path.abspath(model))).hexdigest()[:32]
        path = state_folder() / "models" / digest
        if self._folder is None or self._folder.path != path:
            self._folder = RecordFolder(path, "opscope-state")
        return self._folder

    def _opened(self) -> None:
        document, session = self._document, self._document.session
        self._is_restored = session is not None and session.path is None
        if session is None or session.path is None:
            return
        folder = self._folder_of(session.path)

        def restore(record: dict[str, Any] | None) -> None:
            if document.session is session:
                self._restore((record or {}).get("state"))

        def failed(error: Exception) -> None:
            self._warn(error)
            restore(None)

        def read(_: Job) -> dict[str, Any] | None:
            _forget_the_oldest(folder.path)
            return folder.read()

        # The document has yet to queue the inference of the layouts, which must come first.
        QTimer.singleShot(0, self, lambda: document.model_worker.submit(read, restore, failed))

    def _restore(self, state: Any) -> None:
        self._is_restored = True
        for key, part in self._document.remembered.items():
            if isinstance(state, dict) and state.get(key) is not None:
                try:
                    part.restore(state[key])
                except (OpscopeError, LookupError, TypeError, ValueError, AttributeError) as error:
                    self._warn(OpscopeError(f"the stored '{key}' does not fit ({error})"))

    def _warn(self, error: Exception) -> None:
        text = f"Breakpoints, inputs and the view may not come back with this model: {error}"
        self._document.message.emit(Message("warning", text))


def _forget_the_oldest(current: Path) -> None:
    others = [folder for folder in current.parent.glob("*") if folder != current]
    for folder in sorted(others, key=os.path.getmtime)[:-_MOST_MODELS]:
        shutil.rmtree(folder, ignore_errors=True)
