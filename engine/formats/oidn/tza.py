"""Open Image Denoise's tensor archives, major versions 1 and 2."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opscope.engine import limits
from opscope.engine.errors import FileError, UnsupportedError
from opscope.engine.formats.files.chunks import Chunks
from opscope.engine.formats.narrowing import narrowed
from opscope.engine.formats.oidn.unet import build_unet, guess_curve
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.tensor import Tensor

_MAGIC, _ALIGNMENT = 0x41D7, 64
_TYPES: dict[bytes, np.dtype[Any]] = {b"f": np.dtype("<f4"), b"h": np.dtype("<f2")}
_LAYOUTS = {1: b"x", 4: b"oihw"}
_EXPORT = "a .tza file holds only weights; export the model as ONNX to keep this"


class _Entry(NamedTuple):
    code: bytes
    offset: int


@dataclass(frozen=True, eq=False)
class TzaSource:
    data: bytes
    major: int
    graph: Graph


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def skip(self, count: int) -> int:
        start, self.position = self.position, self.position + count
        if self.position > len(self.data):
            needed = f"it has {len(self.data):,} bytes, and {self.position:,} are needed"
            raise UnsupportedError(f"it is truncated or damaged: {needed}")
        return start

    def read(self, form: str) -> tuple[Any, ...]:
        return struct.unpack_from(f"<{form}", self.data, self.skip(struct.calcsize(f"<{form}")))


def read_tza(path: Path) -> Model:
    cursor = _Cursor(path.read_bytes())
    try:
        magic, major, minor = cursor.read("HBB")
        if magic != _MAGIC:
            raise UnsupportedError("it is not a tensor archive of Open Image Denoise")
        if major not in (1, 2):
            raise UnsupportedError(f"it is .tza version {major}; Opscope reads 1 and 2")
        if major == 2:
            (cursor.position,) = cursor.read("Q")
        tensors = dict(_read_tensor(cursor, major) for _ in range(cursor.read("I")[0]))
        curve, notes = guess_curve(path.stem, is_2019="conv1/W" in tensors)
        graph = build_unet(tensors, curve, path.stem)
    except UnsupportedError as error:
        raise FileError(path, str(error)) from error
    metadata = {"format": f"Open Image Denoise weights, version {major}.{minor}"}
    return Model(
        graph, "oidn", metadata=metadata, notes=notes, source=TzaSource(cursor.data, major, graph)
    )


def _read_tensor(cursor: _Cursor, major: int) -> tuple[str, Tensor]:
    (length,) = cursor.read("B" if major == 1 else "H")
    spelled, rank = cursor.read(f"{length}sB")
    name = spelled.decode("utf-8", "surrogateescape")
    limits.RANK.check(rank, f"'{name}'")
    shape, (layout, code) = cursor.read(f"{rank}I"), cursor.read(f"{rank}sc")
    if code not in _TYPES or layout != _LAYOUTS.get(rank):
        raise UnsupportedError(f"it is damaged: the tensor {name!r} has an unknown layout or type")
    data, count = cursor, math.prod(shape)
    if major == 2:
        data = _Cursor(cursor.data)
        (data.position,) = cursor.read("Q")
    offset = data.skip(count * _TYPES[code].itemsize)

    def load() -> Any:
        return np.frombuffer(cursor.data, _TYPES[code], count, offset).astype(np.float32)

    return name, Tensor(np.float32, shape, load, _Entry(code, offset))


def write_tza(model: Model, path: Path) -> Chunks:
    source: TzaSource = model.source
    old, new = source.graph.constants, model.graph.constants
    if _structure(model.graph) != _structure(source.graph):
        raise FileError(path, f"the graph has been edited, but {_EXPORT}")
    try:
        if any(tensor.shape != old[name].shape for name, tensor in new.items()):
            return [_archive(source, model.graph)]
        data = bytearray(source.data)
        for name, tensor in new.items():
            if tensor is not old[name]:
                entry, encoded = old[name].origin, _encoded(name, tensor, source)
                data[entry.offset : entry.offset + len(encoded)] = encoded
    except UnsupportedError as error:
        raise FileError(path, str(error)) from error
    return [data]


def _structure(graph: Graph) -> Any:
    """All but the weights, the input sizes and the curve, which are not the file's to hold."""
    nodes = [
        (node.op, node.name, node.inputs, node.outputs, {**node.attributes, "curve": None})
        for node in graph.nodes.values()
    ]
    return nodes, list(graph.inputs), graph.outputs, set(graph.constants)


def _encoded(name: str, tensor: Tensor, source: TzaSource) -> bytes:
    return narrowed(tensor.array, _TYPES[source.graph.constants[name].origin.code], name).tobytes()


def _archive(source: TzaSource, graph: Graph) -> bytes:
    """Laid out afresh, for weights of other sizes."""
    data, table = bytearray(source.data[:4]), bytearray(struct.pack("<I", len(graph.constants)))
    data += bytes(8 if source.major == 2 else 0)
    for name, old in source.graph.constants.items():
        tensor, spelled = graph.constants[name], name.encode("utf-8", "surrogateescape")
        if (rank := len(tensor.shape)) != len(old.shape):
            raise UnsupportedError(f"'{name}' must keep its {len(old.shape)} axes")
        table += struct.pack("<B" if source.major == 1 else "<H", len(spelled)) + spelled
        table += struct.pack(f"<B{rank}I", rank, *tensor.shape) + _LAYOUTS[rank] + old.origin.code
        if source.major == 1:
            table += _encoded(name, tensor, source)
        else:
            data += bytes(-len(data) % _ALIGNMENT)
            table += struct.pack("<Q", len(data))
            data += _encoded(name, tensor, source)
    if source.major == 2:
        data += bytes(-len(data) % _ALIGNMENT)
        struct.pack_into("<Q", data, 4, len(data))
    return bytes(data + table)
