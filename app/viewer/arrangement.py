"""Which axes of a tensor go across, down and into tiles, and the flat tiling that this makes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opscope.engine.graph.stored import Array

Index = tuple[int, ...]
MODES = {
    "mosaic": "Mosaic",
    "plane": "Plane",
    "rgb": "RGB image",
    "line": "Line",
    "table": "Numbers",
    "channels": "Channels",
    "top": "Top-k",
    "overlay": "On picture",
    "boxes": "Boxes",
    "spectrogram": "Spectrogram",
}
MERGES = {
    "": "One channel",
    "mean": "Mean of channels",
    "magnitude": "Largest magnitude",
    "class": "Winning channel",
}
DATA, GAP, PADDING = 0, 2, 1  # what a cell of a tiling holds; the least shows when cells are merged
MOST_READ = 128  # whole numbers, such as sizes and ids, that are shown as they are
_SMALL_PLANE = 11 * 11  # a convolution's kernel


@dataclass(frozen=True)
class Arrangement:
    """`tiles` are the colour channels of an RGB image. `indices` has a position on every axis.

    Over the input picture, `merge` makes one plane of the tiles.
    """

    mode: str
    rows: Index
    columns: Index
    tiles: Index
    indices: Index
    merge: str = ""

    @property
    def shown(self) -> tuple[Index, Index, Index]:
        """The axes that this mode spreads over tiles, rows and columns."""
        is_tiled = self.mode in ("mosaic", "rgb") or (self.mode == "overlay" and self.merge)
        rows = () if self.mode in ("line", "top", "spectrogram") else self.rows
        return self.tiles if is_tiled else (), rows, self.columns

    @property
    def sliding(self) -> Index:
        spread = sum(self.shown, ())
        whole = self.mode in ("channels", "boxes")
        return () if whole else tuple(a for a in range(len(self.indices)) if a not in spread)

    @property
    def channel_axis(self) -> int:
        return self.tiles[0] if self.tiles else (*self.rows, *self.columns, 0)[0]

    def within(self, shape: Index) -> Arrangement:
        places = zip(self.indices, shape, strict=True)
        return replace(self, indices=tuple(max(0, min(at, size - 1)) for at, size in places))

    def giving(self, role: str, axes: Index) -> Arrangement:
        """With these axes as "rows", "columns" or "tiles". A role that loses its axis swaps."""
        roles: dict[str, Any] = {role: axes}
        for other in {"rows", "columns", "tiles"} - {role}:
            held = getattr(self, other)
            left = tuple(axis for axis in held if axis not in axes)
            freed = tuple(axis for axis in getattr(self, role) if axis not in axes)
            roles[other] = freed if held and not left and len(axes) == 1 else left
        return replace(self, **roles)


def suited(
    shape: Index, numeric: bool = True, whole: bool = False, channels_last: bool = False
) -> Arrangement:
    """The view that a tensor of this shape most likely calls for, unless its order is known."""
    numeric = numeric and not (whole and math.prod(shape) <= MOST_READ)
    long, start = [axis for axis, size in enumerate(shape) if size > 1], (0,) * len(shape)
    if len(long) < 2:
        last = tuple(long or range(len(shape)))[-1:]
        if long and numeric and shape[long[0]] > 8:
            return Arrangement("line", (), last, (), start)
        return Arrangement("table", last, (), (), start)
    *outer, rows, columns = long
    mode, tiles = "mosaic" if outer else "plane", tuple(outer[-1:])
    if channels_last and len(shape) == 4 and min(shape[1:]) > 1:
        are_filters = shape[0] > 1 and shape[1] * shape[2] <= _SMALL_PLANE
        rows, columns, tiles = 1, 2, (0, 3) if are_filters else (3,)
        mode = "rgb" if shape[3] == 3 and min(shape[1:3]) >= 16 else mode
    elif len(shape) in (3, 4) and outer:
        first, second, third = shape[-3:]
        square = len(shape) == 4 and first == second != third and shape[0] < first
        if square or (third in (3, 4) and min(first, second) >= 16):  # channels last
            rows, columns, tiles = len(shape) - 3, len(shape) - 2, (len(shape) - 1,)
        if shape[tiles[0]] == 3 and min(shape[rows], shape[columns]) >= 16:
            mode = "rgb"
        elif len(outer) == 2 and second * third <= _SMALL_PLANE and not square:
            tiles = tuple(outer)
    return Arrangement(mode if numeric else "table", (rows,), (columns,), tiles, start)


def in_memory_order(shape: Index, blocked: bool) -> Arrangement:
    """Reads along the rows of each tile as the bytes lie, the lanes of a block side by side."""
    axes = tuple(range(len(shape)))
    inner = 2 if blocked else 1
    rows, tiles = axes[-inner - 1 : -inner], axes[: -inner - 1]
    return Arrangement("mosaic", rows, axes[-inner:], tiles, (0,) * len(shape))


class Tiling:
    """`block` is tiles by rows by columns. A cell (x, y) is one element of the laid-out tiles."""

    def __init__(self, array: Array, arrangement: Arrangement, aspect: float = 1.0) -> None:
        self.arrangement, self.shape = arrangement, array.shape
        self.block = self.cut(array)
        count, self.height, self.width = self.block.shape
        self.count = 1 if arrangement.mode == "rgb" else count
        side = min(self.height, self.width)
        self.gap = 0 if self.count == 1 or self.height * self.width == 1 else max(1, side // 20)
        self.pitch = self.width + self.gap, self.height + self.gap

        def scale(across: int) -> float:
            down = math.ceil(self.count / across)
            return min(aspect / (across * self.pitch[0]), 1 / (down * self.pitch[1]))

        ideal = math.sqrt(self.count * aspect * self.pitch[1] / self.pitch[0])
        nearby = range(max(1, int(ideal) - 2), int(ideal) + 4)
        options = sorted({min(across, self.count) for across in nearby})
        # A full last row is worth a little size.
        self.across = max(options, key=lambda n: scale(n) * (1 if self.count % n else 1.1))
        self.down = math.ceil(self.count / self.across)
        self.size = self.across * self.pitch[0] - self.gap, self.down * self.pitch[1] - self.gap

    def cut(self, array: Array) -> Array:
        groups, indices = self.arrangement.shown, self.arrangement.indices
        order = sum(groups, ())
        rest = [axis for axis in range(array.ndim) if axis not in order]
        place: Any = (*(indices[axis] for axis in rest), ...)
        chosen = array.transpose(*rest, *order)[place]
        return chosen.reshape([math.prod(array.shape[axis] for axis in axes) for axes in groups])

    def laid_out(self, block: Array, filler: Any) -> Array:
        """The tiles side by side as one plane, with `filler` between them."""
        if self.count == 1:
            return block[0]
        grid = np.full((self.down, self.pitch[1], self.across, self.pitch[0]), filler, block.dtype)
        for row in range(self.down):
            tiles = block[row * self.across : (row + 1) * self.across]
            grid[row, : self.height, : len(tiles), : self.width] = tiles.transpose(1, 0, 2)
        return grid.reshape(self.down * self.pitch[1], -1)[: self.size[1], : self.size[0]]

    def index_of(self, tile: int, row: int, column: int) -> Index:
        index = list(self.arrangement.indices)
        for axes, flat in zip(self.arrangement.shown, (tile, row, column), strict=True):
            for axis in reversed(axes):
                flat, index[axis] = divmod(flat, self.shape[axis])
        return tuple(index)

    def place_of(self, index: Index) -> tuple[int, int, int]:
        """The tile, row and column of an element."""
        places = [0, 0, 0]
        for which, axes in enumerate(self.arrangement.shown):
            for axis in axes:
                places[which] = places[which] * self.shape[axis] + index[axis]
        return places[0], places[1], places[2]

    def index_at(self, x: float, y: float) -> Index | None:
        """None in a gap, or off the tiling."""
        across, column = divmod(math.floor(x), self.pitch[0])
        down, row = divmod(math.floor(y), self.pitch[1])
        tile = down * self.across + across
        inside = 0 <= across < self.across and 0 <= tile < self.count
        if inside and row < self.height and column < self.width:
            return self.index_of(tile, row, column)
        return None

    def cell_of(self, index: Index) -> tuple[int, int]:
        tile, row, column = self.place_of(index)
        down, across = divmod(tile % self.count, self.across)
        return across * self.pitch[0] + column, down * self.pitch[1] + row
