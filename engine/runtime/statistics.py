"""Summarises a tensor. The range, mean and spread are those of its finite elements."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.ops.core.values import real_numbers
from opscope.engine.runtime.two_threads import map_paired

_CHUNK = 1 << 17  # elements that stay in the cache from one pass to the next


@dataclass(frozen=True)
class Statistics:
    """`minimum` to `std` are None with no finite number. Complex numbers count by magnitude.

    A sequence has no `shape`, and its items count together.
    """

    dtype: str
    shape: tuple[int, ...] | None
    count: int = 0
    nbytes: int = 0
    minimum: float | None = None
    maximum: float | None = None
    mean: float | None = None
    std: float | None = None
    zeros: int = 0
    nan: int = 0
    positive_inf: int = 0
    negative_inf: int = 0

    @property
    def inf(self) -> int:
        return self.positive_inf + self.negative_inf

    @property
    def nonfinite(self) -> int:
        return self.nan + self.inf

    @property
    def magnitude(self) -> float:
        """The largest finite absolute value."""
        return max(abs(self.minimum or 0), abs(self.maximum or 0))

    @property
    def sparsity(self) -> float:
        return self.zeros / max(self.count, 1)

    @property
    def nonfinite_text(self) -> str:
        counts = (self.nan, "NaN"), (self.positive_inf, "+Inf"), (self.negative_inf, "-Inf")
        return ", ".join(f"{count:,} {kind}" for count, kind in counts if count)

    def to_json(self) -> dict[str, Any]:
        figures = {"min": self.minimum, "max": self.maximum, "mean": self.mean, "std": self.std}
        return {
            "dtype": self.dtype,
            "dims": None if self.shape is None else list(self.shape),
            **{k: v if v is not None and math.isfinite(v) else None for k, v in figures.items()},
            "count": self.count,
            "zeros": self.zeros,
            "nan": self.nan,
            "inf": self.inf,
        }

    def __str__(self) -> str:
        parts = [self.dtype if self.shape is None else f"{format_shape(self.shape)} {self.dtype}"]
        if self.mean is not None:
            parts.append(
                f"min {self.minimum:.6g}  max {self.maximum:.6g}  "
                f"mean {self.mean:.6g}  std {self.std:.6g}"
            )
        return "  ".join(filter(None, [*parts, self.nonfinite_text]))


def statistics_of(value: Any) -> Statistics:
    """Of an array, a `Stored` tensor, a sequence, a map or an empty optional."""
    arrays = list(_arrays_in(value))
    flats = [array.ravel("K") for array in arrays if is_numeric(array)]
    chunks = [flat[at : at + _CHUNK] for flat in flats for at in range(0, flat.size, _CHUNK)]
    tally = _Tally()
    for part in map_paired(_tally_of, chunks, sum(map(len, flats))):
        tally.add(part)
    if isinstance(value, np.ndarray | Stored):
        dtype, shape = type_name(value.dtype), value.shape
    else:
        kind = "map" if isinstance(value, dict) else "sequence"
        dtype, shape = "empty optional" if value is None else f"{kind} of {len(value)}", None
    held = [value.buffer] if isinstance(value, Stored) else arrays
    return Statistics(
        dtype,
        shape,
        sum(array.size for array in arrays),
        sum(array.nbytes for array in held),
        *tally.figures(),
        tally.zeros,
        tally.nan,
        tally.positive_inf,
        tally.negative_inf,
    )


def is_numeric(array: Array) -> bool:
    return array.dtype.kind not in "OUS"


def _arrays_in(value: Any) -> Iterator[Array]:
    if isinstance(value, Stored):
        yield value.buffer if value.buffer.size == math.prod(value.shape) else value.logical()
    elif isinstance(value, list):
        for item in value:
            yield from _arrays_in(item)
    elif value is not None:
        yield np.asarray(list(value.values()) if isinstance(value, dict) else value)


@dataclass
class _Tally:
    """`squares` are about the mean, so that a large offset does not swamp the spread."""

    finite: int = 0
    low: float = math.inf
    high: float = -math.inf
    mean: float = 0.0
    squares: float = 0.0
    zeros: int = 0
    nan: int = 0
    positive_inf: int = 0
    negative_inf: int = 0

    def add(self, other: _Tally) -> None:
        self.zeros += other.zeros
        self.nan += other.nan
        self.positive_inf += other.positive_inf
        self.negative_inf += other.negative_inf
        if other.finite:
            total, shift = self.finite + other.finite, other.mean - self.mean
            self.low, self.high = min(self.low, other.low), max(self.high, other.high)
            self.squares += other.squares + self.finite * shift * shift * other.finite / total
            self.mean += shift * (other.finite / total)
            self.finite = total

    def figures(self) -> tuple[float | None, float | None, float | None, float | None]:
        if not self.finite:
            return None, None, None, None
        return self.low, self.high, self.mean, math.sqrt(self.squares / self.finite)


@np.errstate(all="ignore")
def _tally_of(chunk: Array) -> _Tally:
    chunk = real_numbers(chunk)
    low, high = chunk.min().item(), chunk.max().item()
    if not (math.isfinite(low) and math.isfinite(high)):
        finite = chunk[np.isfinite(chunk)]
        tally = _tally_of(finite) if finite.size else _Tally()
        tally.nan = int(np.count_nonzero(np.isnan(chunk)))
        tally.positive_inf = int(np.count_nonzero(chunk == np.inf))
        tally.negative_inf = int(np.count_nonzero(chunk == -np.inf))
        return tally
    wide = chunk.astype(np.float64)
    mean = float(wide.sum()) / chunk.size
    wide -= mean
    squares = float(np.einsum("i,i", wide, wide))  # BLAS would leave its threads spinning
    return _Tally(chunk.size, low, high, mean, squares, int(np.count_nonzero(chunk == 0)))
