"""Writes a .tflite file. What was not edited keeps its table, and an unedited model its bytes."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import FileError, GraphError, LimitError
from opscope.engine.formats.record import Writing
from opscope.engine.formats.tflite.appended import with_files_of
from opscope.engine.formats.tflite.origins import MalformedError, TfliteSource
from opscope.engine.formats.tflite.tensors import listed
from opscope.engine.formats.tflite.write_operators import operator_table, stored_nodes
from opscope.engine.formats.tflite.write_tensors import TensorList
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.signatures import SIGNATURE, other_signatures

# Plans that go by the positions and sizes of tensors and operators. A stale one corrupts a run.
_PLANS = (b"OfflineMemoryAllocation", b"model_control_dependencies")
_ALIGNMENT = 16  # of weights, which runtimes use where they lie


def write_tflite(analysis: Analysis, path: Path) -> Writing:
    source: TfliteSource = analysis.model.source
    entries = _entries(analysis.model)
    if entries == source.entries:
        return Writing([source.data])
    try:
        root = _Writer(analysis.settled()[0]).root(entries)
        builder = _Aligning(0)
        builder.Finish(root.Pack(builder), b"TFL3")
        return Writing([with_files_of(source.data, builder.Output())])
    except flatbuffers.builder.BuilderSizeError as error:
        raise FileError(path, "it could not be saved: it would be over 2 GiB") from error
    except (MalformedError, GraphError, LimitError) as error:
        raise FileError(path, f"it could not be saved: {error}") from error


def _entries(model: Model) -> dict[str, Graph]:
    first, own = next(iter(model.source.entries)), model.metadata.get(SIGNATURE)
    others = {key: function.body for (_, key), function in other_signatures(model).items()}
    return others | {own if own and (own == first or first in others) else first: model.graph}


class _Aligning(flatbuffers.Builder):
    def CreateNumpyVector(self, x: Any) -> int:
        if x.dtype == np.uint8:
            self.Prep(_ALIGNMENT, x.size)
        return super().CreateNumpyVector(x)


class _Writer:
    """Subgraphs and buffers keep their positions, since tables of unknown form may name them."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._source = analysis, analysis.model.source
        self._root = root = copy.copy(self._source.root)
        for field in ("subgraphs", "operatorCodes", "buffers", "signatureDefs"):
            setattr(root, field, list(listed(getattr(root, field))))
        root.buffers = root.buffers or [schema.BufferT()]
        self._analyses = {scope.graph: scope for scope in analysis.nested()}
        self._placed: dict[int, Graph] = {}
        self._is_rearranged = False

    def root(self, entries: Mapping[str, Graph]) -> Any:
        root, read = self._root, self._source.entries
        places = {read[key].origin.position: graph for key, graph in entries.items()}
        self._placed.update(places)
        for position, graph in places.items():
            self._write(graph, position)
        for position in _positions(read) - self._placed.keys():
            root.subgraphs[position] = schema.SubGraphT([], [], [], [])
        root.signatureDefs = [x for x in root.signatureDefs if x.subgraphIndex in places] or None
        if self._is_rearranged and root.metadata:
            root.metadata = [entry for entry in root.metadata if entry.name not in _PLANS]
        unread = _buffers_read(self._source.root) - _buffers_read(root)
        root.buffers = [
            schema.BufferT(None if index in unread else self._contents(buffer))
            for index, buffer in enumerate(root.buffers)
        ]
        root.subgraphs = [self._with_options_inside(table) for table in root.subgraphs]
        return root

    def _contents(self, buffer: Any) -> Any:
        return buffer.data if buffer.offset <= 1 else self._past(buffer.offset, buffer.size)

    def _past(self, offset: int, size: int) -> Any:
        """Bytes that followed the flatbuffer. They move into it."""
        return np.frombuffer(self._source.data, np.uint8)[offset : offset + size]

    def _with_options_inside(self, graph: Any) -> Any:
        graph = copy.copy(graph)
        graph.operators = [copy.copy(table) for table in listed(graph.operators)]
        for table in graph.operators:
            if (offset := table.largeCustomOptionsOffset) > 1:
                table.customOptions = self._past(offset, table.largeCustomOptionsSize)
                table.largeCustomOptionsOffset = table.largeCustomOptionsSize = 0
        return graph

    def _place(self, graph: Graph) -> int:
        """Callers share a subgraph until it is edited for one of them."""
        position = graph.origin.position if graph.origin else None
        if position in self._placed:
            if _is_as_read(graph) and _is_as_read(self._placed[position]):
                return position
            position = None
        if position is None:
            position = len(self._root.subgraphs)
            self._root.subgraphs.append(None)
        self._placed[position] = graph
        self._write(graph, position)
        return position

    def _write(self, graph: Graph, position: int) -> None:
        if graph not in self._analyses:
            found = Analysis(self._analysis.model, self._analysis.binder, graph).settled()[0]
            self._analyses.update({scope.graph: scope for scope in found.nested()})
        tensors = TensorList(graph, self._analyses[graph], self._root.buffers)
        old = self._source.root.subgraphs[position:][:1]
        table = copy.copy(graph.origin.table) if graph.origin else schema.SubGraphT(name=graph.name)
        table.operators = [
            operator_table(node, tensors, self._root.operatorCodes, self._place)
            for node in stored_nodes(graph)
        ]
        table.inputs, table.outputs = tensors.indices(graph.inputs), tensors.indices(graph.outputs)
        table.tensors = tensors.tables
        self._root.subgraphs[position] = table
        self._is_rearranged |= not old or _arrangement(old[0]) != _arrangement(table)
        is_own = graph.origin is not None and graph.origin.position == position
        for index, signature in enumerate(self._root.signatureDefs):
            if signature.subgraphIndex == position:
                self._root.signatureDefs[index] = signature = copy.copy(signature)
                moved = tensors.moved if is_own else {}
                signature.inputs = _aliases(signature.inputs, table.inputs, table, moved)
                signature.outputs = _aliases(signature.outputs, table.outputs, table, moved)


def _is_as_read(graph: Graph) -> bool:
    return graph.origin is not None and graph is graph.origin.graph


def _positions(entries: Mapping[str, Graph]) -> set[int]:
    inner = (g for top in entries.values() for _, x in top.walk() for g in x.subgraphs.values())
    return {graph.origin.position for graph in (*entries.values(), *inner)}


def _buffers_read(root: Any) -> set[int]:
    tensors = (tensor for graph in root.subgraphs for tensor in listed(graph.tensors))
    return {x.buffer for x in (*tensors, *listed(root.metadata))} | {*listed(root.metadataBuffer)}


def _arrangement(graph: Any) -> list[Any]:
    return [
        [(listed(x.shape), x.type) for x in listed(graph.tensors)],
        [(listed(x.inputs), listed(x.outputs)) for x in (graph, *listed(graph.operators))],
    ]


def _aliases(old: Any, ends: list[int], graph: Any, moved: Mapping[int, int]) -> list[Any]:
    """A signature's names for its inputs or outputs. A new one goes by its tensor's name."""
    kept = {x.name: moved[x.tensorIndex] for x in listed(old) if moved.get(x.tensorIndex) in ends}
    for index in (index for index in ends if index not in kept.values() and index >= 0):
        name = graph.tensors[index].name or b"tensor"
        while name in kept:
            name += b"_"
        kept[name] = index
    return [schema.TensorMapT(name, index) for name, index in kept.items()]
