"""The options of custom operators, which the schema knows only as bytes."""

from __future__ import annotations

import struct
from typing import Any

from flatbuffers import flexbuffers

from opscope.engine.dialects.attribute_text import parse_attribute
from opscope.engine.dialects.tflite import DIALECT
from opscope.engine.dialects.vocabulary import FLAG
from opscope.engine.formats.tflite.origins import MalformedError
from opscope.engine.graph.node import Node

RAW = "custom_options"  # the attribute that holds bytes of no known form
_WINDOW = ("padding", "stride_w", "stride_h", "filter_width", "filter_height")
# MediaPipe stores C structures, which begin with these 32-bit integers.
STRUCTURES = {
    "Convolution2DTransposeBias": (*_WINDOW[:3], "fused_activation_function"),
    "MaxPoolingWithArgmax2D": (*_WINDOW, "fused_activation_function"),
    "MaxUnpooling2D": _WINDOW,
}
_POOL_TAIL = 20  # bytes of a pool's structure that the runtime fills in
ENUMERATIONS = {
    "padding": {1: "SAME", 2: "VALID"},
    "fused_activation_function": {0: "NONE", 1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6", 4: "TANH"},
}
# What the flatbuffers library raises when an offset or a type is wrong. It checks nothing itself.
DAMAGE = (struct.error, ValueError, TypeError, LookupError, OverflowError, AssertionError)


def custom_attributes(op_type: str, raw: bytes) -> dict[str, Any]:
    if op_type in STRUCTURES:
        numbers = struct.unpack_from(f"<{len(raw) // 4}i", raw)
        return {
            name: ENUMERATIONS[name].get(value, str(value)) if name in ENUMERATIONS else value
            for name, value in zip(STRUCTURES[op_type], numbers, strict=False)
        }
    try:
        return _flat_map(raw) if raw else {}
    except DAMAGE:
        return {RAW: raw}


def custom_bytes(node: Node, old: bytes) -> bytes:
    """The reverse. A structure keeps what follows its known fields in the `old` bytes."""
    spec, values = DIALECT.spec(node.op), dict(node.attributes)
    for each in spec.attributes if spec else ():
        value = values.get(each.name, each.default)
        values |= {} if value is None else {each.name: parse_attribute(each, value)}
    if isinstance(raw := values.get(RAW), bytes):
        return raw
    try:
        if node.type not in STRUCTURES:
            flags = {k: bool(FLAG.index(v)) for k, v in values.items() if v in FLAG}
            return bytes(flexbuffers.Dumps(values | flags))
        numbers = {
            name: number for names in ENUMERATIONS.values() for number, name in names.items()
        }
        fields = [numbers.get(values[name], values[name]) for name in STRUCTURES[node.type]]
        if len(old) == 4 * len(fields) - 4 and not fields[-1]:
            fields.pop()  # older files have no activation
        known = struct.pack(f"<{len(fields)}i", *fields)
    except DAMAGE as error:
        raise MalformedError(f"the options of '{node.label}' cannot be stored: {error}") from error
    return known + (old[len(known) :] if old else bytes(_POOL_TAIL * ("filter_width" in values)))


def _flat_map(raw: bytes) -> dict[str, Any]:
    entries, found = flexbuffers.GetRoot(raw).AsMap, {}
    if len(entries) > len(raw):
        raise ValueError("it lists more entries than it has bytes")
    for index in range(len(entries)):
        name, value = entries.Keys[index].AsKey, entries.Values[index]
        if not (value.IsBool or value.IsNumeric or value.IsString):
            raise ValueError("it is nested")
        found[name] = FLAG[value.AsBool] if value.IsBool else value.Value
    return found
