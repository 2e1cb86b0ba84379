"""Keeps a session's unsaved edits on disk, as the calls that repeat them, and replays them."""

from __future__ import annotations

import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from opscope.app.editing.records import RecordFolder
from opscope.engine.editing.base import Call
from opscope.engine.errors import FileError, OpscopeError
from opscope.engine.formats.detect import read_model
from opscope.engine.formats.onnx.read import empty_model
from opscope.engine.formats.saving import own_suffix, save_model
from opscope.engine.graph.model import Model
from opscope.engine.reloading import labels_of, relabelled, repeat
from opscope.engine.session import Session
from opscope.engine.workspace import Workspace

KIND = "opscope-recovery"


class Journal:
    """The calls start from the model's file or, once undo has gone back past that, from a copy."""

    def __init__(self, folder: Path) -> None:
        self._records = RecordFolder(folder, KIND)
        self._copy: tuple[Model, Path] | None = None
        self._stamp: tuple[Model | None, list[int] | None] = None, None

    def write(self, session: Session) -> None:
        history = session.history
        models = [revision.model for revision in history.revisions[: history.position + 1]]
        retired = None
        if session.saved is not None and session.saved in models:
            base, copy = session.saved, None
        else:
            if self._copy is None or self._copy[0] not in models:
                retired, self._copy = self._copy, (session.model, self._write_copy(session))
            base, copy = self._copy
        if self._stamp[0] is not base:
            self._stamp = base, _stamp(session.path)
        edits = session.snapshot.edits[models.index(base) : history.position]
        self._records.write(
            {
                "model": session.path and str(session.path.absolute()),
                "stamp": self._stamp[1],
                "copy": copy and copy.relative_to(self._records.path).as_posix(),
                "time": time.time(),
                "labels": labels_of(base),
                "calls": [edit.call()._asdict() for edit in edits],
            }
        )
        if retired:
            shutil.rmtree(retired[1].parent, ignore_errors=True)

    def _write_copy(self, session: Session) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="copy-", dir=self._records.path))
        save_model(session.snapshot.analysis, path := folder / f"model{own_suffix(session.model)}")
        return path


def replay(folder: Path) -> tuple[Session, str]:
    """The session as it was, and a warning if it may not be quite that."""
    record = RecordFolder(folder, KIND).read() or {}
    try:
        session, warning = _starting_point(folder, record)
        workspace = Workspace(session)
        for done, call in enumerate(calls := record["calls"]):
            if call["method"].startswith(("_", "save", "export")):
                raise ValueError(f"'{call['method']}' is no edit")
            try:
                repeat(workspace, Call(call["method"], call["arguments"], call["node"]))
            except OpscopeError as error:
                return session, f"{warning} Only {done} of {len(calls)} edits still apply: {error}."
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise FileError(folder, f"the record of the edits is damaged ({error})") from error
    return session, warning


def _starting_point(folder: Path, record: dict[str, Any]) -> tuple[Session, str]:
    path = Path(record["model"]) if record["model"] else None
    source = folder / record["copy"] if record["copy"] else path
    model = relabelled(read_model(source) if source else empty_model(), record["labels"])
    session = Session(model, path, is_saved=not record["copy"])
    is_changed = path is not None and _stamp(path) != record["stamp"]
    return session, "Another program has changed the file since." if is_changed else ""


def _stamp(path: Path | None) -> list[int] | None:
    status = path.stat() if path and path.exists() else None
    return [status.st_size, status.st_mtime_ns] if status else None
