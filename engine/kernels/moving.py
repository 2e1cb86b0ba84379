"""Copies runs of bytes between fixed addresses, which is all that a repeated rearrangement does."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from opscope.engine.kernels.grid import outer_sum
from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.threads import Launch

_BYTES = ir.IntType(8).as_pointer()
_MOST_RUNS, _FEW_RUNS, _SHORT_BYTES = 1 << 16, 1 << 10, 16


@intrinsic
def _copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = (builder.inttoptr(address, _BYTES) for address in arguments[:2])
        cgutils.raw_memcpy(builder, *pointers, arguments[2], 1)

    return types.none(types.int64, types.int64, types.int64), emit


@kernel
def _move(part: int, parts: int, jobs: Any) -> None:
    for job in range(len(jobs)):
        source, target, size = jobs[job, 0], jobs[job, 1], jobs[job, 2]
        source_step, target_step = jobs[job, 4], jobs[job, 5]
        for _ in range(jobs[job, 3]):
            # Two overlapping copies of a fixed length cost far less than a call of memcpy.
            if size == 4:
                _copy_bytes(target, source, 4)
            elif size > 128 or size < 8:
                _copy_bytes(target, source, size)
            elif size >= 64:
                _copy_bytes(target, source, 64)
                _copy_bytes(target + size - 64, source + size - 64, 64)
            elif size >= 32:
                _copy_bytes(target, source, 32)
                _copy_bytes(target + size - 32, source + size - 32, 32)
            elif size >= 16:
                _copy_bytes(target, source, 16)
                _copy_bytes(target + size - 16, source + size - 16, 16)
            else:
                _copy_bytes(target, source, 8)
                _copy_bytes(target + size - 8, source + size - 8, 8)
            source += source_step
            target += target_step


def moves(sources: Any, targets: Any, sizes: Any, owners: Any) -> Launch:
    """Copies `sizes` bytes from each address to another. `owners` are the arrays that hold them.

    Runs of one size at even steps become one job: (source, target, size, count, both steps).
    """
    order = np.lexsort((sources, sizes))
    runs = np.stack([sources[order], targets[order], sizes[order]], 1)
    steps = np.diff(runs, axis=0, append=runs[-1:])
    # A run ends its job if the step from it differs from the step to it.
    ends = steps[:, 2] != 0
    ends[1:] |= (steps[1:] != steps[:-1]).any(1) & (steps[:-1, 2] == 0)
    firsts = np.flatnonzero(np.r_[True, ends[:-1]])
    counts = np.diff(firsts, append=len(runs))
    jobs = np.column_stack([runs[firsts], counts, steps[firsts, :2]])
    return Launch(_move, 0, (np.ascontiguousarray(jobs, np.int64),), owners)


def copying(target: Any, source: Any) -> Launch | None:
    """For views of one shape and type. None if their runs are too many, or too short to gain."""
    size, axes = target.itemsize, [a for a in range(target.ndim) if target.shape[a] != 1]
    while axes and target.strides[axes[-1]] == source.strides[axes[-1]] == size:
        size *= target.shape[axes.pop()]
    runs = math.prod(target.shape[axis] for axis in axes)
    if not target.size or runs > (_MOST_RUNS if size >= _SHORT_BYTES else _FEW_RUNS):
        return None
    sources, targets = (
        x.ctypes.data + outer_sum(np.arange(x.shape[axis]) * x.strides[axis] for axis in axes)
        for x in (source, target)
    )
    return moves(sources, targets, np.full(runs, size), (source, target))
