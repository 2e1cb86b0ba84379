"""Saves a model in its own format, or exports it as standard ONNX."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import FileError
from opscope.engine.formats.files.atomic import Files, write_atomically
from opscope.engine.formats.registry import EXPORT_FORMAT, format_of, has_model_suffix
from opscope.engine.graph.model import Model


def is_export(model: Model, path: Path) -> bool:
    """Whether saving to this path means converting to ONNX."""
    return format_of(model) is not EXPORT_FORMAT and path.suffix.lower() in EXPORT_FORMAT.suffixes


def own_suffix(model: Model) -> str:
    return format_of(model).suffix


def export_suffix(model: Model) -> str:
    """One that keeps an export from taking the name of the model's own file."""
    return ".standard" * (format_of(model) is EXPORT_FORMAT) + EXPORT_FORMAT.suffix


def save_model(analysis: Analysis, path: Path, standard: bool = False) -> list[Path]:
    """Returns the files written. With `standard`, they hold ONNX of standard operators only."""
    standard = is_export(analysis.model, path) or standard
    written = EXPORT_FORMAT if standard else format_of(analysis.model)
    title = written.name if standard else written.dialects[analysis.model.dialect]
    if written.write is None:
        raise FileError(path, f"{title} models cannot be written; export this one as ONNX")
    if has_model_suffix(path) and path.suffix.lower() not in written.suffixes:
        kind = f"{'an' if title[0] in 'AEIOU' else 'a'} {title} model"
        raise FileError(path, f"this would be {kind}, whose name ends in {written.suffix}")
    with _reporting(path):
        target = _writable(path)
        steps, spares = written.write(_standard(analysis) if standard else analysis, target)
        write_atomically(steps, spares)
    return [file for step in steps for file in step if file not in spares]


def save_files(path: Path, files: Files) -> None:
    """Write a file that is no model, and any that go with it."""
    with _reporting(path):
        _writable(path)
        write_atomically([{file: chunks} for file, chunks in files.items()])


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise FileError(path, f"it could not be saved: {cause}") from error


def _writable(path: Path) -> Path:
    """A link to a model is followed. One into a cache, whose files go by their hash, is not."""
    real = Path(os.path.realpath(path))
    target = real if real.suffix == path.suffix else path.parent.resolve() / path.name
    if not target.parent.is_dir():
        raise FileError(path, "its folder does not exist")
    if target.exists() and not target.is_file():
        raise FileError(path, "it is a folder or a device, not a file")
    if target.exists() and not target.is_symlink() and not os.access(target, os.W_OK):
        raise FileError(path, "it is read-only; save under another name")
    if not os.access(target.parent, os.W_OK):
        raise FileError(path, "its folder is read-only; save in another one")
    return target


def _standard(analysis: Analysis) -> Analysis:
    from opscope.engine.analysis.invalidate import invalidate
    from opscope.engine.formats.to_onnx.lowering import lower_primitives

    analysis, _ = analysis.settled()
    if format_of(analysis.model) is EXPORT_FORMAT:
        return invalidate(analysis, lower_primitives(analysis))[0]
    from opscope.engine.formats.to_onnx.conversion import convert

    return Analysis(convert(analysis))
