"""Notices that another program has changed a model's files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import FileError
from opscope.engine.formats.files.weights_file import Stamp, stamp_of
from opscope.engine.formats.registry import format_of
from opscope.engine.formats.saving import save_model
from opscope.engine.graph.model import Model


class ChangedOnDiskError(FileError):
    """Saving would overwrite another program's changes."""


def check_weights(model: Model) -> None:
    """Raises `FileError` if another program has taken away weights that the model still needs."""
    for file in format_of(model).weights_files(model) if model.source else ():
        if file.stamp and file.is_lost:
            raise FileError(file.path, "another program has changed it; open the model again")


class OnDisk:
    """The files that a session has read or written, as they were then."""

    def __init__(self, model: Model, path: Path | None) -> None:
        self._files: dict[str, dict[Path, Stamp | None]] = {}
        if path:
            own = format_of(model)
            beside = [path.with_suffix(own.weights_suffix)] if own.weights_suffix else []
            self.note(path, [*(file.path for file in own.weights_files(model)), *beside])

    def save(self, analysis: Analysis, path: Path, standard: bool, overwrite: bool) -> None:
        if not overwrite:
            self.check(path)
        self.note(path, save_model(analysis, path, standard))

    def note(self, path: Path, others: Iterable[Path]) -> None:
        """Take the model at `path`, and its other files, to be ours as they are now."""
        known = self._files.setdefault(os.path.realpath(path), {})
        known.update({file.absolute(): stamp_of(file) for file in (path, *known, *others)})

    def files(self, path: Path) -> list[Path]:
        """The model's own file, and those of its weights."""
        return list(self._files.get(os.path.realpath(path), ()))

    def check(self, path: Path) -> None:
        for file, stamp in self._files.get(os.path.realpath(path), {}).items():
            if stamp_of(file) not in (stamp, None):
                raise ChangedOnDiskError(
                    file, "another program has changed it since it was opened or saved"
                )
