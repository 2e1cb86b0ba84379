"""Writes what a file says about the model as a whole: its opset and its metadata."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import onnx
from onnx import helper

from opscope.engine.formats.onnx.read import domain_of
from opscope.engine.formats.onnx.wire import set_text, text_of
from opscope.engine.graph.model import Model

_FREE_CONSTANTS = 4  # the first IR version in which a constant need not be an input
_FUNCTIONS, _NODE_METADATA = 8, 10


def set_versions(imports: Iterable[onnx.OperatorSetIdProto], versions: Mapping[str, int]) -> None:
    """Only the standard's own opset is ever changed."""
    for entry in imports:
        if not domain_of(entry.domain) and "" in versions:
            entry.version = versions[""]


def write_opset(proto: onnx.ModelProto, model: Model, as_read: Model) -> None:
    """The IR version follows the opset, since a runtime of that age knows no later one."""
    old, new = as_read.opsets.get(""), model.opsets.get("")
    if old is None or new is None or old == new:
        return
    if not proto.opset_import:  # a file from before there were any
        proto.opset_import.add(domain="")
    for holder in (proto, *proto.functions):
        set_versions(holder.opset_import, model.opsets)
    needed = helper.find_min_ir_version_for(list(proto.opset_import), ignore_unknown=True)
    needed = max(needed, _FREE_CONSTANTS, _FUNCTIONS * bool(proto.functions))
    if new > old or proto.configuration:
        needed = max(needed, proto.ir_version)
    elif proto.functions or any(getattr(n.origin, "metadata_props", 0) for _, n in model.walk()):
        needed = max(needed, min(proto.ir_version, _NODE_METADATA))
    if proto.ir_version < _FREE_CONSTANTS:
        # Listing a constant as an input was a duty. Now it would make it one that can be fed.
        for index in reversed(range(len(proto.graph.input))):
            if text_of(proto.graph.input[index].name) in model.graph.constants:
                del proto.graph.input[index]
    proto.ir_version = needed


def write_properties(proto: onnx.ModelProto, model: Model, as_read: Model) -> None:
    if model.properties is as_read.properties:
        return
    del proto.metadata_props[:]
    for key, value in (model.properties or {}).items():
        entry = proto.metadata_props.add()
        set_text(entry, "key", key)
        set_text(entry, "value", value)
