"""A node's metadata and doc string, which stay in its message until they are asked for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx

from opscope.engine.formats.onnx.wire import set_text, text_of
from opscope.engine.graph.node import DOC_STRING, NO_METADATA


class _Stored(Mapping[str, str]):
    __slots__ = ("_proto",)

    def __init__(self, proto: onnx.NodeProto) -> None:
        self._proto = proto

    def __getitem__(self, key: str) -> str:
        if key == DOC_STRING and self._proto.doc_string:
            return text_of(self._proto.doc_string)
        for entry in self._proto.metadata_props:
            if text_of(entry.key) == key:
                return text_of(entry.value)
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        keys = [text_of(entry.key) for entry in self._proto.metadata_props]
        return iter(dict.fromkeys([*keys, DOC_STRING] if self._proto.doc_string else keys))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True


def metadata_of(proto: onnx.NodeProto) -> Mapping[str, str]:
    return _Stored(proto) if proto.doc_string or proto.metadata_props else NO_METADATA


def write_metadata(proto: onnx.NodeProto, metadata: Mapping[str, str]) -> None:
    proto.ClearField("doc_string")
    del proto.metadata_props[:]
    for key, value in metadata.items():
        if key == DOC_STRING:
            set_text(proto, "doc_string", value)
        else:
            set_text(entry := proto.metadata_props.add(), "key", key)
            set_text(entry, "value", value)
