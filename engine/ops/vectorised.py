"""Calls the elementwise kernels, for the float32 tensors that are large enough to gain by it."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from opscope.engine.graph.fact import SMALL
from opscope.engine.graph.stored import Array
from opscope.engine.kernels import elementwise
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.threads import launch
from opscope.engine.ops.context import Context

FLOAT32 = np.dtype(np.float32)


def suits_kernel(x: Array) -> bool:
    """Tensors that the analysis folds stay on numpy, so that it never waits for a compile."""
    return x.dtype == FLOAT32 and x.size > SMALL


def map_unary(ctx: Context, code: int, x: Array, alpha: float = 0, beta: float = 0) -> Array:
    out = ctx.empty(x.shape)
    ctx.kernel = "simd elementwise"
    arguments = code, readable(x), out.reshape(-1), float(alpha), float(beta)
    launch(elementwise.unary, elementwise.unary_parallel, 4 * out.size, *arguments)
    return out


def map_binary(ctx: Context, code: int, a: Array, b: Array) -> Array:
    """Both are float32, and broadcast to more than one element."""
    shape, plan = _broadcast_plan(a.shape, b.shape)
    out = ctx.empty(shape)
    if out.size:
        ctx.kernel = "simd broadcast"
        arguments = code, readable(a), readable(b), out.reshape(-1), plan
        launch(elementwise.binary, elementwise.binary_parallel, 4 * out.size, *arguments)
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


def erf(x: Array) -> Array:
    """For any type, computed in float64."""
    out = np.empty(x.shape, np.float64)
    elementwise.erf_double(readable(np.asarray(x, np.float64)), out.reshape(-1))
    return out.astype(x.dtype, copy=False)
