"""Chooses the reader for a file by its contents. Each is imported when a file first needs it."""

from __future__ import annotations

from pathlib import Path

from opscope.engine import limits
from opscope.engine.errors import FileError, LimitError
from opscope.engine.formats.signatures import foreign_kind, head_of, sibling
from opscope.engine.graph.model import Model

_BEFORE_XML = b"\xef\xbb\xbf\xfe\xff\0 \t\r\n"  # byte-order marks, wide characters and blanks


def model_file(path: Path) -> Path:
    """The .xml that describes a .bin, and otherwise the file itself."""
    if path.suffix.lower() == ".bin" and (described := sibling(path, ".xml")).exists():
        return described
    return path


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
        return _read_contents(path)
    except (FileError, LimitError) as error:
        if kind := foreign_kind(path):
            raise FileError(path, f"it is {kind}") from error
        if path.suffix.lower() == ".bin":
            cause = f"a .bin file holds only weights, and '{path.stem}.xml' is not beside it"
            raise FileError(path, cause) from error
        raise


def _read_contents(path: Path) -> Model:
    head, suffix = head_of(path), path.suffix.lower()
    if head.startswith(b"\xd7\x41") or suffix == ".tza":
        from opscope.engine.formats.oidn.tza import read_tza

        return read_tza(path)
    if head.lstrip(_BEFORE_XML).startswith(b"<") or suffix == ".xml":
        from opscope.engine.formats.ir.read import read_ir

        return read_ir(path)
    from opscope.engine.formats.onnx.read import read_onnx

    return read_onnx(path)
