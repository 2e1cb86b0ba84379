"""Calls kernels for the float32 tensors that are large enough to gain by it."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from opscope.engine.graph.fact import SMALL
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels import elementwise
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.copying import Copy
from opscope.engine.kernels.grid import outer_sum, table
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.core.context import Context

FLOAT32 = np.dtype(np.float32)
_LEAST_MATRIX = 256


def suits_kernel(x: Array | Stored, small: int = SMALL) -> bool:
    """`small` is the context's, where the kernel takes tensors of any size."""
    return x.dtype == FLOAT32 and math.prod(x.shape) > small


def map_unary(ctx: Context, code: int, x: Array, alpha: float = 0, beta: float = 0) -> Array:
    out = ctx.empty(x.shape)
    ctx.kernel = "simd elementwise"
    arguments = code, readable(x), out.reshape(-1), float(alpha), float(beta)
    ctx.launch(Launch(elementwise.unary, 4 * out.size, arguments))
    return out


def map_binary(ctx: Context, code: int, a: Array, b: Array, out: Array | None = None) -> Array:
    """Both are float32. `out` may be one of them."""
    shape, plan = _broadcast_plan(a.shape, b.shape)
    out = ctx.empty(shape) if out is None else out
    if out.size:
        ctx.kernel = "simd broadcast"
        arguments = code, readable(a), readable(b), out.reshape(-1), plan
        ctx.launch(Launch(elementwise.binary, 4 * out.size, arguments))
    return out


@lru_cache(maxsize=1024)
def _broadcast_plan(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[tuple[int, ...], Array]:
    """The result's shape, and its axes with neighbours merged where both operands allow it."""
    shape = np.broadcast_shapes(a, b)
    axes: list[list[int]] = []
    a_pitch = b_pitch = 1
    for back, size in enumerate(reversed(shape), 1):
        if size == 1:
            continue
        in_a, in_b = (back <= len(sizes) and sizes[-back] == size for sizes in (a, b))
        if axes and (bool(axes[-1][1]), bool(axes[-1][2])) == (in_a, in_b):
            axes[-1][0] *= size
        else:
            axes.append([size, a_pitch * in_a, b_pitch * in_b])
        a_pitch *= size if in_a else 1
        b_pitch *= size if in_b else 1
    axes += [[1, 0, 0]] * (2 - len(axes))
    return shape, np.array(axes[::-1], np.int64)


def transposed(ctx: Context, x: Array, order: tuple[int, ...]) -> Array | None:
    """The transposed copy, or None where numpy does as well."""
    if not suits_kernel(x) or (copy := _transposing_copy(x.shape, order)) is None:
        return None
    out = ctx.empty([x.shape[axis] for axis in order])
    ctx.launch(copy.bind(readable(x), out.reshape(-1)))
    ctx.kernel = "simd transpose"
    return out


@lru_cache(maxsize=256)
def _transposing_copy(shape: tuple[int, ...], order: tuple[int, ...]) -> Copy | None:
    """A batch of matrices that span the innermost axes of the input and of the result."""
    axes: list[tuple[int, int, int]] = []  # size, step in the input, step in the result
    pitch = 1
    for axis in reversed(order):
        size, step = shape[axis], math.prod(shape[axis + 1 :])
        if axes and step == axes[-1][0] * axes[-1][1]:
            axes[-1] = (axes[-1][0] * size, *axes[-1][1:])
        elif size > 1:
            axes.append((size, step, pitch))
        pitch *= size
    (columns, column_step, _), *outer = axes
    if column_step == 1:
        return None
    rows, _, pitch = outer.pop([step for _, step, _ in outer].index(1))
    if columns * rows < _LEAST_MATRIX or rows < 8:
        return None
    starts = (outer_sum(np.arange(axis[0]) * axis[side] for axis in outer[::-1]) for side in (1, 2))
    return Copy(table(*starts, rows, columns, columns, pitch), 1, column_step)


def erf(x: Array) -> Array:
    """For any type, computed in float64."""
    out = np.empty(x.shape, np.float64)
    elementwise.erf_double(readable(np.asarray(x, np.float64)), out.reshape(-1))
    return out.astype(x.dtype, copy=False)
