"""ONNX: one protobuf file, with or without files of weights beside it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from opscope.engine.formats.record import Format, Writing

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis
    from opscope.engine.graph.model import Model


def _read(path: Path) -> Model:
    from opscope.engine.formats.onnx.read import read_onnx

    return read_onnx(path)


def _write(analysis: Analysis, path: Path) -> Writing:
    from opscope.engine.formats.onnx.stored_shapes import with_fresh_shapes
    from opscope.engine.formats.onnx.write import write_onnx

    return write_onnx(with_fresh_shapes(analysis), path)


FORMAT = Format(
    name="ONNX",
    dialects={"onnx": "ONNX"},
    suffixes=(".onnx",),
    read=_read,
    write=_write,
    weights_files=lambda model: model.source.weights_files,
    runtimes={"onnxruntime": "onnx", "openvino": "onnx"},
)
