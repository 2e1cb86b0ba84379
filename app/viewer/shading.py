"""Turns numbers into colours, and many elements into one pixel without hiding the odd one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from opscope.app import theme
from opscope.engine.graph.stored import Array
from opscope.engine.runtime.two_threads import map_paired

if TYPE_CHECKING:
    from opscope.engine.runtime.statistics import Statistics

COLOUR_MAPS = {
    "auto": "Automatic",
    "sequential": "Sequential",
    "diverging": "Diverging",
    "grey": "Grey",
}
RANGES = {
    "full": "Minimum to maximum",
    "percentile": "1st to 99th percentile",
    "log": "Symmetric log",
}
_SAMPLE = 200_003  # elements that a percentile is taken from
_LOG_DECADES = 4
_SHORT_RUN = 16  # numpy reduces shorter runs more slowly than it merges their columns


@dataclass(frozen=True)
class Shading:
    """Below `linear` a logarithmic range is linear; 0 makes all of it so."""

    ramp: tuple[str, ...]
    low: float
    high: float
    centre: float  # of merged elements, the one furthest from here is shown
    linear: float = 0.0

    def fractions(self, values: Array) -> Array:
        """From 0 to 1 along the ramp; arbitrary for NaN."""
        wide = values.dtype.itemsize > 4 or not 1e-30 < self.high - self.low < 1e30
        kind: Any = np.float64 if wide else np.float32
        with np.errstate(all="ignore"):
            low, high = self._warp(np.array([self.low, self.high], kind)) / 2
            scaled = (self._warp(values.astype(kind, copy=False)) / 2 - low) / (high - low or 1)
            return np.fmin(np.fmax(scaled, 0), 1)

    def colours(self, planes: Array) -> Array:
        """Packed RGBA for one plane, or for red, green and blue planes."""
        steps = (self.fractions(planes) * 255 + 0.5).astype(np.uint8)
        if len(planes) == 1:
            pixels = _table(self.ramp).take(steps[0])
        else:
            opaque = np.full_like(steps[0], 255)
            pixels = np.stack([*steps[:3], opaque], axis=-1).view(np.uint32)[..., 0]
        if planes.dtype.kind == "f" and not np.isfinite(planes).all():
            for kind, test in (("-Inf", np.isneginf), ("+Inf", np.isposinf), ("NaN", np.isnan)):
                pixels[test(planes).any(axis=0)] = packed(theme.ELEMENT_COLOURS[kind])
        return pixels

    def _warp(self, values: Array) -> Array:
        if not self.linear:
            return values
        return np.sign(values) * np.log1p(np.abs(values) / self.linear)


def shading_for(
    numbers: Array, found: Statistics, colour_map: str = "auto", extent: str = "full"
) -> Shading:
    low, high, mean = float(found.minimum or 0), float(found.maximum or 0), found.mean or 0.0
    if colour_map == "auto":
        colour_map = "diverging" if min(-low, high) > 0.2 * max(-low, high) else "sequential"
    if extent == "percentile" and found.mean is not None:
        sample = numbers.flat[:: max(1, numbers.size // _SAMPLE) | 1]
        if (finite := sample[np.isfinite(sample)]).size:
            inner = np.percentile(finite.astype(np.float64), (1, 99)).tolist()
            low, high = inner if inner[0] < inner[1] else (low, high)
    largest = max(abs(low), abs(high))
    ramp: tuple[str, ...] = theme.GREY_RAMP if colour_map == "grey" else theme.SEQUENTIAL_RAMP
    if colour_map == "diverging":
        low, high, mean = -(largest or 1), largest or 1, 0.0
        ramp = theme.DARK_DIVERGING_RAMP if theme.theme.colours.dark else theme.DIVERGING_RAMP
    return Shading(ramp, low, high, mean, largest / 10**_LOG_DECADES if extent == "log" else 0.0)


def shrunk(plane: Array, down: int, across: int, centre: float) -> Array:
    """For each block of that size: its NaN if it has one, or else its furthest from `centre`."""
    if down == across == 1:
        return plane
    extreme = partial(merged, plane=plane, down=down, across=across)
    low, high = map_paired(extreme, (np.minimum, np.maximum), plane.size)
    with np.errstate(all="ignore"):
        return np.where(centre - low > high - centre, low, high)


def merged(merge: np.ufunc, plane: Array, down: int, across: int) -> Array:
    if down > 1:
        whole = len(plane) - len(plane) % down
        parts = [merge.reduce(plane[:whole].reshape(-1, down, plane.shape[1]), axis=1)]
        if whole < len(plane):
            parts.append(merge.reduce(plane[whole:], axis=0, keepdims=True))
        plane = np.concatenate(parts)
    if across > _SHORT_RUN:
        return merge.reduceat(plane, np.arange(0, plane.shape[1], across), axis=1)
    result = plane[:, ::across].copy()
    for offset in range(1, across):
        columns = plane[:, offset::across]
        some = result[:, : columns.shape[1]]
        merge(some, columns, out=some)
    return result


def packed(colour: str) -> np.uint32:
    return np.frombuffer(bytes.fromhex(f"{colour[1:]}ff"), np.uint32)[0]


def as_rgba(pixels: Array) -> Array:
    return np.ascontiguousarray(pixels).view(np.uint8).reshape(*pixels.shape, 4)


@cache
def _table(ramp: tuple[str, ...]) -> Array:
    stops = as_rgba(np.array([packed(colour) for colour in ramp]))
    along = np.linspace(0, len(ramp) - 1, 256)
    channels = [np.interp(along, range(len(ramp)), channel) for channel in stops.T]
    return np.stack(channels, axis=-1).round().astype(np.uint8).view(np.uint32)[:, 0]
