"""A tiling in colour, drawn at the resolution of the screen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from opscope.app.theme import ELEMENT_COLOURS, theme
from opscope.app.viewer.arrangement import DATA, GAP, PADDING, Tiling
from opscope.app.viewer.shading import Shading, as_rgba, merged, packed, shrunk
from opscope.engine.graph.stored import Array

if TYPE_CHECKING:
    from opscope.engine.outputs.framing import Frame

Region = tuple[float, float, float, float]  # left, top, right and bottom, in cells
_MOST_STRETCHED = 10  # a tiling that is longer than this, for its width, fills the view instead


class Patch(NamedTuple):
    """Part of a picture. Each pixel stands for `steps` cells, across and down."""

    rgba: Array
    left: int
    top: int
    steps: tuple[int, int]

    @property
    def rectangle(self) -> tuple[int, int, int, int]:
        height, width = self.rgba.shape[:2]
        return self.left, self.top, width * self.steps[0], height * self.steps[1]


class Backdrop(NamedTuple):
    """`rectangle` is in cells, and `ratio` a cell's width over its height."""

    rgb: Array
    rectangle: tuple[float, float, float, float]
    ratio: float


class Picture:
    """`rows` and `columns` may have a caption each. Those of a ruler need not all be seen."""

    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    is_ruler = False
    backdrop: Backdrop | None = None

    def __init__(self, tiling: Tiling, shading: Shading, padding: Array | None = None) -> None:
        self.tiling, self.shading = tiling, shading
        block = tiling.block
        if tiling.arrangement.mode == "rgb" and len(block) >= 3:
            self._planes = list(block[:3])
        else:
            self._planes = [tiling.laid_out(block, shading.centre)]
        self._kinds = None
        if padding is not None:
            self._kinds = tiling.laid_out(
                np.where(tiling.cut(padding), PADDING, DATA).astype("u1"), GAP
            )
        elif tiling.count > 1:
            self._kinds = tiling.laid_out(np.broadcast_to(np.uint8(DATA), block.shape), GAP)

    def lay_over(self, rgb: Array, frame: Frame) -> None:
        """The cells cover the part of the picture that the input did."""
        left, top, width, height = frame.covered
        across, down = self.tiling.width / width, self.tiling.height / height
        rectangle = -left * across, -top * down, frame.picture[0] * across, frame.picture[1] * down
        self.backdrop = Backdrop(rgb, rectangle, down / across)

    @property
    def keeps_aspect(self) -> bool:
        if self.backdrop or self.rows or self.columns:
            return self.backdrop is not None
        return max(self.tiling.size) <= _MOST_STRETCHED * min(self.tiling.size) or (
            max(self.tiling.size) <= 32
        )

    def whole(self, width: float, height: float) -> Patch:
        """To fit that many pixels."""
        across, down = self.tiling.size[0] / width, self.tiling.size[1] / height
        if self.keeps_aspect:
            across = down = max(across, down)
        return self.draw((0, 0, *self.tiling.size), (math.ceil(across), math.ceil(down)))

    def draw(self, region: Region, steps: tuple[int, int]) -> Patch:
        across, down = steps
        left, top = (
            min(max(0, math.floor(start)), size - 1) // step * step
            for start, size, step in zip(region, self.tiling.size, steps, strict=False)
        )
        right, bottom = max(math.ceil(region[2]), left + 1), max(math.ceil(region[3]), top + 1)
        window = slice(top, bottom + -bottom % down), slice(left, right + -right % across)
        planes = [shrunk(p[window], down, across, self.shading.centre) for p in self._planes]
        pixels = self.shading.colours(np.stack(planes))
        if self._kinds is not None:
            kinds = merged(np.minimum, self._kinds[window], down, across)
            pixels[kinds == PADDING] = packed(ELEMENT_COLOURS["padding"])
            pixels[kinds == GAP] = packed(theme.colours.panel)
        return Patch(as_rgba(pixels), left, top, steps)
