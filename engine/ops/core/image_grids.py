"""Float32 tensors of (batch, channels, *sizes), as the kernels see them: a buffer and its grid."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from opscope.engine import limits
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.memory_format import BLOCKED_BY_LANES, PLAIN_FORMATS
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.copying import copy_between, fill_margins
from opscope.engine.kernels.grid import Grid
from opscope.engine.kernels.simd import W
from opscope.engine.ops.core.context import Context

BLOCKED = BLOCKED_BY_LANES[W]
CHANNELS_LAST = "byxf"
FLOAT32 = np.dtype(np.float32)
Around = tuple[tuple[int, int], ...]
_FEWEST_BLOCKED_CHANNELS = 4  # with fewer, a blocked tensor would be mostly spare lanes


class Image(NamedTuple):
    flat: Array
    grid: Grid


def suits_blocking(shape: tuple[Any, ...]) -> bool:
    return len(shape) in (3, 4) and shape[1] >= _FEWEST_BLOCKED_CHANNELS


@lru_cache(maxsize=2048)
def layout_grid(layout: Layout) -> Grid | None:
    """None for a layout that the kernels cannot read or write."""
    shape: Any = layout.shape
    if layout.dtype != FLOAT32 or len(shape) < 3 or 0 in shape:
        return None
    margins = tuple(layout.padding.amounts(len(shape)))
    if layout.format in PLAIN_FORMATS and not layout.padding:
        return Grid(shape, 1, margins)
    beyond = layout.padding.amounts(4)[len(shape) :]
    if any(map(any, beyond)):
        return None
    if layout.format == CHANNELS_LAST and margins[1] == (0, 0):
        return Grid(shape, shape[1], margins)
    return Grid(shape, W, margins) if layout.format == BLOCKED and not margins[1][0] % W else None


def grid_of(value: Array | Stored) -> Grid | None:
    return layout_grid(value.layout if isinstance(value, Stored) else Layout(FLOAT32, value.shape))


def image_of(value: Array | Stored) -> Image:
    if isinstance(value, Stored):
        if (grid := grid_of(value)) is not None:
            return Image(readable(value.buffer), grid)
        value = value.logical()
    return Image(readable(value), Grid.of(value.shape, 1))


def new_image(ctx: Context, grid: Grid, fill: float = 0.0) -> Image:
    """Recycled memory, so the margins are written every time."""
    size = math.prod(grid.extents)
    limits.TENSOR_BYTES.check(4 * size, "a tensor with its padding")
    flat = ctx.empty((size,))
    if any(map(any, grid.margins[2:])):
        ctx.launch(fill_margins(grid, flat, fill))
    return Image(flat, grid)


def new_value(ctx: Context, layout: Layout) -> tuple[Any, Image]:
    """An unwritten tensor, and the image through which to write it."""
    grid = layout_grid(layout)
    assert grid is not None
    image = new_image(ctx, grid, layout.padding.fill)
    return value_in(image.flat, layout), image


def buffer_shape(layout: Layout) -> Any:
    """For a plain layout, or one that `layout_grid` would accept in float32."""
    if layout.is_plain:
        return layout.shape
    grid = layout_grid(layout._replace(dtype=FLOAT32))
    assert grid is not None
    batch, blocks, *sizes, lanes = grid.extents
    outer = (batch, blocks) if layout.format == BLOCKED else (batch,)
    return *outer, *(*sizes, 1)[:2], lanes


def value_in(flat: Array, layout: Layout) -> Any:
    buffer = flat.reshape(buffer_shape(layout))
    return buffer if layout.is_plain else Stored(buffer, layout)


def copy_image(ctx: Context, source: Image, target: Image) -> None:
    ctx.launch(copy_between(source.grid, target.grid).bind(readable(source.flat), target.flat))


def rearranged(ctx: Context, value: Array | Stored, layout: Layout) -> Any:
    """A copy of a tensor in a layout that `layout_grid` accepts."""
    result, image = new_value(ctx, layout)
    copy_image(ctx, image_of(value), image)
    return result


def arranged(
    ctx: Context, value: Array | Stored, lanes: int, around: Around, fill: float = 0.0
) -> Image:
    """The tensor with these lanes and at least these margins: itself if it has them, or a copy."""
    image = image_of(value)
    grid = image.grid
    # One block holds the channels side by side as well as channels-last does.
    if grid.lanes == lanes or (grid.lanes == W and grid.shape[1] <= W):
        held = value.layout.padding.fill if isinstance(value, Stored) else 0.0
        if grid.has_room(around) and (held == fill or not any(map(any, around))):
            return image
    target = new_image(ctx, Grid.of(grid.shape, lanes, around), fill)
    copy_image(ctx, image, target)
    return Image(readable(target.flat), target.grid)
