"""The tensors of one graph as the schema's tables."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.tflite.options import DTYPES
from opscope.engine.formats.tflite.origins import MalformedError
from opscope.engine.formats.tflite.tensors import PACKED_BITS, listed
from opscope.engine.graph.dims import Unknown
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout, type_name
from opscope.engine.graph.node import Node
from opscope.engine.graph.scaling import Scaling
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor

_TYPES = {dtype: getattr(schema.TensorType, name) for name, dtype in DTYPES.items()}
_UNTYPED = (schema.TensorType.RESOURCE, schema.TensorType.VARIANT)
_STATES = {"UNIDIRECTIONAL_SEQUENCE_LSTM": slice(18, 20), "SVDF": slice(4, 5)}


def _mentioned(graph: Graph) -> dict[str, None]:
    ports = (name for node in graph.nodes.values() for name in (*node.inputs, *node.outputs))
    return dict.fromkeys(filter(None, (*graph.inputs, *ports, *graph.outputs, *graph.constants)))


class TensorList:
    """The file's tensors keep their order, and new ones follow. `moved` has their new positions."""

    def __init__(self, graph: Graph, analysis: Analysis, buffers: list[Any]) -> None:
        self._graph, self._analysis, self._buffers = graph, analysis, buffers
        self._read: Graph = graph.origin.graph if graph.origin else Graph()
        self._names: list[str] = graph.origin.names if graph.origin else []
        wanted, was_used = _mentioned(graph), _mentioned(self._read)
        present = self._present(wanted)
        # Those that no edge names are the intermediates of an LSTM, or the scales of blocks.
        kept = [i for i, name in enumerate(self._names) if i in present or name not in was_used]
        self.moved = {old: new for new, old in enumerate(kept)} | {-1: -1}
        self._states = {
            name for x in graph.nodes.values() for name in x.inputs[_STATES.get(x.type, slice(0))]
        }
        self._indices = {"": -1} | {name: self.moved[old] for old, name in present.items()}
        self.tables = [self._kept(old, present.get(old)) for old in kept]
        for name in (name for name in wanted if name not in self._indices):
            self._indices[name] = self._add(schema.TensorT(name=name.encode()))
            self._update(self.tables[-1], name, None)

    def indices(self, names: Iterable[str]) -> list[int]:
        return [self._indices[name] for name in names]

    def intermediate(self, node: Node, scale: float, zero_point: int) -> int:
        table = schema.TensorT([0], name=f"{node.label}/intermediate_{len(self.tables)}".encode())
        if scale:
            table.type = schema.TensorType.INT8
            table.quantization = _parameters(Scaling.of("int8", scale, zero_point))
        return self._add(table)

    def zero_bias(self, node: Node) -> int:
        x, weights = map(self._graph.quantisation.get, node.inputs)
        layout = self._analysis.layout(node.inputs[1])
        if not (layout and layout.shape and isinstance(count := layout.shape[0], int)):
            return -1
        dtype = np.dtype("f4" if not x else "i4" if x.dtype.itemsize == 1 else "i8")
        table = schema.TensorT([count], _TYPES[dtype], name=f"{node.label}/bias".encode())
        table.buffer = self._buffer(np.zeros(count, dtype))
        if x and weights:
            table.quantization = _parameters(Scaling.of(dtype, x.scale * weights.scales))
        return self._add(table)

    def _add(self, table: Any) -> int:
        self.tables.append(table)
        return len(self.tables) - 1

    def _buffer(self, array: Array) -> int:
        self._buffers.append(schema.BufferT(_bytes_of(array)))
        return len(self._buffers) - 1

    def _present(self, wanted: dict[str, None]) -> dict[int, str]:
        """The names that the file's tensors have now. A renamed one is known by its place."""
        present = {i: name for i, name in enumerate(self._names) if name in wanted}
        known, positions = set(present.values()), {name: i for i, name in enumerate(self._names)}
        for old, new in self._in_the_same_place():
            if old and new and new not in known and positions[old] not in present:
                present[positions[old]] = new
                known.add(new)
        return present

    def _in_the_same_place(self) -> Iterator[tuple[str, str]]:
        graph, read = self._graph, self._read
        pairs = [(read.nodes[i], node) for i, node in graph.nodes.items() if i in read.nodes]
        for old, new in pairs:
            yield from zip(old.outputs, new.outputs, strict=False)
        for old, new in pairs:
            yield from zip(old.inputs, new.inputs, strict=False)

    def _kept(self, position: int, name: str | None) -> Any:
        table, old = copy.copy(self._graph.origin.table.tensors[position]), self._names[position]
        if table.quantization and hasattr(table.quantization.details, "scales"):
            table.quantization = copy.copy(table.quantization)
            table.quantization.details = details = copy.copy(table.quantization.details)
            details.scales = self.moved.get(details.scales, -1)
            details.zeroPoints = self.moved.get(details.zeroPoints, -1)
        if name is not None:
            # One without a name goes by its position, and so needs that name once it has moved.
            if name != old or (not table.name and self.moved[position] != position):
                table.name = name.encode()
            if self._graph is not self._read:
                self._update(table, name, old)
        return table

    def _update(self, table: Any, name: str, old: str | None) -> None:
        graph = self._graph
        scaling, producer = graph.quantisation.get(name), graph.producer(name)
        layout = self._analysis.layout(name) or Layout(None, None)
        if name in graph.constants:
            self._set_contents(table, name, graph.constants[name], scaling)
        elif old in self._read.constants:
            table.buffer, table.externalBuffer, table.sparsity = 0, 0, None
            table.isVariable = False
        if producer and producer.type == "VAR_HANDLE":
            table.type = schema.TensorType.RESOURCE
        elif layout.dtype is not None and table.type not in _UNTYPED:
            if layout.dtype not in _TYPES:
                kind = type_name(layout.dtype)
                raise MalformedError(f"'{name}' is {kind}, which this format does not have")
            if table.type != _TYPES[layout.dtype]:
                table.type, table.quantization = _TYPES[layout.dtype], None
            _set_shape(table, layout)
        if scaling and layout.dtype is not None and scaling.dtype != layout.dtype:
            scaling = None
        was = self._read.quantisation.get(old or "")
        if scaling is not was or (scaling and table.quantization is None):
            table.quantization = scaling and self._parameters(name, scaling, layout)

    def _parameters(self, name: str, scaling: Scaling, layout: Layout) -> Any:
        shape = () if layout.shape is None else scaling.shape_for(layout.shape)
        if not scaling.block_size:
            return _parameters(scaling)
        if scaling.zero_points.any():
            raise MalformedError(f"writing the zero points of '{name}' is not implemented")
        scales = scaling.scales.reshape(shape).astype(np.float16)
        holder = schema.TensorT(list(shape), _TYPES[scales.dtype], self._buffer(scales))
        holder.name = f"{name}/scales".encode()
        return schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(self._add(holder), -1, scaling.block_size),
        )

    def _set_contents(self, table: Any, name: str, tensor: Tensor, scaling: Scaling | None) -> None:
        if tensor.origin is not None:
            for field in ("buffer", "externalBuffer", "sparsity", "isVariable"):
                setattr(table, field, getattr(tensor.origin.table, field))
            return
        table.buffer, table.externalBuffer, table.sparsity = 0, 0, None
        table.isVariable = name in self._states
        if table.isVariable:
            start = scaling.zero_point if scaling and tensor.dtype == np.int8 else 0
            if (tensor.array != start).any():
                raise MalformedError(f"'{name}' is a state, which this format starts at {start}")
            return
        table.buffer = self._buffer(tensor.array)
        if any(node.type == "DENSIFY" for node in self._graph.readers(name)):
            levels = [schema.DimensionMetadataT(denseSize=size) for size in tensor.shape]
            table.sparsity = schema.SparsityParametersT([*range(len(levels))], None, levels)


def _parameters(scaling: Scaling) -> Any:
    return schema.QuantizationParametersT(
        scale=scaling.scales,
        zeroPoint=np.array(scaling.zero_points, np.int64),
        quantizedDimension=scaling.axis,
    )


def _set_shape(table: Any, layout: Layout) -> None:
    """A free size is -1 in the signature, and keeps its stored size in the shape."""
    if layout.shape is None:
        return
    rank, sizes = len(layout.shape), listed(table.shape)
    is_alike = len(sizes) == rank
    stated = listed(table.shapeSignature) or sizes
    sizes = sizes if is_alike else [1] * rank
    stated = stated if is_alike and len(stated) == rank else [-1] * rank
    signature = [
        size if isinstance(size, int) else old if isinstance(size, Unknown) else -1
        for size, old in zip(layout.shape, stated, strict=True)
    ]
    if max(signature, default=0) >= 2**31:
        raise MalformedError(f"the shape {layout} has a size that does not fit in 32 bits")
    table.shape = [old if size < 0 else size for size, old in zip(signature, sizes, strict=True)]
    if signature != table.shape or table.shapeSignature is not None:
        table.shapeSignature = signature
    table.hasRank = table.hasRank or not (rank or is_alike)


def _bytes_of(array: Array) -> Array:
    if array.dtype.hasobject:
        texts = [x if isinstance(x, bytes) else str(x).encode() for x in array.flat]
        starts = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
        header = np.array([len(texts), *starts], "<i4").tobytes()
        return np.frombuffer(header + b"".join(texts), np.uint8)
    if bits := PACKED_BITS.get(array.dtype.name):
        codes = array.astype(np.int8).ravel().view(np.uint8) & (2**bits - 1)
        rows = np.pad(codes, (0, -codes.size % (8 // bits))).reshape(-1, 8 // bits)
        return np.bitwise_or.reduce(rows << np.arange(0, 8, bits, dtype=np.uint8), 1)
    return np.frombuffer(array.tobytes(), np.uint8)
