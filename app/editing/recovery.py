"""Keeps unsaved edits through a crash, and offers them at the next start."""

from __future__ import annotations

import json
import shutil
import time
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QLockFile, QObject, QTimer

from opscope.app.document import Message
from opscope.app.jobs import Job
from opscope.app.settings import state_folder
from opscope.app.shell.window import Window

if TYPE_CHECKING:
    from opscope.app.editing.journal import Journal
    from opscope.engine.session import Session, Snapshot


class _Claim:
    """A recovery folder is locked while its window lives, so an unlocked one is a crash's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = QLockFile(f"{folder}.lock")
        self._lock.setStaleLockTime(0)  # only its owner's death frees it

    def take(self) -> bool:
        return self._lock.tryLock(0)

    def release(self) -> None:
        self._lock.unlock()

    def discard(self) -> None:
        (self.folder / "record.json").unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.release()


class Recovery(QObject):
    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._window, self._document = window, window.document
        self._root = state_folder() / "recovery"
        self._own: tuple[_Claim, Journal] | None = None  # only the model worker touches it
        self._noted: tuple[object, ...] = ()
        self._has_warned = False
        self._orphans: list[_Claim] = []
        self._recovered: tuple[Session, _Claim, str] | None = None
        self._document.opened.connect(self._opened)
        self._document.changed.connect(self._changed)
        window.closing.connect(self._finish)
        QTimer.singleShot(0, self, self._find_orphans)

    def _changed(self) -> None:
        session, snapshot = self._document.session, self._document.snapshot
        noted = _revision(snapshot) if snapshot and snapshot.modified else ()
        if noted != self._noted:
            self._noted = noted
            worker = self._document.model_worker
            worker.submit(lambda _: self._keep(session), failed=self._warn, key="recovery")

    def _keep(self, session: Session | None) -> None:
        if session is None or not session.snapshot.modified:
            self._drop()
            return
        # Imported late: it loads onnx, which would delay the start.
        from opscope.app.editing.journal import Journal

        if self._own is None:
            claim = _Claim(self._root / uuid.uuid4().hex)
            self._root.mkdir(parents=True, exist_ok=True)
            claim.take()
            claim.folder.mkdir(mode=0o700)
            self._own = claim, Journal(claim.folder)
        claim, journal = self._own
        journal.write(session)
        if self._recovered and self._recovered[0] is session:  # the new record takes over
            (self._recovered[1].folder / "record.json").unlink(missing_ok=True)

    def _drop(self) -> None:
        own, self._own = self._own, None
        if own:
            own[0].discard()

    def _warn(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            text = f"Unsaved edits would not survive a crash, so save often: {error}"
            self._document.message.emit(Message("warning", text))

    def _finish(self) -> None:
        for job in self._document.model_worker.jobs:
            if job.key == "recovery":
                job.cancel()
        self._drop()
        self._let_go_of_recovered()
        for claim in self._orphans:
            claim.release()

    def _find_orphans(self) -> None:
        folders = sorted(self._root.glob("*/"), key=lambda folder: -folder.stat().st_mtime)
        for claim in filter(_Claim.take, map(_Claim, folders)):
            if (claim.folder / "record.json").exists():
                self._orphans.append(claim)
            else:
                claim.discard()
        self._offer()

    def _opened(self) -> None:
        if self._recovered and self._recovered[0] is self._document.session:
            text = f"The edits are back, and not yet saved. {self._recovered[2].strip()}"
            self._document.message.emit(Message("warning" if self._recovered[2] else "info", text))
        else:
            self._let_go_of_recovered()
            self._offer()

    def _let_go_of_recovered(self) -> None:
        """Its folder may hold the weights of the recovered model, so it outlasts the replay."""
        recovered, self._recovered = self._recovered, None
        if recovered:
            recovered[1].discard()

    def _offer(self) -> None:
        if not self._orphans:
            return
        claim = self._orphans[0]

        def recover() -> None:
            self._window.confirm_leaving(lambda: self._recover(claim))

        def discard() -> None:
            self._orphans.remove(claim)
            claim.discard()
            self._offer()

        text = f"Opscope ended with unsaved edits{_describe(claim.folder)}."
        buttons = (("Recover", recover), ("Discard", discard))
        self._document.message.emit(Message("warning", text, buttons))

    def _recover(self, claim: _Claim) -> None:
        def work(_: Job) -> tuple[Session, str]:
            from opscope.app.editing.journal import replay

            return replay(claim.folder)

        def done(outcome: tuple[Session, str]) -> None:
            self._orphans.remove(claim)
            self._let_go_of_recovered()
            self._recovered = outcome[0], claim, outcome[1]
            self._document.adopt(outcome[0])

        self._document.model_worker.submit(work, done, title="Recovering edits", key="open")


def _revision(snapshot: Snapshot) -> tuple[object, ...]:
    return snapshot.model, snapshot.path


def _describe(folder: Path) -> str:
    try:
        record = json.loads((folder / "record.json").read_bytes())
        name = Path(record["model"]).name if record["model"] else "a new model"
        return (
            f" to {name}, last made {time.strftime('%d %b %H:%M', time.localtime(record['time']))}"
        )
    except (OSError, ValueError, KeyError, TypeError):
        return ""  # recovering it says what is wrong
