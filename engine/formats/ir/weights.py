"""The .bin file: constants read from it on first use, and edited ones placed into its copy."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opscope.engine import limits
from opscope.engine.dialects.ir.element_types import (
    NORMAL_FLOATS,
    ElementType,
    type_holding,
    type_named,
)
from opscope.engine.errors import FileError, UnsupportedError
from opscope.engine.formats.files.chunks import Chunk
from opscope.engine.formats.files.weights_file import WeightsFile
from opscope.engine.formats.ir.layers import MalformedError, whole_number
from opscope.engine.formats.ir.xml_text import Element
from opscope.engine.formats.narrowing import narrowed
from opscope.engine.formats.signatures import LFS_POINTER, is_lfs_pointer, sibling
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor


class Span(NamedTuple):
    """Where a constant lies. `holder` is the element that says so."""

    file: WeightsFile
    offset: int
    size: int
    type: ElementType
    holder: Element = None


def weights_beside(path: Path) -> WeightsFile:
    file = WeightsFile(path, sibling(path, ".bin").name)
    if file.stamp and is_lfs_pointer(file.path):
        file.problem, file.stamp = f"the weights file '{file.location}' is {LFS_POINTER}", None
    return file


def read_constant(
    file: WeightsFile, holder: Element, kind: ElementType, shape: tuple[int, ...], widen: bool
) -> Tensor:
    offset, size = whole_number(holder, "offset"), whole_number(holder, "size")
    if min(offset, size, *shape) < 0:
        raise MalformedError(holder, "a constant has a negative offset or size")
    count, dtype = math.prod(shape), kind.computed if widen else kind.dtype
    limits.TENSOR_BYTES.check(count * dtype.itemsize, f"the constant on line {holder.sourceline}")
    if count and size != (needed := -(-count * kind.bits // 8)):
        message = (
            f"{format_shape(shape)} {kind.name} takes {needed:,} bytes, but 'size' is {size:,}"
        )
        raise MalformedError(holder, message)

    def load() -> Array:
        if not count:
            return np.empty(0, dtype)
        return np.require(_decode(file.span(offset, size), kind)[:count], dtype, "A")

    missing = file.span_problem(offset, size) if count else ""
    return Tensor(
        dtype, shape, load, Span(file, offset, size, kind, holder), missing, file.check_map
    )


def _decode(data: memoryview, kind: ElementType) -> Array:
    raw = np.frombuffer(data, np.uint8)
    if kind.bits == 1:
        return np.unpackbits(raw)
    if kind.bits < 8:
        codes = _unpacked(raw, kind.bits)
        return NORMAL_FLOATS[codes] if kind.name == "nf4" else codes.view(kind.dtype)
    return raw != 0 if kind.dtype == bool else raw.view(kind.dtype)


def _unpacked(raw: Array, bits: int) -> Array:
    """Codes follow each other from the lowest bit on, and those of 3 or 6 bits straddle bytes."""
    period = math.lcm(bits, 8) // 8
    groups = np.pad(raw, (0, -raw.size % period)).reshape(-1, period)
    codes = np.empty((len(groups), 8 * period // bits), np.uint8)
    for place in range(codes.shape[1]):
        byte, shift = divmod(place * bits, 8)
        code = groups[:, byte] >> shift
        if shift + bits > 8:
            code |= groups[:, byte + 1] << (8 - shift)
        codes[:, place] = code & (2**bits - 1)
    return codes.ravel()


def _encode(array: Array, kind: ElementType, name: str) -> bytes:
    values = narrowed(array, kind.dtype, name).ravel()
    if kind.bits < 8:
        bits = np.unpackbits(values.view(np.uint8)[:, None], 1, kind.bits, "little")
        values = np.packbits(bits, bitorder="little")
    return values.tobytes()


def stored_type(dtype: Any, half: bool, name: str) -> ElementType:
    """The element type of a tensor in a file, or in a half-precision part of one."""
    kind = type_named("f16") if half and dtype == np.float32 else type_holding(dtype)
    if kind is None:
        found = "no type" if dtype is None else f"the type {type_name(dtype)}"
        raise UnsupportedError(f"'{name}' has {found}, which IR cannot hold")
    return kind


class EditedWeights:
    """The file as it was opened, with new constants over those they replace, or after its end."""

    def __init__(self, file: WeightsFile, kept: Iterable[Tensor]) -> None:
        self._file, self._end = file, file.stamp.size if file.stamp else 0
        self._used = [span for tensor in kept if (span := self.span_of(tensor))]
        self._patches: dict[int, bytes] = {}
        self._placed: dict[tuple[int, str], Span] = {}

    def span_of(self, tensor: Tensor | None) -> Span | None:
        origin = tensor and tensor.origin
        return origin if isinstance(origin, Span) and origin.file is self._file else None

    def place(self, name: str, tensor: Tensor, kind: ElementType, old: Tensor | None) -> Span:
        if span := self.span_of(tensor) or self._placed.get((tensor.token, kind.name)):
            return span
        for used in self._used:
            if problem := self._file.span_problem(used.offset, used.size):
                raise FileError(self._file.path, f"'{name}' cannot be saved, because {problem}")
        data, vacated = _encode(tensor.array, kind, name), self.span_of(old)
        if vacated and vacated.size == len(data) and self._is_free(vacated):
            offset = vacated.offset
        else:
            offset = self._end + -self._end % 8
            self._end = offset + len(data)
        if data:
            self._patches[offset] = data
        span = self._placed[tensor.token, kind.name] = Span(self._file, offset, len(data), kind)
        return span

    @property
    def exists(self) -> bool:
        return bool(self._file.stamp or self._patches)

    def chunks(self) -> Iterator[Chunk]:
        old, position = self._file.contents() if self._file.stamp else memoryview(b""), 0
        for offset, data in sorted(self._patches.items()):
            yield (kept := old[position:offset])
            yield bytes(offset - position - len(kept))
            yield data
            position = offset + len(data)
        yield old[position:]

    def _is_free(self, span: Span) -> bool:
        """Converters store equal constants once, so another may share these bytes."""
        return not self._file.span_problem(span.offset, span.size) and not any(
            other.offset < span.offset + span.size and span.offset < other.offset + other.size
            for other in (*self._used, *self._placed.values())
        )
