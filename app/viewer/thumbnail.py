"""The small picture of a tensor on its card."""

from __future__ import annotations

import math
from dataclasses import replace
from textwrap import TextWrapper
from typing import Any

import numpy as np
from PySide6.QtGui import QImage

from opscope.app.marks import VALUES
from opscope.app.theme import THUMBNAIL_SIZE
from opscope.app.viewer.arrangement import MOST_READ, Tiling, suited
from opscope.app.viewer.picture import Picture
from opscope.app.viewer.shading import shading_for
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.ops.core.values import real_numbers
from opscope.engine.runtime.statistics import is_numeric, statistics_of

_PIXELS = 2 * THUMBNAIL_SIZE  # sharp on a HiDPI screen
_TILES = 4
_LINES, _LINE_LETTERS = 4, 9


def thumbnail(value: Any, channels_last: bool = False) -> QImage:
    """The first few channels of the first item. It is null for what has no picture.

    One number, or a few whole ones, give a blank image whose `VALUES` text spells them out.
    """
    array = _leading_part(value) if isinstance(value, Stored) else value
    if not isinstance(array, np.ndarray) or not array.size or not is_numeric(array):
        return QImage()
    is_whole = array.dtype.kind in "iub"
    if math.prod(value.shape) <= (MOST_READ if is_whole else 1):
        return _spelled_out(array)
    arrangement = suited(array.shape, channels_last=channels_last)
    if arrangement.mode in ("line", "table"):
        arrangement = replace(arrangement, mode="plane", rows=(), columns=tuple(range(array.ndim)))
    spread = (*arrangement.rows, *arrangement.columns)
    counts = [_TILES if axis in arrangement.tiles[-1:] else 1 for axis in range(array.ndim)]
    part = array[tuple(slice(None if axis in spread else n) for axis, n in enumerate(counts))]
    numbers = real_numbers(part)
    shading = shading_for(numbers, statistics_of(numbers), _colour_map(arrangement.mode))
    rgba = Picture(Tiling(numbers, arrangement), shading).whole(_PIXELS, _PIXELS).rgba
    height, width = rgba.shape[:2]
    image = QImage(rgba.data, width, height, 4 * width, QImage.Format.Format_RGBA8888).copy()
    # Enlarged here without smoothing, so that a 7x7 map keeps its cells.
    factor = max(1, int(_PIXELS // max(width, height)))
    return image.scaled(width * factor, max(height * factor, width * factor // 4))


def _spelled_out(array: Array) -> QImage:
    def text(number: Any) -> str:
        is_exact = isinstance(number, int) and len(str(number)) < _LINE_LETTERS
        return str(number) if is_exact else f"{number:.{2 if isinstance(number, int) else 3}g}"

    numbers = array if array.dtype.kind in "iub" else real_numbers(array)
    rows = numbers.reshape(-1, array.shape[-1] if array.ndim else 1).tolist()
    wrap = TextWrapper(_LINE_LETTERS, break_long_words=False, break_on_hyphens=False).wrap
    lines = [line.rstrip(",") for row in rows for line in wrap(", ".join(map(text, row)))]
    if len(lines) > _LINES:
        lines[_LINES - 1 :] = ["…"]
    image = QImage(1, 1, QImage.Format.Format_ARGB32)
    image.fill(0)
    image.setText(VALUES, "\n".join(lines))
    return image


def _colour_map(mode: str) -> str:
    return "grey" if mode == "rgb" else "auto"


def _leading_part(value: Stored) -> Array:
    """Unpacking every block of a large tensor would take longer than computing it did."""
    if value.layout.format.startswith("nChw") and not value.layout.padding and value.ndim == 4:
        return value.buffer[:1, 0, :, :, : min(value.shape[1], _TILES)].transpose(0, 3, 1, 2)
    return value.logical()
