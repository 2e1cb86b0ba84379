"""Which axes of a tensor go down and across the input picture. A size is a width and a height."""

from __future__ import annotations

import math

import numpy as np

from opscope.engine.errors import OpscopeError
from opscope.engine.graph.stored import Array

Axes = tuple[int, ...]
_LEAST_PATCHES = 7  # along a side
_LEADING_TOKENS = (0, 1, 2, 5)  # for the class, distillation and registers, before the patches


def patch_grid(count: int, size: tuple[int, int]) -> tuple[int, int] | None:
    """The rows and columns of square patches that a vision transformer has that many of."""
    width, height = size
    for patches in (count - leading for leading in _LEADING_TOKENS if leading < count):
        side = max(1, math.isqrt(width * height // patches))
        down, across = height // side, width // side
        if down * across == patches and side >= 4 and min(down, across) >= _LEAST_PATCHES:
            return down, across
    return None


def map_axes(shape: Axes, size: tuple[int, int], usual: Axes) -> tuple[Axes, Axes] | None:
    """Those of the rows and of the columns. Patches have one axis for both, as the columns.

    Of pairs that have the input's proportions equally well, the `usual` one is taken.
    """
    width, height = size
    is_plane = (height, width) in (shape[-2:], shape[1:3])
    for axis in reversed(range(0 if is_plane else len(shape))):
        # A count of channels may be a square too, but has no leading token and comes last.
        grid, is_sequence = patch_grid(shape[axis], size), len(shape) == 3 and shape[0] == 1 == axis
        if grid and (is_sequence or shape[axis] % grid[0]):
            return (), (axis,)

    def misfit(pair: Axes) -> tuple[float, bool]:
        skew = abs(math.log(shape[pair[1]] / shape[pair[0]] * height / width))
        return max(skew, 0.2), pair != usual

    pairs = [(a, a + 1) for a in range(len(shape) - 1) if min(shape[a : a + 2]) > 1]
    best = min(pairs, key=misfit, default=None)
    return None if best is None else ((best[0],), (best[1],))


def merged_channels(channels: Array, merge: str) -> Array:
    """Along the first axis: their "mean", their largest "magnitude", or the winning "class"."""
    with np.errstate(all="ignore"):
        if merge == "class":
            damaged, winners = np.isnan(channels).any(0), channels.argmax(0)
            return np.where(damaged, np.nan, winners) if damaged.any() else winners
        if merge == "mean":
            return channels.mean(0)
        if merge == "magnitude":
            return np.maximum(channels.max(0), -1.0 * channels.min(0))
    raise OpscopeError(f"channels are merged by mean, magnitude or class, not by '{merge}'")
