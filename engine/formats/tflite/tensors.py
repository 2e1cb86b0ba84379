"""A tensor's layout, scales and contents."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from opscope.engine import limits
from opscope.engine.dialects.tflite.options import DTYPES, TYPE_NAMES
from opscope.engine.errors import FileError, GraphError
from opscope.engine.formats.tflite.origins import MalformedError, TensorOrigin
from opscope.engine.graph.dims import Unknown, format_shape
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.scaling import Scaling
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor

PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
FREE = Unknown("the file leaves it free")


def listed(vector: Any) -> list[Any]:
    """A flatbuffer leaves an empty vector out."""
    return [] if vector is None else vector.tolist() if isinstance(vector, np.ndarray) else vector


def item(vector: Any, index: int, what: str) -> Any:
    count = 0 if vector is None else len(vector)
    if not 0 <= index < count:
        raise MalformedError(f"it refers to {what} {index}, and has {count}")
    return vector[index]


def text(string: bytes | None) -> str:
    return (string or b"").decode(errors="replace")


def dtype_of(table: Any) -> np.dtype[Any] | None:
    return DTYPES.get(TYPE_NAMES.get(table.type, ""))


def layout_of(table: Any, name: str) -> Layout:
    """Old files write an unknown shape as they write a scalar's, so neither is taken as known."""
    sizes, signature = listed(table.shape), listed(table.shapeSignature)
    limits.RANK.check(len(sizes), f"the tensor '{name}'")
    if len(signature) == len(sizes):
        sizes = [free if free < 0 else size for size, free in zip(sizes, signature, strict=True)]
    shape = tuple(FREE if size < 0 else size for size in sizes)
    return Layout(dtype_of(table), shape if shape or table.hasRank else None)


class Tensors:
    """Reads those of one file. `notes` collects what deserves a warning."""

    def __init__(self, path: Path, data: bytes, root: Any) -> None:
        self._path, self._data, self._root = path, data, root
        self.notes: list[str] = []
        self.misplaced_scales: list[str] = []

    def stored(self, table: Any, name: str) -> Array:
        """Its bytes, which lie in the flatbuffer or past it."""
        if not table.buffer and not self._root.buffers:
            return np.empty(0, np.uint8)
        buffer = item(self._root.buffers, table.buffer, "buffer")
        if buffer.offset <= 1:
            return np.empty(0, np.uint8) if buffer.data is None else buffer.data
        if buffer.offset + buffer.size > len(self._data):
            raise MalformedError(
                f"it is truncated: it has {len(self._data):,} bytes, "
                f"and '{name}' ends at byte {buffer.offset + buffer.size:,}"
            )
        return np.frombuffer(self._data, np.uint8, buffer.size, buffer.offset)

    def constant(self, origin: TensorOrigin, name: str, scaling: Scaling | None) -> Tensor | None:
        """None if it holds nothing. A variable tensor is the state that a first run starts from."""
        table = origin.table
        raw, dtype, shape = self.stored(table, name), dtype_of(table), tuple(listed(table.shape))
        count, is_sparse = math.prod(shape), table.sparsity is not None
        if not (raw.size or table.isVariable or table.externalBuffer or is_sparse or count == 0):
            return None
        if min(shape, default=0) < 0:
            raise MalformedError(f"the constant '{name}' has the shape {format_shape(shape)}")
        if dtype is None:
            kind = TYPE_NAMES.get(table.type, table.type)
            return self._missing(np.dtype(np.uint8), shape, origin, f"the type {kind} is unknown")
        size = math.prod(max(n, 1) for n in shape) * dtype.itemsize
        limits.MEMORY_BYTES.check(size, f"the constant '{name}'")
        if table.externalBuffer:
            return self._missing(
                dtype, shape, origin, "weights in another file are not implemented"
            )
        if not raw.size and not is_sparse:
            # LiteRT starts only an int8 state at its zero point.
            start = scaling.zero_point if scaling and dtype == np.int8 else 0
            return Tensor(dtype, shape, lambda: np.full(shape, start).astype(dtype), origin)
        needed = -(-count * PACKED_BITS.get(dtype.name, 8 * dtype.itemsize) // 8)
        if raw.size < needed and not is_sparse and not dtype.hasobject:
            raise MalformedError(
                f"the constant '{name}' is {Layout(dtype, shape)}, which takes {needed:,} bytes, "
                f"and its buffer has {raw.size:,}"
            )

        def load() -> Array:
            try:
                if dtype.hasobject:
                    return _strings(raw, count)
                values = _numbers(raw, dtype)
                return _dense(values, shape, table.sparsity) if is_sparse else values[:count]
            except MalformedError as error:
                raise FileError(self._path, f"the constant '{name}' is damaged: {error}") from None

        return Tensor(dtype, shape, load, origin)

    def _missing(self, dtype: Any, shape: Any, origin: TensorOrigin, reason: str) -> Tensor:
        def load() -> Array:
            raise FileError(self._path, reason)

        return Tensor(dtype, shape, load, origin, reason)

    def scaling(self, table: Any, name: str, siblings: list[Any]) -> Scaling | None:
        """Converters also leave ranges on float tensors, and a scale of 0 on plain integers."""
        given, dtype = table.quantization, dtype_of(table)
        if given is None or dtype is None or "int" not in dtype.name:
            return None
        shape, axis, block = tuple(listed(table.shape)), given.quantizedDimension, 0
        scales, zeros = given.scale, given.zeroPoint
        if hasattr(given.details, "scales"):
            has_other_axes = hasattr(given.details, "quantizedDimensions")
            if len(shape) != 2 or given.details.blockSize < 1 or has_other_axes:
                self.notes.append(f"the scales of '{name}' are in a form that is not implemented")
                return None
            axis, block = 1, given.details.blockSize
            scales, zeros = (
                None if index < 0 else self._array(item(siblings, index, "tensor"), name)
                for index in (given.details.scales, given.details.zeroPoints)
            )
        if scales is None or not scales.astype(np.float32).any():
            return None
        zeros = np.zeros(1) if zeros is None or not zeros.size else zeros
        if zeros.size not in (1, scales.size):
            raise MalformedError(f"'{name}' has {scales.size} scales and {zeros.size} zero points")
        if scales.size > 1 and len(shape) == 1 and axis:
            self.misplaced_scales.append(name)
            axis = 0
        scaling = Scaling.of(dtype, scales, zeros, max(axis, 0), block)
        if not (np.isfinite(scaling.scales) & (scaling.scales >= 0)).all():
            raise MalformedError(f"'{name}' has a scale that is negative or not finite")
        if np.abs(scaling.zero_points.astype(np.float64)).max() >= 2**31:
            raise MalformedError(f"'{name}' has a zero point that does not fit in 32 bits")
        try:
            if shape:  # that of a result may be left out
                scaling.shape_for(shape)
        except GraphError as error:
            raise MalformedError(f"in the tensor '{name}', {error}") from None
        return scaling

    def _array(self, table: Any, name: str) -> Array:
        tensor = self.constant(TensorOrigin(0, 0, table), f"{name}'s scales", None)
        if tensor is None or tensor.dtype.kind in "Oc":
            raise MalformedError(f"the scales of '{name}' are not constant numbers")
        return tensor.array


def _numbers(raw: Array, dtype: np.dtype[Any]) -> Array:
    if bits := PACKED_BITS.get(dtype.name):
        # The first element is in the lowest bits. Shifting up and back extends the sign.
        raised = raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        signed = ml_dtypes.iinfo(dtype).min < 0
        return ((raised.view(np.int8) if signed else raised) >> (8 - bits)).ravel().astype(dtype)
    if dtype.kind == "b":
        return raw != 0
    return np.require(raw[: raw.size - raw.size % dtype.itemsize].view(dtype), requirements="A")


def _strings(raw: Array, count: int) -> Array:
    """Their number, where each starts, where the last ends, and then the text."""
    header = _numbers(raw[: 4 * (count + 2)], np.dtype(np.int32)).tolist()
    if len(header) < count + 2 or header[0] != count:
        raise MalformedError(f"it does not hold {count} strings")
    if header[1:] != sorted(header[1:]) or header[1] < 0 or header[-1] > raw.size:
        raise MalformedError("its strings lie outside its buffer")
    spans = zip(header[1:], header[2:], strict=False)
    return np.array([text(raw[start:end].tobytes()) for start, end in spans], object)


def _dense(values: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
    """Each level of the traversal is dense, or lists for each position so far those it has."""
    order, blocked = listed(sparsity.traversalOrder), listed(sparsity.blockMap)
    levels, rank = listed(sparsity.dimMetadata), len(shape)
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
        raise MalformedError("its sparse levels do not match its axes")
    sizes = [*shape, *(levels[order.index(rank + i)].denseSize for i in range(len(blocked)))]
    steps = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for axis, block in zip(blocked, sizes[rank:], strict=True):
        if not 0 <= axis < rank or block < 1 or sizes[axis] % block:
            raise MalformedError("its sparse blocks do not divide its axes")
        steps.append(steps[axis])
        sizes[axis], steps[axis] = sizes[axis] // block, steps[axis] * block
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if not level.format:
            places = np.add.outer(places, np.arange(sizes[axis]) * steps[axis]).ravel()
            continue
        ends, indices = (
            np.array(listed(vector and vector.values), np.int64)
            for vector in (level.arraySegments, level.arrayIndices)
        )
        counts = np.diff(ends)
        fits = len(counts) == len(places) and (counts >= 0).all() and counts.sum() == len(indices)
        if not fits or ((indices < 0) | (indices >= sizes[axis])).any():
            raise MalformedError("its sparse indices do not fit its shape")
        places = np.repeat(places, counts) + indices * steps[axis]
    if len(places) > len(values):
        raise MalformedError(f"it has {len(places)} sparse indices and {len(values)} values")
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[places] = values[: len(places)]
    return dense
