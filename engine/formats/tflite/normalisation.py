"""How a model wants the pixels of its first input scaled."""

from __future__ import annotations

import mmap
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import number_types
from flatbuffers.table import Table

from opscope.engine.formats.record import Normalisation
from opscope.engine.formats.tflite.custom_options import DAMAGE

# Fields of the metadata's own schema, which LiteRT's package lacks.
_SUBGRAPHS, _INPUTS, _PROCESS_UNITS, _KIND, _OPTIONS, _MEAN, _DEVIATION = 3, 2, 4, 0, 1, 0, 1
_NORMALISATION = 1
_LOWEST = {schema.TensorType.UINT8: 0, schema.TensorType.INT8: -128}


def read_normalisation(path: Path) -> Normalisation | None:
    """The one in its metadata, or else that which spreads pixels over all codes of a byte."""
    try:
        with path.open("rb") as file:
            root = schema.Model.GetRootAs(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        found = _stated(root) or _from_scale(root.Subgraphs(0))
    except (OSError, AttributeError, *DAMAGE):
        return None  # opening the model says what is wrong with it
    sound = found and all(len(x) in (1, 3, 4) and np.isfinite(x).all() for x in found)
    return found if found and sound and all(found.spread) else None


def _field(table: Table, number: int) -> int:
    return int(table.Offset(4 + 2 * number))


def _tables(table: Table, number: int) -> list[Table]:
    """The first few of a vector."""
    count = min(table.VectorLen(at), 8) if (at := _field(table, number)) else 0
    return [Table(table.Bytes, table.Indirect(table.Vector(at) + 4 * i)) for i in range(count)]


def _stated(root: Any) -> Normalisation | None:
    entries = map(root.Metadata, range(root.MetadataLength()))
    if (entry := next((e for e in entries if e.Name() == b"TFLITE_METADATA"), None)) is None:
        return None
    data = bytes(root.Buffers(entry.Buffer()).DataAsNumpy())
    for graph in _tables(Table(data, int.from_bytes(data[:4], "little")), _SUBGRAPHS)[:1]:
        for tensor in _tables(graph, _INPUTS)[:1]:
            for unit in _tables(tensor, _PROCESS_UNITS):
                if (at := _field(unit, _KIND)) and data[unit.Pos + at] == _NORMALISATION:
                    options = Table(data, unit.Indirect(unit.Pos + _field(unit, _OPTIONS)))
                    return Normalisation(_floats(options, _MEAN), _floats(options, _DEVIATION))
    return None


def _floats(table: Table, number: int) -> tuple[float, ...]:
    at = _field(table, number)
    return tuple(table.GetVectorAsNumpy(number_types.Float32Flags, at).tolist()) if at else ()


def _from_scale(graph: Any) -> Normalisation | None:
    tensor = graph.Tensors(graph.Inputs(0))
    given = tensor.Quantization()
    if tensor.Type() not in _LOWEST or not (given and given.ScaleLength() and given.Scale(0)):
        return None
    zero_point = given.ZeroPoint(0) if given.ZeroPointLength() else 0
    return Normalisation((zero_point - _LOWEST[tensor.Type()],), (1 / given.Scale(0),))
