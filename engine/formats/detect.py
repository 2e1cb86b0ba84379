"""Chooses the reader for a file by its contents. Each is imported when a file first needs it."""

from __future__ import annotations

from pathlib import Path

from opscope.engine import limits
from opscope.engine.errors import FileError, LimitError
from opscope.engine.formats.registry import FORMATS, format_of_file
from opscope.engine.formats.signatures import foreign_kind, head_of, sibling
from opscope.engine.graph.model import Model


def model_file(path: Path) -> Path:
    """The file that describes a file of weights, and otherwise the file itself."""
    return next((file for file in _describing_files(path) if file.exists()), path)


def _describing_files(weights: Path) -> list[Path]:
    suffix = weights.suffix.lower()
    return [sibling(weights, f.suffix) for f in FORMATS if suffix and suffix == f.weights_suffix]


def read_model(path: Path) -> Model:
    try:
        return _read_file(model_file(path))
    except OSError as error:
        raise FileError(path, (error.strerror or str(error)).lower()) from error
    except LimitError as error:
        raise FileError(path, str(error)) from error


def _read_file(path: Path) -> Model:
    size = path.stat().st_size
    if (path / "saved_model.pb").exists():
        path /= "saved_model.pb"
    elif not path.is_file():
        raise FileError(path, "it is a folder or a device, not a model file")
    elif not size:
        raise FileError(path, "the file is empty")
    try:
        limits.FILE_BYTES.check(size)
        return format_of_file(path, head_of(path)).read(path)
    except (FileError, LimitError) as error:
        if kind := foreign_kind(path):
            raise FileError(path, f"it is {kind}") from error
        if missing := _describing_files(path):
            suffix, name = path.suffix.lower(), missing[0].name
            cause = f"a {suffix} file holds only weights, and '{name}' is not beside it"
            raise FileError(path, cause) from error
        raise
