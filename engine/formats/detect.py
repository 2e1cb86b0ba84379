"""Chooses the reader and the writer for a file. Each is imported when a file first needs it."""

from __future__ import annotations

from pathlib import Path

from opscope.engine.errors import FileError
from opscope.engine.graph.model import Model


def read_model(path: Path) -> Model:
    from opscope.engine.formats.onnx_read import read_onnx

    try:
        if path.stat().st_size == 0:
            raise FileError(path, "the file is empty")
        return read_onnx(path)
    except OSError as error:
        raise FileError(path, (error.strerror or str(error)).lower()) from error
