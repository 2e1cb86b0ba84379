"""How a node breaks its operator's definition: the kinds of its attributes and of its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx

from opscope.engine.dialects.base import AttributeSpec
from opscope.engine.dialects.onnx.constraints import type_fault
from opscope.engine.dialects.onnx.specs import schema_of, standard_spec
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import AttributeReference, Node, OpKey
from opscope.engine.graph.tensor import Tensor

_LONGEST_VALUE = 60
_KINDS: dict[str, tuple[Any, str]] = {
    "int": (int | np.integer, "a whole number"),
    "float": (float | int | np.number, "a number"),
    "string": (str | bytes, "text"),
    "tensor": (Tensor, "a tensor"),
    "sparse_tensor": (Tensor, "a tensor"),
    "type_proto": (Layout, "a type"),
    "graph": ((), "a graph"),  # which would be among the subgraphs
}
# Schemas say only in prose that these inputs hold one value.
_SINGLE = {
    **dict.fromkeys(("Adagrad", "Adam", "Momentum"), "R T"),
    **dict.fromkeys(("SequenceAt", "SequenceErase", "SequenceInsert"), "position"),
    "DFT": "dft_length axis",
    "Dropout": "ratio training_mode",
    "MelWeightMatrix": "num_mel_bins dft_length sample_rate lower_edge_hertz upper_edge_hertz",
    "NonMaxSuppression": "max_output_boxes_per_class iou_threshold score_threshold",
    "Unpack": "count",
}


def kind_fault(node: Node) -> str:
    """Asked as a node is bound, since a setting of the wrong kind might trip only a run."""
    specs = _standard_attributes(node.op)
    for name, value in node.attributes.items():
        if name in specs and not _is_of_kind(specs[name].kind, value):
            return _wrong(specs[name], value)
    return ""


@cache
def _standard_attributes(key: OpKey) -> dict[str, AttributeSpec]:
    spec = standard_spec(key) if schema_of(key) else None
    return {known.name: known for known in spec.attributes} if spec else {}


def attribute_fault(node: Node) -> str:
    for name, value in node.attributes.items():
        if isinstance(value, AttributeReference):
            return f"its attribute '{name}' refers to '{value.name}', which no caller gives"
    if (spec := standard_spec(node.op)) is None:
        is_early = onnx.defs.has(node.type, node.op.domain)
        return f"{node.type} does not exist in opset {node.op.version}" if is_early else ""
    for known in spec.attributes:
        if known.name in node.attributes:
            value = node.attributes[known.name]
            if not _is_of_kind(known.kind, value) or value not in (known.choices or (value,)):
                return _wrong(known, value)
        elif known.required and known.name not in node.subgraphs:
            return f"the attribute '{known.name}' is missing"
    if schema := schema_of(node.op):
        for name in node.attributes.keys() - schema.attributes.keys():
            return f"in opset {node.op.version}, it has no attribute '{name}'"
    return ""


def _is_of_kind(kind: str, value: Any) -> bool:
    if value is None or isinstance(value, AttributeReference):  # it has no value yet
        return True
    if kind in _KINDS:
        return isinstance(value, _KINDS[kind][0])
    # A file's list is of one kind throughout.
    return isinstance(value, tuple | list) and (not value or _is_of_kind(kind[:-1], value[0]))


def _wrong(spec: AttributeSpec, value: Any) -> str:
    if spec.choices:
        wanted = f"one of {', '.join(map(str, spec.choices))}"
    elif spec.kind in _KINDS:
        wanted = _KINDS[spec.kind][1]
    else:
        wanted = f"a list, each item {_KINDS[spec.kind[:-1]][1]},"
    found = repr(list(value) if isinstance(value, tuple) else value)[:_LONGEST_VALUE]
    found = "a tensor" if isinstance(value, Tensor) else found
    return f"expected {wanted} as '{spec.name}', found {found}"


def input_fault(node: Node, inputs: Sequence[Fact | None]) -> str:
    """For an operator that has a schema."""
    schema: Any = schema_of(node.op)
    single = _SINGLE.get(node.type, "").split()
    for slot, (name, fact) in enumerate(zip(node.inputs, inputs, strict=True)):
        port = schema.inputs[min(slot, len(schema.inputs) - 1)]
        if not name and port.option == type(port.option).Variadic:
            return f"its input {slot} is not connected"
        if fact and (fault := _container_fault(name, fact, port.types)):
            return fault
        count = fact and fact.layout.element_count
        if isinstance(count, int) and count != 1 and port.name in single:
            return f"expected one value as its input '{port.name}', found {count}"
    if len(node.inputs) < schema.min_input:
        return f"expected at least {schema.min_input} inputs, found {len(node.inputs)}"
    if not schema.min_output <= len(node.outputs) <= schema.max_output:
        return f"{node.type} cannot have {len(node.outputs)} outputs"
    dtypes = tuple(x.dtype if x and not x.layout.container else None for x in inputs)
    return type_fault(node.op, dtypes, ())


def _container_fault(name: str, fact: Fact, types: set[str]) -> str:
    """A run cannot tell an optional that is there from its contents."""
    found = fact.layout.container.removeprefix("optional").strip().partition(" ")[0]
    if not found and fact.dtype is None:
        return ""
    allowed = {x.removeprefix("optional(").partition("(")[0] for x in types}
    allowed = {"sequence" if kind == "seq" else kind for kind in allowed}
    if (found or "tensor") in allowed:
        return ""
    return f"expected a {' or a '.join(sorted(allowed))}, but '{name}' is a {found or 'tensor'}"
