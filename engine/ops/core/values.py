"""Conversions between the forms that a value takes in a run."""

from __future__ import annotations

from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels import half
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.image_grids import BLOCKED, grid_of, layout_grid, rearranged

__all__ = [
    "BLOCKED",
    "NARROW_FLOATS",
    "blocked",
    "convert_float",
    "in_layout",
    "is_float",
    "plain",
    "real_numbers",
]

NARROW_FLOATS = frozenset(
    [np.dtype(np.float16)]
    + [np.dtype(getattr(ml_dtypes, n)) for n in ml_dtypes.__all__ if n.startswith(("float", "bfl"))]
)
_HALF_AND_SINGLE = {np.dtype(np.float16), np.dtype(np.float32)}


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype in NARROW_FLOATS


def plain(ctx: Context, value: Any) -> Any:
    """The value in row-major order."""
    if not isinstance(value, Stored):
        return value
    return ctx.derived(value, "plain", lambda: _unblock(ctx, value))


def _unblock(ctx: Context, value: Stored) -> Array:
    if grid_of(value) is None:
        return value.logical().copy()
    return rearranged(ctx, value, Layout(value.dtype, value.shape))


def blocked(ctx: Context, value: Array | Stored) -> Stored:
    """A tensor of rank 3 or 4 in the format `BLOCKED`, without padding."""
    layout = Layout(value.dtype, value.shape, BLOCKED)
    if isinstance(value, Stored) and value.layout == layout:
        return value
    if value.dtype != np.float32 or 0 in value.shape:
        return Stored.from_logical(plain(ctx, value), layout)
    return rearranged(ctx, value, layout)


def in_layout(ctx: Context, value: Any, layout: Layout) -> Any:
    """The value itself if it has this layout, or else a copy that does."""
    if layout.is_plain:
        return plain(ctx, value)
    if isinstance(value, Stored) and value.layout == layout:
        return value
    if layout_grid(layout) is None:
        return Stored.from_logical(plain(ctx, value), layout)
    return rearranged(ctx, value, layout)


def convert_float(ctx: Context, value: Array | Stored, dtype: np.dtype[Any]) -> Array | Stored:
    """Widen or round a float tensor, keeping its format."""
    if isinstance(value, Stored):
        return Stored(_convert(ctx, value.buffer, dtype), value.layout._replace(dtype=dtype))
    return ctx.derived(value, dtype, lambda: _convert(ctx, value, dtype))


def _convert(ctx: Context, x: Array, dtype: np.dtype[Any]) -> Array:
    if {x.dtype, np.dtype(dtype)} != _HALF_AND_SINGLE:
        return x.astype(dtype)
    out = ctx.empty(x.shape, dtype)
    if x.size <= ctx.small:
        ctx.launch(partial(np.copyto, out, x, casting="same_kind"))
        return out
    arrays = tuple(flat.view(f"u{flat.itemsize}") for flat in (readable(x), out.reshape(-1)))
    convert = half.widen if x.itemsize == 2 else half.narrow
    ctx.launch(Launch(convert, 0, arrays))
    return out


def real_numbers(array: Array) -> Array:
    """The same numbers in a type that numpy is quick with, or the magnitudes of complex ones."""
    dtype = array.dtype
    if dtype.kind == "c":
        return np.abs(array)
    if dtype.kind == "b":
        return array.view(np.uint8)
    if dtype.kind in "iu" or dtype in (np.float32, np.float64):
        return array
    return array.astype(np.float32)
