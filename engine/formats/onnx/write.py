"""Writes ONNX files by patching their source."""

from __future__ import annotations

import secrets
from pathlib import Path

import onnx

from opscope.engine import limits
from opscope.engine.formats.files.atomic import Files
from opscope.engine.formats.onnx.external import WeightsPlan, point_to
from opscope.engine.formats.onnx.patch import Patcher
from opscope.engine.formats.onnx.read import OnnxSource
from opscope.engine.formats.onnx.wire import restore_weights
from opscope.engine.graph.model import Model


def write_onnx(model: Model, path: Path) -> tuple[list[Files], list[Path]]:
    """Steps to take in order, after each of which the model is whole, and files to delete then."""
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
    last: list[Files] = [{file.path: file.chunks} for file in plan.planned]
    replacing = [file for file in plan.planned if file.path.exists()]
    if not replacing:
        return [*last, {path: final}], []
    # Two files cannot be renamed at once. While its weights file is being replaced, the new model
    # points to a second copy of the weights.
    spares: list[Files] = []
    for file in replacing:
        spare = path.with_name(f"{path.name}.{secrets.token_hex(4)}.saving")
        spares.append({spare: file.chunks})
        for tensor in file.tensors:
            point_to(tensor, location=spare.name)
    new = [step for step in last if not next(iter(step)).exists()]
    swapped = [step for step in last if next(iter(step)).exists()]
    steps = [*new, *spares, {path: chunks()}, *swapped, {path: final}]
    return steps, [spare for step in spares for spare in step]
