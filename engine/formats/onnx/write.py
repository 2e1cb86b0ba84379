"""Writes ONNX files by patching their source."""

from __future__ import annotations

from pathlib import Path

import onnx

from opscope.engine import limits
from opscope.engine.formats.onnx.external import WeightsPlan
from opscope.engine.formats.onnx.patch import Patcher
from opscope.engine.formats.onnx.read import OnnxSource
from opscope.engine.formats.onnx.wire import restore_weights
from opscope.engine.formats.record import Writing
from opscope.engine.graph.model import Model


def write_onnx(model: Model, path: Path) -> Writing:
    source: OnnxSource = model.source
    parts = ("graph", "functions", "opsets", "properties")
    if all(getattr(model, part) is getattr(source.model, part) for part in parts):
        proto, weights = onnx.ModelProto(), source.tensors.weights
        proto.CopyFrom(source.proto)
    else:
        patcher = Patcher(model)
        proto, weights = patcher.patched(), patcher.values.weights
    plan = WeightsPlan(path, source.tensors.files, weights)
    if source.tensors.files:
        plan.keep_external(proto, source.proto)

    def chunks() -> list[memoryview]:
        serialised = proto.SerializeToString()
        # A file may be encoded in ways that protobuf reads but does not write.
        if source.data is not None and serialised == source.proto.SerializeToString():
            return [source.data]
        return restore_weights(serialised, weights)

    final = chunks()
    if sum(map(len, final)) > limits.FILE_BYTES.most:
        plan.move_out(proto)
        final = chunks()
    return Writing(final, plan.added, list(plan.kept))
