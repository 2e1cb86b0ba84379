"""ONNX tensors and types, as lazy constants and layouts."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from opscope.engine import limits
from opscope.engine.dialects.onnx.types import DTYPES
from opscope.engine.errors import FileError
from opscope.engine.formats.files.weights_file import WeightsFile
from opscope.engine.formats.onnx.wire import text_of
from opscope.engine.graph.dims import Dim, Unknown, symbol
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor

_Type = onnx.TensorProto
_OPAQUE = np.dtype("V1")  # stands for a type newer than this version of onnx
PACKED_BITS: dict[int, int] = {
    **dict.fromkeys((_Type.INT2, _Type.UINT2), 2),
    **dict.fromkeys((_Type.INT4, _Type.UINT4, _Type.FLOAT4E2M1), 4),
    **dict.fromkeys((_Type.FLOAT6E2M3, _Type.FLOAT6E3M2), 6),
}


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
        shape = tuple([_read_dim(dim, info) for dim in tensor.shape.dim])
        limits.RANK.check(len(shape), f"'{text_of(info.name)}'")
    return Layout(DTYPES.get(tensor.elem_type), shape, container=" ".join(containers))


def _read_dim(dim: onnx.TensorShapeProto.Dimension, info: onnx.ValueInfoProto) -> Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    # Exporters write "?" on unrelated axes, so it is not the name of one size.
    if dim.dim_param not in ("", "?"):
        return symbol(text_of(dim.dim_param))
    return Unknown(f"'{text_of(info.name)}' leaves it open")


def byte_count(proto: onnx.TensorProto) -> int:
    """The length of the tensor's data in raw form."""
    bits = PACKED_BITS.get(proto.data_type) or 8 * DTYPES.get(proto.data_type, _OPAQUE).itemsize
    return -(-math.prod(proto.dims) * bits // 8)


class Reference(NamedTuple):
    """Where an external tensor lies. A number that cannot be read is -1."""

    location: str
    offset: int
    length: int

    @classmethod
    def of(cls, proto: onnx.TensorProto) -> Reference:
        entries = {entry.key: text_of(entry.value) for entry in proto.external_data}
        numbers = (entries.get("offset") or "0", entries.get("length") or str(byte_count(proto)))
        offset, length = (int(n) if n.strip().isdecimal() and len(n) < 20 else -1 for n in numbers)
        return cls(entries.get("location", ""), offset, length or byte_count(proto))


class TensorOrigin(NamedTuple):
    proto: Any  # a TensorProto or a SparseTensorProto
    reader: TensorReader


class TensorReader:
    """`weights` holds the raw data that `onnx_wire` took out of the file."""

    def __init__(self, path: Path | None, weights: dict[bytes, memoryview]) -> None:
        self._path = path or Path("model.onnx")
        self.weights = weights
        self.files: dict[str, WeightsFile] = {}

    def dense(self, proto: onnx.TensorProto) -> Tensor:
        dtype, shape, missing = self._header(proto, tuple(proto.dims))
        if proto.data_location == _Type.EXTERNAL:
            location, offset, length = Reference.of(proto)
            if location not in self.files:
                self.files[location] = WeightsFile(self._path, location, self.files.values())
            file = self.files[location]
            if min(offset, length) < 0 or dtype.hasobject:
                missing = _damaged(proto, "its place in the weights file cannot be read")
            missing = missing or file.span_problem(offset, length) or _misfit(proto, length)

            def decode() -> Array:
                return _from_raw(proto, file.span(offset, length))

            return self._lazy(proto, dtype, shape, missing, decode, file.check_map)
        if proto.HasField("raw_data") and not dtype.hasobject:
            raw = self.weights.get(stored := proto.raw_data, stored)
            missing = missing or _misfit(proto, len(raw))
            return self._lazy(proto, dtype, shape, missing, lambda: _from_raw(proto, raw))
        return self._lazy(proto, dtype, shape, missing, lambda: _from_fields(proto))

    def sparse(self, proto: onnx.SparseTensorProto) -> Tensor:
        dtype, shape, missing = self._header(proto.values, tuple(proto.dims))
        values, indices = self.dense(proto.values), self.dense(proto.indices)

        def load() -> Array:
            dense = np.full(shape, "", dtype) if dtype.hasobject else np.zeros(shape, dtype)
            if values.size:
                where = indices.array
                if where.min() < 0:
                    raise ValueError("an index is negative")
                flat = np.ravel_multi_index(tuple(where.T), shape) if where.ndim == 2 else where
                dense.reshape(-1)[flat] = values.array
            return dense

        tensor = self._lazy(proto.values, dtype, shape, missing or values.missing, load)
        tensor.origin = TensorOrigin(proto, self)
        return tensor

    def _header(
        self, proto: onnx.TensorProto, shape: tuple[int, ...]
    ) -> tuple[np.dtype[Any], tuple[int, ...], str]:
        subject, dtype = f"'{text_of(proto.name)}'", DTYPES.get(proto.data_type, _OPAQUE)
        if min(shape, default=0) < 0:
            raise FileError(self._path, f"it is damaged: {subject} has a negative size")
        limits.RANK.check(len(shape), subject)
        limits.TENSOR_BYTES.check(math.prod(filter(None, shape)) * dtype.itemsize, subject)
        unknown = f"{subject} has the unknown element type {proto.data_type}"
        return dtype, shape, unknown if dtype is _OPAQUE else ""

    def _lazy(
        self,
        proto: onnx.TensorProto,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        missing: str,
        decode: Callable[[], Array],
        check: Callable[[], object] | None = None,
    ) -> Tensor:
        def load() -> Array:
            if missing:
                raise FileError(self._path, missing)
            try:
                return decode().reshape(shape)
            except (ValueError, TypeError, IndexError, OverflowError) as error:
                raise FileError(self._path, _damaged(proto, str(error))) from error
            except MemoryError as error:
                name = text_of(proto.name)
                raise FileError(self._path, f"'{name}' does not fit in memory") from error

        return Tensor(dtype, shape, load, TensorOrigin(proto, self), missing, check)


def _damaged(proto: onnx.TensorProto, how: str) -> str:
    return f"the data of '{text_of(proto.name)}' is damaged: {how}"


def _misfit(proto: onnx.TensorProto, length: int) -> str:
    needed = byte_count(proto)
    return "" if length == needed else _damaged(proto, f"it has {length:,} bytes, not {needed:,}")


def _from_raw(proto: onnx.TensorProto, raw: bytes | memoryview) -> Array:
    if proto.data_type in PACKED_BITS:
        packed = _Type(dims=proto.dims, data_type=proto.data_type, raw_data=bytes(raw))
        return numpy_helper.to_array(packed)
    # A view, unless the file has put the data where its type may not lie.
    return np.require(np.frombuffer(raw, DTYPES[proto.data_type]), requirements="A")


def _from_fields(proto: onnx.TensorProto) -> Array:
    if proto.data_type == _Type.STRING:
        return np.array([text_of(item) for item in proto.string_data], object)
    return numpy_helper.to_array(proto)
