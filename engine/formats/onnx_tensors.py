"""ONNX tensors and types, as lazy constants and layouts."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from opscope.engine.dialects.onnx.types import DTYPES
from opscope.engine.errors import FileError
from opscope.engine.graph.dims import Dim, Unknown, symbol
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor


def read_layout(info: onnx.ValueInfoProto) -> Layout:
    kind, containers = info.type, []
    while (field := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        containers.append(field.removesuffix("_type"))
        kind = getattr(kind, field).elem_type
    if field == "map_type":
        containers.append("map")
    tensor = kind.sparse_tensor_type if field == "sparse_tensor_type" else kind.tensor_type
    shape = None
    if tensor.HasField("shape"):
        shape = tuple(_read_dim(dim, info.name) for dim in tensor.shape.dim)
    return Layout(DTYPES.get(tensor.elem_type), shape, container=" ".join(containers))


def _read_dim(dim: onnx.TensorShapeProto.Dimension, tensor: str) -> Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    # Exporters write "?" on unrelated axes, so it is not the name of one size.
    if dim.dim_param not in ("", "?"):
        return symbol(dim.dim_param)
    return Unknown(f"'{tensor}' leaves it open")


class TensorReader:
    def __init__(self, path: Path | None) -> None:
        self._path = path or Path("model.onnx")

    def dense(self, proto: onnx.TensorProto) -> Tensor:
        dtype, shape = self._header(proto, tuple(proto.dims))
        if proto.data_location != onnx.TensorProto.EXTERNAL:
            return Tensor(dtype, shape, lambda: self._decode(proto), proto)
        entries = {entry.key: entry.value for entry in proto.external_data}
        file = self._path.parent / entries.get("location", "")
        missing = "" if file.is_file() else f"the weights file '{file.name}' is missing"

        def load() -> Array:
            if missing:
                raise FileError(file, "the weights file is missing")
            offset = int(entries.get("offset", 0))
            return np.fromfile(file, dtype, math.prod(shape), offset=offset)

        return Tensor(dtype, shape, load, proto, missing)

    def sparse(self, proto: onnx.SparseTensorProto) -> Tensor:
        dtype, shape = self._header(proto.values, tuple(proto.dims))

        def load() -> Array:
            dense, where = np.zeros(shape, dtype), self.dense(proto.indices).array
            target = dense if where.ndim == 2 else dense.reshape(-1)
            target[tuple(where.T) if where.ndim == 2 else where] = self.dense(proto.values).array
            return dense

        return Tensor(dtype, shape, load, proto)

    def _header(
        self, proto: onnx.TensorProto, shape: tuple[int, ...]
    ) -> tuple[np.dtype[Any], tuple[int, ...]]:
        if proto.data_type not in DTYPES:
            raise FileError(self._path, f"'{proto.name}' has the unknown type {proto.data_type}")
        if min(shape, default=0) < 0:
            raise FileError(self._path, f"'{proto.name}' has a negative size")
        return DTYPES[proto.data_type], shape

    def _decode(self, proto: onnx.TensorProto) -> Array:
        try:
            return numpy_helper.to_array(proto)
        except (ValueError, TypeError) as error:
            raise FileError(
                self._path, f"the data of '{proto.name}' is damaged ({error})"
            ) from error
