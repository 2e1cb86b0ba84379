"""Keeps large weights out of protobuf, which would copy them at each parse, read and write.

Before a file is parsed, each large `raw_data` is swapped for a short key. After a model is
serialised, the keys are swapped back, and the weights go to disk from where they lie.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf.message import DecodeError

from opscope.engine.graph.tensor import new_token

LARGE = 4096
_MARK = os.urandom(16)  # no file can hold a key, by chance or by design
_RAW_DATA = 9
_DEEPEST = 100  # as in protobuf's own parser
# The fields, by number, that lead from each kind of message to a tensor.
_PATHS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {_RAW_DATA: "raw"},
}


def new_key() -> bytes:
    return _MARK + new_token().to_bytes(8, "little")


def take_weights(data: memoryview) -> tuple[bytes, dict[bytes, memoryview]]:
    """The model with keys in place of its large weights, and what each key stands for."""
    weights: dict[bytes, memoryview] = {}

    def swap(raw: memoryview) -> memoryview:
        weights[key := new_key()] = raw
        return memoryview(key)

    walk = _Walk(data, lambda start, end: end - start >= LARGE, swap)
    return b"".join(walk.rewrite("model", 0, len(data))), weights


def restore_weights(data: bytes, weights: Mapping[bytes, memoryview]) -> list[memoryview]:
    """The chunks of the file."""
    walk = _Walk(
        memoryview(data),
        lambda start, end: data.find(_MARK, start, end) >= 0,
        lambda key: weights[bytes(key)],
    )
    return walk.rewrite("model", 0, len(data))


def text_of(value: str | bytes) -> str:
    """protobuf gives bytes for a name that is not UTF-8. Surrogates carry them through a save."""
    return value if isinstance(value, str) else value.decode("utf-8", "surrogateescape")


def bytes_of(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape")


def set_text(message: Any, field: str, *texts: str) -> None:
    """Set a string field, single or repeated. Assignment would refuse what is not UTF-8."""
    tag = _varint(message.DESCRIPTOR.fields_by_name[field].number << 3 | 2)
    message.ClearField(field)
    encoded = map(bytes_of, texts)
    message.MergeFromString(b"".join(tag + _varint(len(text)) + text for text in encoded))


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


class _Walk:
    def __init__(
        self,
        data: memoryview,
        enters: Callable[[int, int], bool],
        swap: Callable[[memoryview], memoryview],
    ) -> None:
        self._data, self._enters, self._swap = data, enters, swap

    def rewrite(self, kind: str, start: int, end: int, depth: int = 0) -> list[memoryview]:
        data, paths = self._data, _PATHS.get(kind)
        if paths is None:
            return [self._swap(data[start:end])]
        if depth > _DEEPEST:
            raise DecodeError("nested too deeply")
        chunks: list[memoryview] = []
        position = kept_from = start
        while position < end:
            tag, after_tag = self._number(position, end)
            if tag & 7 in (1, 5):
                position = after_tag + (8 if tag & 7 == 1 else 4)
                continue
            if tag & 7 not in (0, 2) or tag < 8:
                break  # a group, or damage: protobuf is the judge
            length, position = self._number(after_tag, end)
            if tag & 7 == 2:
                inner, position = position, position + length
                if position <= end and tag >> 3 in paths and self._enters(inner, position):
                    body = self.rewrite(paths[tag >> 3], inner, position, depth + 1)
                    size = memoryview(_varint(sum(map(len, body))))
                    chunks += [data[kept_from:after_tag], size, *body]
                    kept_from = position
        if position > end:
            raise DecodeError("truncated")
        return [*chunks, data[kept_from:end]]

    def _number(self, position: int, end: int) -> tuple[int, int]:
        number = shift = 0
        while position < end and shift < 70:
            byte = self._data[position]
            number |= (byte & 127) << shift
            position, shift = position + 1, shift + 7
            if byte < 128:
                return number, position
        raise DecodeError("truncated")
