"""Decides where a saved model finds its weights: where they lie already, or in a new file.

No file of weights is ever changed, since any number of models may point into it.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from opscope.engine import limits
from opscope.engine.formats.files.chunks import Chunk, Chunks, agrees, holds
from opscope.engine.formats.files.weights_file import WeightsFile
from opscope.engine.formats.onnx.tensors import Reference
from opscope.engine.formats.onnx.values import store_inside
from opscope.engine.formats.onnx.wire import set_text, take_weights

_PAGE = 4096
_SPARE = ".saving"  # a killed save of the first release left such a copy, to keep until the next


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
        self.added: dict[Path, Chunks] = {}
        self.kept: dict[Path, None] = {}

    def keep_external(self, model: onnx.ModelProto, as_read: onnx.ModelProto) -> None:
        before = by_location(as_read)
        for location, tensors in by_location(model).items():
            file = self._files.get(location)
            replaced = [tensor for tensor in tensors if tensor.HasField("raw_data")]
            if file is None or file.problem:
                for tensor in replaced:
                    store_inside(tensor)
                continue
            is_there = self._is_there(file)
            is_whole = not replaced and _spans(tensors) == _spans(before[location])
            if (is_there and not replaced) or (
                is_whole and self._holds(location, [file.contents()])
            ):
                self._keep(location)
                continue
            if is_there and location in self._old_locations and len(replaced) < len(tensors):
                self._keep(location)
                tensors = replaced
            rest = [tensor for tensor in tensors if not self._find_in_old_model(tensor, file)]
            if is_whole and len(rest) == len(tensors):
                self._add(location, [file.contents()], rest)
            elif rest:
                self._add(location, self._pack(rest, file), rest)

    def move_out(self, model: onnx.ModelProto) -> None:
        """Put the large weights of a model that has outgrown protobuf into a file."""
        tensors = [tensor for tensor in all_tensors(model) if tensor.raw_data in self._weights]
        for tensor in tensors:
            tensor.data_location = onnx.TensorProto.EXTERNAL
            point_to(tensor, location="")
        if rest := [tensor for tensor in tensors if not self._find_in_old_model(tensor, None)]:
            self._add("", self._pack(rest, None), rest)

    @cached_property
    def _old_places(self) -> dict[str, list[Reference]]:
        """By name, where the model that is being overwritten has its external tensors."""
        places: dict[str, list[Reference]] = {}
        try:
            if self._path.stat().st_size > limits.FILE_BYTES.most:
                return {}
            skeleton, _ = take_weights(np.fromfile(self._path, np.uint8).data)
            old = onnx.ModelProto.FromString(skeleton)
        except (OSError, DecodeError):
            return {}
        for tensor in itertools.chain(*by_location(old).values()):
            places.setdefault(tensor.name, []).append(Reference.of(tensor))
        return places

    @cached_property
    def _old_locations(self) -> set[str]:
        return {place.location for places in self._old_places.values() for place in places}

    def _find_in_old_model(self, tensor: onnx.TensorProto, file: WeightsFile | None) -> bool:
        """Point to the same bytes, if an earlier save has written them."""
        data = self._data(tensor, file)
        for location, offset, length in self._old_places.get(tensor.name, ()):
            path = self._path.parent / location
            if (
                length == len(data)
                and self._may_use(location)
                and path.is_file()
                and 0 <= offset <= path.stat().st_size - length
                and agrees(path, [data], offset)
            ):
                _detach(tensor)
                point_to(tensor, location=location, offset=offset, length=length)
                self._keep(location)
                return True
        return False

    def _data(self, tensor: onnx.TensorProto, file: WeightsFile | None) -> Chunk:
        if file is None or tensor.HasField("raw_data"):
            return self._weights.get(tensor.raw_data) or tensor.raw_data
        return file.extent(*Reference.of(tensor)[1:])

    def _pack(self, tensors: list[onnx.TensorProto], file: WeightsFile | None) -> Chunks:
        """In their old order, each as well aligned as it was, so the file grows only if they do."""
        chunks: list[Chunk] = []
        placed: dict[Reference, int] = {}
        end = 0
        for old, tensor in sorted(((Reference.of(t), t) for t in tensors), key=lambda p: p[0]):
            is_new, data = file is None or tensor.HasField("raw_data"), self._data(tensor, file)
            _detach(tensor)
            offset = None if is_new else placed.get(old)
            if offset is None:
                gap = -end % min(old.offset & -old.offset or _PAGE, _PAGE)
                chunks += [bytes(gap), data]
                offset, end = end + gap, end + gap + len(data)
                placed.update({} if is_new else {old: offset})
            stated = Reference.of(tensor)
            if file is None or (stated.offset, stated.length) != (offset, len(data)):
                point_to(tensor, offset=offset, length=len(data))
        return chunks

    def _add(self, location: str, chunks: Chunks, tensors: list[onnx.TensorProto]) -> None:
        numbers = itertools.chain([""], (f".{number}" for number in itertools.count(2)))
        fresh = (f"{self._path.name}{number}.data" for number in numbers)
        for chosen in itertools.chain([location] if self._may_use(location) else [], fresh):
            path = self._path.parent / chosen
            if self._holds(chosen, chunks):
                self._keep(chosen)
                break
            if not os.path.lexists(path) and path != self._path and path not in self.added:
                self.added[path] = chunks
                break
        if chosen != location:
            for tensor in tensors:
                point_to(tensor, location=chosen)

    def _keep(self, location: str) -> None:
        self.kept[self._path.parent / location] = None

    def _is_there(self, file: WeightsFile) -> bool:
        """Whether the saved model, with the same location, will read what the opened one did."""
        real = Path(os.path.realpath(self._path.parent / file.location))
        if real != Path(os.path.realpath(file.path)) or not file.is_as_opened:
            return False
        # Weights that were read from outside the folder by leave come along to a new one.
        is_allowed = file.is_outside or real.is_relative_to(self._path.parent)
        is_beside = file.is_beside(self._path) and not file.location.endswith(_SPARE)
        return self._may_use(file.location) or (is_beside and is_allowed)

    def _holds(self, location: str, chunks: Chunks) -> bool:
        path = self._path.parent / location
        return self._may_use(location) and not path.is_symlink() and holds(path, chunks)

    def _may_use(self, location: str) -> bool:
        """Whether it stays inside the model's folder, as every runtime demands."""
        parts, folder = PurePosixPath(location), self._path.parent
        if not parts.name or parts.is_absolute() or ".." in parts.parts or "\0" in location:
            return False
        real = Path(os.path.realpath(folder / location))
        return real.is_relative_to(folder) and real != self._path and parts.suffix != _SPARE


def _spans(tensors: list[onnx.TensorProto]) -> set[Reference]:
    return set(map(Reference.of, tensors))


def _detach(tensor: onnx.TensorProto) -> None:
    """Drop its new contents, which now have a place, and the checksum of its old file."""
    tensor.ClearField("raw_data")
    for entry in [entry for entry in tensor.external_data if entry.key == "checksum"]:
        tensor.external_data.remove(entry)
