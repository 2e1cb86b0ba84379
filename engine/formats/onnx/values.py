"""Writes layouts, constants and attribute values into ONNX messages."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from opscope.engine.dialects.onnx.types import TYPE_NUMBERS
from opscope.engine.errors import UnsupportedError
from opscope.engine.formats.onnx.tensors import PACKED_BITS, TensorOrigin, TensorReader
from opscope.engine.formats.onnx.wire import LARGE, bytes_of, new_key, set_text, text_of
from opscope.engine.graph.dims import Dim, Unknown
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import AttributeReference
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor

_Kind = onnx.AttributeProto
_ABOUT_A_TENSOR = ("name", "doc_string", "metadata_props", "external_data", "data_location")
_ABOUT_AN_ATTRIBUTE = ("name", "doc_string")


def write_layout(proto: onnx.TypeProto, layout: Layout) -> None:
    """Patch the type, keeping denotations and the spelling of whatever stays the same."""
    for container in layout.container.split():
        if container == "map":
            return  # a layout does not say what a map holds
        proto = getattr(proto, f"{container}_type").elem_type
    if layout.dtype is None and layout.shape is None:
        return
    tensor: Any = (
        proto.sparse_tensor_type if proto.HasField("sparse_tensor_type") else proto.tensor_type
    )
    if layout.dtype is not None:
        tensor.elem_type = _type_number(layout.dtype)
    if layout.shape is None or len(tensor.shape.dim) != len(layout.shape):
        tensor.ClearField("shape")
    if layout.shape is not None:
        tensor.shape.SetInParent()
        dims = tensor.shape.dim or [tensor.shape.dim.add() for _ in layout.shape]
        for stored, dim in zip(dims, layout.shape, strict=True):
            _write_dim(stored, dim)


def _write_dim(proto: onnx.TensorShapeProto.Dimension, dim: Dim) -> None:
    if isinstance(dim, int | np.integer):
        proto.dim_value = int(dim)
    elif not isinstance(dim, Unknown):
        set_text(proto, "dim_param", str(dim))
    elif proto.dim_param != "?" and proto.dim_value >= 0:
        proto.ClearField("value")


def _type_number(dtype: np.dtype[Any]) -> int:
    if dtype not in TYPE_NUMBERS:
        raise UnsupportedError(f"ONNX has no element type {dtype}")
    return TYPE_NUMBERS[dtype]


def rename(proto: Any, name: str) -> None:
    if text_of(proto.name) != name:
        set_text(proto, "name", name)


def _keep_only(proto: Any, fields: tuple[str, ...]) -> None:
    for field, _ in proto.ListFields():
        if field.name not in fields:
            proto.ClearField(field.name)


class ValueWriter:
    """`weights` gathers the raw data that the keys in the written messages stand for."""

    def __init__(self, source: TensorReader) -> None:
        self._source = source
        self.weights = dict(source.weights)

    def stored(self, tensor: Tensor) -> Any:
        """The message that the tensor was read from, if that was in this model's file."""
        origin = tensor.origin
        is_ours = isinstance(origin, TensorOrigin) and origin.reader is self._source
        return origin.proto if is_ours else None

    def tensor(self, proto: onnx.TensorProto | onnx.SparseTensorProto, tensor: Tensor) -> None:
        """`proto` is empty, or a copy of what the tensor replaces, whose description is kept."""
        if isinstance(stored := self.stored(tensor), type(proto)):
            proto.CopyFrom(stored)
        elif isinstance(proto, onnx.TensorProto):
            self._dense(proto, tensor.array)
        else:
            array = tensor.array
            where = np.flatnonzero(array)
            values = array.reshape(-1)[where]
            if len(proto.indices.dims) == 2 and array.ndim:
                where = np.stack(np.unravel_index(where, array.shape), axis=1)
            proto.dims[:] = array.shape
            self._dense(proto.values, values)
            self._dense(proto.indices, where.astype(np.int64))

    def attribute(self, proto: onnx.AttributeProto, value: Any, kind: int) -> None:
        """`kind` is what the schema or the file says, or 0 to go by the value."""
        if isinstance(value, AttributeReference):
            _keep_only(proto, _ABOUT_AN_ATTRIBUTE)
            set_text(proto, "ref_attr_name", value.name)
            proto.type = kind  # type: ignore[assignment]
            return
        kind = _kind_of(value, kind)
        _keep_only(proto, (*_ABOUT_AN_ATTRIBUTE, _TENSOR_FIELDS.get(kind, "")))
        proto.type = kind  # type: ignore[assignment]
        match kind:
            case _Kind.INT:
                proto.i = value
            case _Kind.FLOAT:
                proto.f = value
            case _Kind.STRING:
                proto.s = bytes_of(value)
            case _Kind.INTS:
                proto.ints.extend(value)
            case _Kind.FLOATS:
                proto.floats.extend(value)
            case _Kind.STRINGS:
                proto.strings.extend(map(bytes_of, value))
            case _Kind.TENSOR | _Kind.SPARSE_TENSOR:
                self.tensor(getattr(proto, _TENSOR_FIELDS[kind]), value)
            case _Kind.TENSORS:
                for item in value:
                    self.tensor(proto.tensors.add(), item)
            case _Kind.TYPE_PROTO:
                write_layout(proto.tp, value)

    def _dense(self, proto: onnx.TensorProto, array: Array) -> None:
        _keep_only(proto, _ABOUT_A_TENSOR)
        proto.dims.extend(array.shape)
        proto.data_type = _type_number(array.dtype)
        if array.dtype.hasobject or not array.size:
            store_inside(proto)
        if array.dtype.hasobject:
            proto.string_data.extend(map(bytes_of, array.flat))
            return
        if proto.data_type in PACKED_BITS:
            raw = memoryview(numpy_helper.from_array(array).raw_data)
        else:
            raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        if len(raw) < LARGE:
            proto.raw_data = bytes(raw)
        else:
            proto.raw_data = key = new_key()
            self.weights[key] = raw


def store_inside(proto: onnx.TensorProto) -> None:
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        proto.ClearField("external_data")
        proto.ClearField("data_location")


_TENSOR_FIELDS: dict[int, str] = {_Kind.TENSOR: "t", _Kind.SPARSE_TENSOR: "sparse_tensor"}


def _kind_of(value: Any, expected: int) -> int:
    if isinstance(value, Layout):
        return _Kind.TYPE_PROTO
    is_list = isinstance(value, tuple)
    items = value if is_list else (value,)
    if not items:
        return expected or _Kind.INTS
    if isinstance(items[0], Tensor):
        single = expected if expected == _Kind.SPARSE_TENSOR else _Kind.TENSOR
        return _Kind.TENSORS if is_list else single
    if isinstance(items[0], str | bytes):
        return _Kind.STRINGS if is_list else _Kind.STRING
    if expected in (_Kind.FLOAT, _Kind.FLOATS) or any(isinstance(x, float) for x in items):
        return _Kind.FLOATS if is_list else _Kind.FLOAT
    return _Kind.INTS if is_list else _Kind.INT
