"""The array that a view shows, and what is worked out from it. This runs on a worker."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opscope.app.viewer.arrangement import Arrangement, Index, in_memory_order, suited
from opscope.engine.compiler.operations.packed import Packed
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.memory_format import FORMATS, PLAIN_FORMATS
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels.simd import W
from opscope.engine.ops.core.values import real_numbers
from opscope.engine.runtime.export import flattened
from opscope.engine.runtime.statistics import is_numeric, statistics_of

_BINS = 96
_CHUNK = 1 << 16


class Channels(NamedTuple):
    """Each field has an entry for each channel."""

    minimum: Array
    maximum: Array
    mean: Array
    std: Array
    zeros: Array
    nonfinite: Array


class Subject:
    """`raw` asks for a `Stored` tensor's memory, and `item` for one array of a sequence."""

    def __init__(
        self, value: Any, raw: bool = False, item: int = 0, channels_last: bool = False
    ) -> None:
        self._channels_last = channels_last
        self.padding: Array | None = None
        self.is_raw = raw and isinstance(value, Packed | Stored)
        if isinstance(value, Packed):  # a kernel's own order, which no format describes
            self.padding = None if raw else value.spare()
            value = value.buffer.reshape(-1, W) if raw else value.logical()
        self.stored = value if raw and isinstance(value, Stored) else None
        self.logical = value.logical() if isinstance(value, Stored) else value
        self.item = item
        self.items: list[str] = []
        if not isinstance(self.logical, np.ndarray):
            arrays = dict(flattened("item", value))
            self.items = list(arrays)
            self.logical = (
                list(arrays.values())[min(item, len(arrays) - 1)] if arrays else np.ones(0)
            )
        self.array: Array = self.stored.buffer if self.stored else self.logical
        self.numeric = is_numeric(self.array)
        self.numbers = real_numbers(self.array) if self.numeric else self.array
        self.statistics = statistics_of(self.logical)
        plain = f"{format_shape(self.logical.shape)} {type_name(self.logical.dtype)}"
        self.layout = (
            plain if isinstance(value, np.ndarray | Stored) else statistics_of(value).dtype
        )
        self.axis_names = [f"axis {axis}" for axis in range(self.array.ndim)]
        self._origins: Array | None = None  # for each element in memory, 1 + its logical offset
        if self.stored:
            self._map_memory(self.stored)

    @cached_property
    def has_padding(self) -> bool:
        return self.padding is not None and bool(self.padding.any())

    @property
    def lanes(self) -> int:
        """How many elements of raw memory make a block; 0 if it has none."""
        spec = self.stored and FORMATS[self.stored.layout.format]
        return spec.block if spec and spec.block > 1 else 0

    def arrangement(self) -> Arrangement:
        if self.stored:
            return in_memory_order(self.array.shape, self.stored.layout.format not in PLAIN_FORMATS)
        return suited(
            self.array.shape, self.numeric, self.array.dtype.kind in "iub", self._channels_last
        )

    def logical_index(self, index: Index) -> Index | None:
        """None for padding."""
        if self._origins is None:
            return index
        origin = self._origins[index]
        return _unravel(origin - 1, self.logical.shape) if origin else None

    def describe(self, index: Index) -> str:
        logical = self.logical_index(index)
        text = f"{'padding' if logical is None else list(logical)} = {self.array[index]!s}"
        if self.stored:
            return f"{text}   offset {np.ravel_multi_index(index, self.array.shape):,}"
        return text

    def find(self, what: str) -> Index | None:
        """The first "minimum", "maximum" or "nonfinite" element. NaN comes before Inf."""
        found, numbers = self.statistics, self.numbers
        if what == "nonfinite" and found.nonfinite:
            hits = np.isnan(numbers) if found.nan else np.isinf(numbers)
        elif what != "nonfinite" and found.mean is not None:
            hits = numbers == getattr(found, what)
        else:
            return None
        if self._origins is not None:
            hits &= self._origins != 0
        return _unravel(hits.argmax(), numbers.shape)

    @cached_property
    def histogram(self) -> Array:
        """Counts of the finite elements, in equal bins from the minimum to the maximum."""
        counts, found = np.zeros(_BINS, np.int64), self.statistics
        low, high = (found.minimum or 0) / 2, (found.maximum or 0) / 2  # halved against overflow
        flat = self.logical.reshape(-1)
        for start in range(0, flat.size if found.mean is not None else 0, _CHUNK):
            chunk = real_numbers(flat[start : start + _CHUNK]).astype(np.float64)
            chunk = chunk[np.isfinite(chunk)] if found.nonfinite else chunk
            bins = ((chunk / 2 - low) / (high - low or 1) * _BINS).astype(np.intp)
            counts += np.bincount(bins.clip(0, _BINS - 1), minlength=_BINS)
        return counts

    def channels(self, axis: int) -> Channels:
        numbers = np.moveaxis(np.atleast_1d(self.numbers), axis, 0)
        rows = numbers.reshape(len(numbers), -1)
        finite = np.isfinite(rows)
        counts = finite.sum(axis=1)
        with np.errstate(all="ignore"):
            kept = np.where(finite, rows, np.float32(np.nan))
            mean = np.nansum(kept, axis=1, dtype=np.float64) / counts
            std = np.sqrt(np.nansum(np.square(kept - mean[:, None]), axis=1) / counts)
        low, high = np.fmin.reduce(kept, axis=1), np.fmax.reduce(kept, axis=1)
        return Channels(low, high, mean, std, (rows == 0).mean(axis=1), rows.shape[1] - counts)

    def _map_memory(self, stored: Stored) -> None:
        layout, count = stored.layout, math.prod(stored.shape)
        offsets = np.arange(1, count + 1, dtype=np.min_scalar_type(count)).reshape(stored.shape)
        unfilled = layout._replace(padding=layout.padding._replace(fill=0))
        self._origins = Stored.from_logical(offsets, unfilled).buffer.reshape(stored.buffer.shape)
        self.padding = self._origins == 0
        self.layout = f"{layout}, {stored.buffer.nbytes:,} bytes"
        if layout.format not in PLAIN_FORMATS:
            order = FORMATS[layout.format].order
            self.axis_names = [f"{a.lower()} block" if a.isupper() else a for a in order]


def _unravel(offset: Any, shape: Index) -> Index:
    return tuple(map(int, np.unravel_index(offset, shape)))
