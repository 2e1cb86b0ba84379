"""Every file format. Importing this imports no reader, writer or dialect."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from opscope.engine.errors import UnsupportedError
from opscope.engine.formats import ir, oidn, onnx, tflite
from opscope.engine.formats.record import Format

if TYPE_CHECKING:
    from opscope.engine.graph.model import Model

# Add a format at the end: where two would take a file, the later one gets it.
FORMATS = [
    onnx.FORMAT,
    ir.FORMAT,
    tflite.FORMAT,
    oidn.FORMAT,
]
EXPORT_FORMAT = onnx.FORMAT  # any model can be converted to it


def format_of(model: Model) -> Format:
    for candidate in FORMATS:
        if model.dialect in candidate.dialects:
            return candidate
    raise UnsupportedError(f"no file format holds a model of the dialect '{model.dialect}'")


def format_of_file(path: Path, head: bytes) -> Format:
    """ONNX has no signature, so it gets whatever no other format takes."""
    suffix = path.suffix.lower()
    takers = (f for f in reversed(FORMATS) if f.signature(head) or suffix in f.suffixes)
    return next(takers, onnx.FORMAT)


def model_suffixes() -> list[str]:
    return [suffix for each in FORMATS for suffix in each.suffixes]


def has_model_suffix(path: Path) -> bool:
    return path.suffix.lower() in model_suffixes()


def format_names() -> str:
    """Such as "ONNX, OpenVINO IR or .tza"."""
    *others, last = (each.name for each in FORMATS)
    return f"{', '.join(others)} or {last}"
