"""Makes one file of an ONNX model whose weights lie in others."""

from __future__ import annotations

import tempfile
from pathlib import Path

import onnx

from opscope.engine import limits
from opscope.engine.analysis.infer import Analysis
from opscope.engine.formats.onnx.read import model_from_proto
from opscope.engine.formats.saving import save_model
from opscope.engine.graph.model import Model


def with_weights_inside(analysis: Analysis) -> Model | None:
    """None if they are inside already, cannot be read, or would not fit."""
    files = analysis.model.source.weights_files
    if not files or any(file.problem for file in files):
        return None
    with tempfile.TemporaryDirectory(prefix="opscope-", ignore_cleanup_errors=True) as folder:
        saved = save_model(analysis, Path(folder, "model.onnx"))
        size = sum(file.stat().st_size for file in (saved.path, *saved.weights))
        if not saved.weights or size > limits.FILE_BYTES.most:
            return None
        return model_from_proto(onnx.load(saved.path))
