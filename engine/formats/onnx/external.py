"""Decides which weights files a save writes, what they hold and where the model points."""

from __future__ import annotations

import itertools
import mmap
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import onnx

from opscope.engine.formats.files.weights_file import WeightsFile
from opscope.engine.formats.onnx.tensors import Reference
from opscope.engine.formats.onnx.values import store_inside
from opscope.engine.formats.onnx.wire import set_text

_PAGE = 4096


class PlannedFile(NamedTuple):
    """A weights file to write, and the tensors that lie in it."""

    path: Path
    chunks: list[memoryview]
    tensors: list[onnx.TensorProto]


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [model.graph]
    nodes = [node for function in model.functions for node in function.node]
    sparse: list[onnx.SparseTensorProto] = []
    while graphs or nodes:
        for graph in graphs:
            yield from graph.initializer
            sparse += graph.sparse_initializer
            nodes += graph.node
        attributes, graphs, nodes = [a for node in nodes for a in node.attribute], [], []
        for attribute in attributes:
            yield from (attribute.t, *attribute.tensors)
            sparse.append(attribute.sparse_tensor)
            graphs += [attribute.g] if attribute.HasField("g") else []
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def point_to(tensor: onnx.TensorProto, **values: object) -> None:
    stored = {entry.key: entry for entry in tensor.external_data}
    for key, value in values.items():
        set_text(stored.get(key) or tensor.external_data.add(key=key), "value", str(value))


def by_location(model: onnx.ModelProto) -> dict[str, list[onnx.TensorProto]]:
    groups: dict[str, list[onnx.TensorProto]] = {}
    for tensor in all_tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            groups.setdefault(Reference.of(tensor).location, []).append(tensor)
    return groups


class WeightsPlan:
    """An external tensor that has `raw_data` was replaced: those are its new contents."""

    def __init__(
        self, path: Path, files: Mapping[str, WeightsFile], weights: Mapping[bytes, memoryview]
    ) -> None:
        self._path, self._files, self._weights = path, files, weights
        self.planned: list[PlannedFile] = []
        self._claimed = {path}

    def keep_external(self, model: onnx.ModelProto, as_read: onnx.ModelProto) -> None:
        before = by_location(as_read)
        for location, tensors in by_location(model).items():
            file = self._files.get(location)
            replaced = [tensor for tensor in tensors if tensor.HasField("raw_data")]
            if file is None or file.problem:
                for tensor in replaced:
                    store_inside(tensor)
                continue
            target = self._path.parent / location
            is_there = os.path.realpath(target) == os.path.realpath(file.path)
            # Weights that were read from outside the folder by leave come along to a new one.
            is_there &= self._stays_inside(location) or file.is_beside(self._path)
            if not replaced and is_there and (file.is_as_opened or file.is_lost):
                self._claimed.add(target)
            elif not replaced and _spans(tensors) == _spans(before[location]):
                self._plan(location, [file.contents()], tensors)
            else:
                self._plan(location, self._pack(tensors, file), tensors)

    def move_out(self, model: onnx.ModelProto) -> None:
        """Put the large weights of a model that has outgrown protobuf into a file."""
        tensors = [tensor for tensor in all_tensors(model) if tensor.raw_data in self._weights]
        for tensor in tensors:
            tensor.data_location = onnx.TensorProto.EXTERNAL
            point_to(tensor, location="")
        self._plan("", self._pack(tensors, None), tensors)

    def _pack(self, tensors: list[onnx.TensorProto], file: WeightsFile | None) -> list[memoryview]:
        """In their old order, each as well aligned as it was, so the file grows only if they do."""
        chunks: list[memoryview] = []
        placed: dict[Reference, int] = {}
        end = 0
        for old, tensor in sorted(((Reference.of(t), t) for t in tensors), key=lambda p: p[0]):
            is_new = file is None or tensor.HasField("raw_data")
            if file is None or is_new:
                data = self._weights.get(tensor.raw_data) or memoryview(tensor.raw_data)
                tensor.ClearField("raw_data")
            else:
                data = file.span(old.offset, old.length)
            offset = None if is_new else placed.get(old)
            if offset is None:
                gap = -end % min(old.offset & -old.offset or _PAGE, _PAGE)
                chunks += [memoryview(bytes(gap)), data]
                offset, end = end + gap, end + gap + len(data)
                placed.update({} if is_new else {old: offset})
            stated = Reference.of(tensor)
            if file is None or (stated.offset, stated.length) != (offset, len(data)):
                point_to(tensor, offset=offset, length=len(data))
            for entry in [entry for entry in tensor.external_data if entry.key == "checksum"]:
                tensor.external_data.remove(entry)
        return chunks

    def _plan(
        self, location: str, chunks: list[memoryview], tensors: list[onnx.TensorProto]
    ) -> None:
        numbers = itertools.chain([""], (f".{number}" for number in itertools.count(2)))
        fresh = (f"{self._path.name}{number}.data" for number in numbers)
        for chosen in itertools.chain([location] if self._stays_inside(location) else [], fresh):
            target = self._path.parent / chosen
            if target in self._claimed:
                continue
            if _holds(target, chunks):
                break
            if not os.path.lexists(target) or self._is_ours_alone(chosen):
                for file in self._files.values():
                    if file.path == target and not file.problem and not file.is_lost:
                        file.contents()  # earlier revisions still read the file being replaced
                self.planned.append(PlannedFile(target, chunks, tensors))
                break
        self._claimed.add(target)
        if chosen != location:
            for tensor in tensors:
                point_to(tensor, location=chosen)

    def _stays_inside(self, location: str) -> bool:
        parts, folder = PurePosixPath(location), self._path.parent
        if not parts.name or parts.is_absolute() or ".." in parts.parts:
            return False
        return (folder / location).parent.resolve().is_relative_to(folder.resolve())

    def _is_ours_alone(self, location: str) -> bool:
        """Whether the model being overwritten, and none beside it, keeps weights in that file."""
        folder = self._path.parent
        others = (p for p in folder.iterdir() if p.suffix.lower() == ".onnx" and p != self._path)
        return _points_to(self._path, location) and not any(_points_to(p, location) for p in others)


def _spans(tensors: list[onnx.TensorProto]) -> set[Reference]:
    return set(map(Reference.of, tensors))


def _holds(path: Path, chunks: list[memoryview]) -> bool:
    if path.is_symlink() or not path.is_file() or path.stat().st_size != sum(map(len, chunks)):
        return False
    step = 1 << 20
    with path.open("rb") as file:
        pieces = (chunk[at : at + step] for chunk in chunks for at in range(0, len(chunk), step))
        return all(file.read(len(piece)) == bytes(piece) for piece in pieces)


def _points_to(model: Path, location: str) -> bool:
    if not model.is_file() or not model.stat().st_size or not os.access(model, os.R_OK):
        return False
    entry = onnx.StringStringEntryProto(key="location")
    set_text(entry, "value", location)
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(entry.SerializeToString()) >= 0
