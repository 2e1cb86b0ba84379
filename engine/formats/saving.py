"""Saves a model in its own format, or exports it as standard ONNX."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import FileError
from opscope.engine.formats.files.atomic import Files, write_atomically
from opscope.engine.graph.model import Model

_FORMATS = {
    "onnx": ("ONNX", ".onnx"),
    "openvino": ("OpenVINO IR", ".xml"),
    "legacy": ("legacy IR", ".xml"),
    "oidn": ("Open Image Denoise", ".tza"),
}
_SUFFIXES = {suffix for _, suffix in _FORMATS.values()}


def is_export(model: Model, path: Path) -> bool:
    """Whether saving to this path means converting to ONNX."""
    return model.dialect != "onnx" and path.suffix.lower() == ".onnx"


def own_suffix(model: Model) -> str:
    return _FORMATS[model.dialect][1]


def save_model(analysis: Analysis, path: Path, standard: bool = False) -> list[Path]:
    """Returns the files written. With `standard`, they hold ONNX of standard operators only."""
    standard = standard or is_export(analysis.model, path)
    title, suffix = _FORMATS["onnx" if standard else analysis.model.dialect]
    if path.suffix.lower() in _SUFFIXES - {suffix}:
        raise FileError(path, f"this would be an {title} model, whose name ends in {suffix}")
    with _reporting(path):
        target = _writable(path)
        steps, spares = _steps(_standard(analysis) if standard else analysis, target)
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
    if analysis.model.dialect == "onnx":
        return invalidate(analysis, lower_primitives(analysis))[0]
    from opscope.engine.formats.to_onnx.conversion import convert

    return Analysis(convert(analysis))


def _steps(analysis: Analysis, path: Path) -> tuple[list[Files], list[Path]]:
    # Each writer is imported when it is first needed.
    match analysis.model.dialect:
        case "onnx":
            from opscope.engine.formats.onnx.stored_shapes import with_fresh_shapes
            from opscope.engine.formats.onnx.write import write_onnx

            return write_onnx(with_fresh_shapes(analysis), path)
        case "oidn":
            from opscope.engine.formats.oidn.tza import write_tza

            return [write_tza(analysis.model, path)], []
        case _:
            from opscope.engine.formats.ir.write import write_ir

            return [write_ir(analysis, path)], []
