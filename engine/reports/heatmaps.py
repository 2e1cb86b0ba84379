"""Small pictures of tensors, to embed in a page."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.values import real_numbers

_SIDE = 320  # pixels, at most
_RAMP = np.array([(22, 64, 127), (99, 160, 212), (247, 247, 245), (230, 125, 95), (127, 18, 38)])
_NONFINITE = (255, 34, 204)


class Heatmap(NamedTuple):
    """`source` is a data URL. Blue is `-reach`, white 0 and red `reach`."""

    source: str
    reach: float


def heatmaps(arrays: Sequence[Array]) -> list[Heatmap]:
    """On one scale, so that they can be held against each other. None may be empty."""
    planes = [_shrunk(_tiled(real_numbers(array).astype(np.float32))) for array in arrays]
    reach = max(float(np.abs(plane[np.isfinite(plane)]).max(initial=0)) for plane in planes)
    return [Heatmap(_source(plane, reach or 1.0), reach) for plane in planes]


def _tiled(array: Array) -> Array:
    """The last two axes make a tile, and the tiles fill rows."""
    array = array.squeeze()
    if array.ndim < 2:
        array = array.reshape(-1, 1, 1)
    tiles = array.reshape(-1, *array.shape[-2:])
    count, height, width = tiles.shape
    across = min(count, math.ceil(math.sqrt(1.5 * count * height / width)))
    tiles = np.pad(tiles, ((0, -count % across), (0, 0), (0, 0)))
    return tiles.reshape(-1, across, height, width).swapaxes(1, 2).reshape(-1, across * width)


def _shrunk(plane: Array) -> Array:
    """A pixel shows the largest of its elements, or a NaN, so that no odd one is lost."""
    for axis in (0, 1):
        starts = np.arange(0, plane.shape[axis], math.ceil(plane.shape[axis] / _SIDE))
        low, high = (merge.reduceat(plane, starts, axis) for merge in (np.minimum, np.maximum))
        plane = np.where(-low > high, low, high)
    return plane


def _source(plane: Array, reach: float) -> str:
    stops = np.linspace(-1, 1, len(_RAMP))
    shares = np.nan_to_num(plane.astype(np.float64) / reach)
    pixels = np.stack([np.interp(shares, stops, channel) for channel in _RAMP.T], -1)
    pixels[~np.isfinite(plane)] = _NONFINITE
    file = io.BytesIO()
    Image.fromarray(pixels.round().astype(np.uint8)).save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
