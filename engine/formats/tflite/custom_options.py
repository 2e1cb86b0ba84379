"""The options of custom operators, which the schema knows only as bytes."""

from __future__ import annotations

import struct
from typing import Any

from flatbuffers import flexbuffers

from opscope.engine.dialects.vocabulary import FLAG

RAW = "custom_options"  # the attribute that holds bytes of no known form
_WINDOW = ("padding", "stride_w", "stride_h", "filter_width", "filter_height")
# MediaPipe stores C structures, which begin with these 32-bit integers.
STRUCTURES = {
    "Convolution2DTransposeBias": (*_WINDOW[:3], "fused_activation_function"),
    "MaxPoolingWithArgmax2D": (*_WINDOW, "fused_activation_function"),
    "MaxUnpooling2D": _WINDOW,
}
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
