"""Notices that another program has changed a model's files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import FileError
from opscope.engine.formats.files.weights_file import Stamp, WeightsFile, stamp_of
from opscope.engine.formats.registry import format_of
from opscope.engine.formats.saving import Saved, save_model
from opscope.engine.graph.model import Model


class ChangedOnDiskError(FileError):
    """Saving would overwrite another program's changes."""


def check_weights(model: Model) -> None:
    """Raises `FileError` if another program has taken away weights that the model still needs."""
    for file in _weights_files(model):
        file.check()


def _weights_files(model: Model) -> Iterable[WeightsFile]:
    return format_of(model).weights_files(model) if model.source else ()


class OnDisk:
    """The files that a session has read or written, as they were then."""

    def __init__(self, model: Model, path: Path | None) -> None:
        self._models: dict[Path, dict[Path, Stamp | None]] = {}
        self._read = [file.path for file in _weights_files(model)]
        self._opened: tuple[Model, Path | None] | None = model, path
        # The last save's file, the files of weights that were made for it, and their neighbours.
        self._last: tuple[Path, set[Path], dict[Path, Stamp | None]] | None = None
        if path:
            weights = {
                file.path: file.stamp or stamp_of(file.path) for file in _weights_files(model)
            }
            self._models[path.absolute()] = {path.absolute(): stamp_of(path), **weights}

    def save(self, analysis: Analysis, path: Path, standard: bool, overwrite: bool) -> None:
        if not overwrite:
            try:
                self.check(path)
            except ChangedOnDiskError:
                check_weights(analysis.model)  # then overwriting would not help
                raise
        if not standard and self._opened == (analysis.model, path) and self._is_cached(path):
            return
        self._opened = None
        saved = save_model(analysis, path, standard)
        stamps = {file.absolute(): stamp_of(file) for file in (path, *saved.weights)}
        for name in {path.absolute(), *self._names_of(path)}:
            self._models[name] = stamps
        self._remove_outdated(saved)

    def files(self, path: Path) -> list[Path]:
        """The model's own file and those of its weights, as saved and as they are still read."""
        return list(dict.fromkeys([*self._stamps(path), *self._read]))

    def check(self, path: Path) -> None:
        for file, stamp in self._stamps(path).items():
            if stamp_of(file) not in (stamp, None):
                raise ChangedOnDiskError(
                    file, "another program has changed it since it was opened or saved"
                )

    def _names_of(self, path: Path) -> list[Path]:
        real = os.path.realpath(path)
        return [name for name in self._models if os.path.realpath(name) == real]

    def _stamps(self, path: Path) -> dict[Path, Stamp | None]:
        return {file: s for name in self._names_of(path) for file, s in self._models[name].items()}

    def _is_cached(self, path: Path) -> bool:
        """Whether it is an untouched link into a cache, whose weights a save would have to copy."""
        is_link = Path(os.path.realpath(path)).suffix != path.suffix
        return is_link and all(stamp_of(file) == s for file, s in self._stamps(path).items())

    def _remove_outdated(self, saved: Saved) -> None:
        """Delete the weights that this session's earlier saves added, and this one has outdated.

        They are this model's alone only if nothing else in the folder has come or changed since:
        any such file could be a copy of the model, or a link to them.
        """
        last, self._last = self._last, None
        with suppress(OSError):  # a spare file does no harm
            earlier = last[1] if last and last[0] == saved.path else set()
            now = {file: stamp_of(file) for file in saved.path.parent.iterdir()}
            now.pop(saved.path, None)
            added = {file for file in saved.added if file in now}
            if not last or last[2] != {file: now[file] for file in now.keys() - added}:
                earlier = set()
            for file in earlier.difference(saved.weights):
                file.unlink()
                del now[file]
            self._last = saved.path, earlier.intersection(saved.weights) | added, now
