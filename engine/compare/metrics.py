"""How far one tensor is from another."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.difference import error_sums, same_words
from opscope.engine.ops.core.values import is_float, real_numbers
from opscope.engine.runtime.statistics import is_numeric


class Errors(NamedTuple):
    """`relative` is `absolute` over the reference's largest magnitude; `snr` is in decibels.

    `nonfinite` counts the places where NaN or Inf differ. `mismatch` says why two tensors cannot
    be measured against each other at all.
    """

    absolute: float = 0.0
    relative: float = 0.0
    cosine: float = 1.0
    snr: float = math.inf
    nonfinite: int = 0
    first_nonfinite: tuple[int, ...] | None = None
    mismatch: str = ""

    @property
    def is_zero(self) -> bool:
        return not (self.absolute or self.nonfinite or self.mismatch)

    @property
    def overall(self) -> float:
        """The relative error in the L2 norm, in which no single large value sets the scale."""
        return math.inf if self.nonfinite or self.mismatch else 10 ** min(-self.snr / 20, 300)

    def to_json(self) -> dict[str, Any]:
        """JSON has no infinity, so such a figure is null."""
        figures = {
            "max_abs_error": self.absolute,
            "max_rel_error": self.relative,
            "cosine": self.cosine,
            "snr_db": self.snr,
        }
        return {
            **{key: value if math.isfinite(value) else None for key, value in figures.items()},
            "nonfinite_mismatches": self.nonfinite,
            "first_nonfinite_mismatch": self.first_nonfinite,
            "mismatch": self.mismatch or None,
        }


def _unlike(why: str) -> Errors:
    return Errors(math.inf, math.inf, 0.0, -math.inf, mismatch=why)


def channel_orders(rank: int) -> list[tuple[int, ...]]:
    """The axes as they are, with the channels moved from last to second, and the reverse."""
    moved = [(0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)]
    return [tuple(range(rank)), *(moved if rank >= 3 else [])]


def axis_orders(shape: Sequence[Any], twin: Sequence[Any]) -> list[tuple[int, ...]]:
    """The orders of the twin's axes that give `shape`, axes of length 1 apart; its own first."""

    def long_axes(sizes: Sequence[Any]) -> list[Any]:
        return [size for size in sizes if size != 1]

    orders = channel_orders(len(twin))
    if len(twin) == 3:  # an image with no batch axis
        orders += [(2, 0, 1), (1, 2, 0)]
    wanted = long_axes(shape)
    return [
        order for order in dict.fromkeys(orders) if long_axes([twin[i] for i in order]) == wanted
    ]


def logical(value: Any) -> Any:
    return value.logical() if isinstance(value, Stored) else value


def holds(value: Any, test: Callable[[Array], Array]) -> bool:
    """Whether it is a tensor of floats, one of which passes the test."""
    array = logical(value)
    is_numbers = isinstance(array, np.ndarray) and is_float(array.dtype)
    return is_numbers and bool(test(real_numbers(array)).any())


def line_up(value: Any, twin: Any) -> Any:
    """The twin with its axes arranged as the value's are, if they can be."""
    if not hasattr(value, "shape") or not hasattr(twin, "shape"):
        return twin
    orders = axis_orders(value.shape, twin.shape)
    if not orders or (len(orders) == 1 and value.shape == twin.shape):
        return twin
    options = [logical(twin).transpose(order).reshape(value.shape) for order in orders]
    if len(options) > 1 and measure(value, options[0]).cosine < 0.9:
        # The sizes do not tell NHWC from NCHW. Only a close fit overrules the order as it stands.
        return next((other for other in options if measure(value, other).cosine > 0.99), options[0])
    return options[0]


def subtracted(value: Any, reference: Any) -> Array | None:
    """Zero where both have the same NaN or Inf. None unless both are numbers of one shape."""
    arrays = value, reference
    if not all(isinstance(x, np.ndarray) and is_numeric(x) for x in arrays):
        return None
    if value.shape != reference.shape:
        return None
    got, want = (real_numbers(x) for x in arrays)
    with np.errstate(all="ignore"):
        difference = np.subtract(got, want, dtype=np.result_type(got, want, np.float32))
    return np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, difference)


def measure(value: Any, reference: Any) -> Errors:
    """Both are in the same order of axes."""
    blocked = isinstance(value, Stored) and isinstance(reference, Stored)
    if blocked and value.layout == reference.layout and not value.layout.padding:
        errors = _measure_arrays(value.buffer, reference.buffer)  # spare lanes hold 0 in both
        if not errors.nonfinite:
            return errors
    value, reference = logical(value), logical(reference)
    if isinstance(value, list) and isinstance(reference, list):
        if len(value) != len(reference):
            return _unlike(f"it has {len(value)} items, the reference {len(reference)}")
        each = map(measure, value, reference)
        return max(each, key=lambda e: (e.nonfinite, e.relative), default=Errors())
    if isinstance(value, dict) and isinstance(reference, dict) and value.keys() == reference.keys():
        return measure(*(np.array([side[key] for key in value]) for side in (value, reference)))
    if not isinstance(value, np.ndarray) or not isinstance(reference, np.ndarray):
        return Errors() if value is reference else _unlike("the two are of different kinds")
    if value.shape != reference.shape:
        return _unlike(
            f"it is {format_shape(value.shape)}, the reference {format_shape(reference.shape)}"
        )
    return _measure_arrays(value, reference)


def _measure_arrays(value: Array, reference: Array) -> Errors:
    if not is_numeric(value) or not is_numeric(reference):
        count = np.count_nonzero(value.astype(object) != reference.astype(object))
        return _unlike(f"{count} of its strings differ") if count else Errors()
    got, want = readable(value), readable(reference)
    if got.dtype == want.dtype and same_words(got.view(np.uint8), want.view(np.uint8)):
        return Errors()
    if "c" in (got.dtype.kind, want.dtype.kind):
        got, want = (x.astype(np.complex128).view(np.float64) for x in (got, want))
    got, want = real_numbers(got), real_numbers(want)
    whole = got.dtype.kind in "iu" and want.dtype.kind in "iu" and bool((got != want).any())
    common = np.float32 if got.dtype == want.dtype == np.float32 else np.float64
    worst, scale, noise, got_power, want_power, product, nonfinite, first = error_sums(
        readable(got.astype(common, copy=False)), readable(want.astype(common, copy=False))
    )
    worst = max(worst, float(whole))  # large integers can differ and be the same float
    norms = math.sqrt(got_power) * math.sqrt(want_power)
    with np.errstate(all="ignore"):
        relative = float(np.divide(worst, scale)) if worst else 0.0
        snr = float(10 * np.log10(np.divide(want_power, noise))) if noise else math.inf
    cosine = max(-1.0, min(1.0, product / norms)) if norms else float(not worst)
    place = np.unravel_index(first * value.size // got.size, value.shape) if nonfinite else None
    return Errors(worst, relative, cosine, snr, nonfinite, place and tuple(map(int, place)))
