"""TensorFlow Lite: one flatbuffer, which weights and a zip of labels may follow."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from opscope.engine.formats.record import Format, Normalisation, Writing

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis
    from opscope.engine.graph.model import Model


def _read(path: Path) -> Model:
    from opscope.engine.formats.tflite.read import read_tflite

    return read_tflite(path)


def _write(analysis: Analysis, path: Path) -> Writing:
    from opscope.engine.formats.tflite.write import write_tflite

    return write_tflite(analysis, path)


def _normalisation(path: Path) -> Normalisation | None:
    from opscope.engine.formats.tflite.normalisation import read_normalisation

    return read_normalisation(path)


FORMAT = Format(
    name="TensorFlow Lite",
    dialects={"tflite": "TensorFlow Lite"},
    suffixes=(".tflite",),
    read=_read,
    write=_write,
    runtimes={"litert": "tflite"},
    normalisation=_normalisation,
    channels_last=True,
    signature=lambda head: head[4:8] == b"TFL3",
)
