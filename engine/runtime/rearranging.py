"""Turns any operation that only moves elements into a list of copies between fixed addresses.

The operation is run once on its operands' addresses in place of their elements, so its result says
where each element comes from.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opscope.engine.errors import OpscopeError
from opscope.engine.graph.stored import Array, Stored, memory_of
from opscope.engine.kernels.moving import moves
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_op
from opscope.engine.ops.core.values import plain

_MOST_ELEMENTS = 1 << 19  # beyond this, finding the copies costs more than many runs save
_MARK = 2.0**52  # tells an address from padding, and leaves it exact in a float64
_SHORT_RUN, _FEW_RUNS = 4, 1 << 14


def as_copies(ctx: Context, op: Op, operands: Sequence[Any], targets: Sequence[Any]) -> Any:
    """A `Launch` that writes the targets again, which hold the results already; or else None."""
    is_data = [x is not None and op.role(slot) == "data" for slot, x in enumerate(operands)]
    data = [x for x, moved in zip(operands, is_data, strict=True) if moved]
    settings = [x for x, moved in zip(operands, is_data, strict=True) if not moved]
    wanted = [target for target in targets if target is not None]
    if not ctx.all_constant(*settings) or not wanted or not all(map(_is_simple, data + wanted)):
        return None
    if len({x.dtype for x in data + wanted}) > 1 or not all(memory_of(x).size for x in wanted):
        return None
    if max(sum(memory_of(x).size for x in side) for side in (data, wanted)) > _MOST_ELEMENTS:
        return None
    marked = [
        _addresses(x) + _MARK if moved else x for x, moved in zip(operands, is_data, strict=True)
    ]
    try:
        found = [plain(Context(), x) for x in run_op(op, Context(), marked)]
    except OpscopeError:  # it checks its operands' types against each other
        return None
    pairs = [(x, target) for x, target in zip(found, targets, strict=False) if target is not None]
    if len(pairs) < len(wanted) or any(x.dtype != np.float64 for x, _ in pairs):
        return None
    return _launch(pairs, data)


def _is_simple(value: Any) -> bool:
    if not isinstance(value, np.ndarray | Stored) or value.dtype.hasobject:
        return False
    is_padded = isinstance(value, Stored) and bool(value.layout.padding)
    return not is_padded and memory_of(value).flags.c_contiguous


def _in_storage(memory: Array) -> Array:
    return memory.ctypes.data + memory.itemsize * np.arange(memory.size, dtype=np.int64)


def _addresses(value: Array | Stored) -> Array:
    """Of each element, in logical order."""
    addresses = _in_storage(memory := memory_of(value)).reshape(memory.shape)
    if isinstance(value, Stored):
        return Stored(addresses, value.layout._replace(dtype=addresses.dtype)).logical()
    return addresses


def _launch(pairs: Sequence[tuple[Array, Any]], data: Sequence[Any]) -> Launch | None:
    owners, sources, places = [*data], [], []
    for found, target in pairs:
        memory = memory_of(target)
        found = np.ravel(found) - _MARK
        is_moved = (found > 0) & (found < _MARK)
        positions = (np.ravel(_addresses(target)) - memory.ctypes.data) // memory.itemsize
        # Padding and spare lanes come from a copy of what this run has written there.
        filler = memory.copy() if is_moved.sum() < memory.size else memory
        source = _in_storage(filler)
        source[positions[is_moved]] = found[is_moved]
        owners += memory, filler
        sources.append(source)
        places.append(_in_storage(memory))
    source, place, size = np.concatenate(sources), np.concatenate(places), data[0].dtype.itemsize
    firsts = np.flatnonzero(np.r_[True, (np.diff(source) != size) | (np.diff(place) != size)])
    if len(firsts) > max(_FEW_RUNS, len(source) // _SHORT_RUN):
        return None
    return moves(source[firsts], place[firsts], size * np.diff(firsts, append=len(source)), owners)
