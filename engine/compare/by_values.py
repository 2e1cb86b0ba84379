"""Pairs tensors by their values, for graphs too unlike to tell: an LSTM, and one spelled out."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from opscope.engine.compare.metrics import line_up, logical, measure
from opscope.engine.compare.sides import Run
from opscope.engine.compare.tensor_matching import Twin, comparable
from opscope.engine.errors import InternalError, RunError

_SAME = 1e-4  # a relative error in the L2 norm
_LEAST = 8  # fewer values could be equal by chance
_MOST_TRIED = 4


def twins_by_values(run: Run, other: Run, twins: Mapping[str, Twin]) -> dict[str, Twin]:
    """Further twins, if most tensors of both sides lack one. That costs each side a run."""
    sides = run.graph_index, other.graph_index
    if 2 * len(twins) >= min(len(comparable(x)) for x in sides) or any(x.random for x in sides):
        return {}
    try:
        with np.errstate(all="ignore"):
            return _paired(run, other, twins)
    except InternalError:
        raise
    except RunError:  # the comparison gets as far, and says so
        run.machine.reset()
        other.machine.reset()
        return {}


def _paired(run: Run, other: Run, twins: Mapping[str, Twin]) -> dict[str, Twin]:
    found: dict[str, Twin] = {}
    free: dict[int, dict[str, float]] = {}
    for name, size, spread in _spreads(other, {twin.name for twin in twins.values()}):
        free.setdefault(size, {})[name] = spread
    for name, size, spread in _spreads(run, twins):
        alike = [x for x, its in free.get(size, {}).items() if abs(its - spread) <= _SAME * spread]
        for twin in alike[:_MOST_TRIED]:
            value = run.stored(name)
            if measure(value, line_up(value, other.stored(twin))).overall <= _SAME:
                found[name] = Twin(twin, "values")
                del free[size][twin]
                break
    return found


def _spreads(run: Run, paired: Collection[str]) -> Iterator[tuple[str, int, float]]:
    """The size and the standard deviation, which no order of axes changes, of each free float."""
    index = run.graph_index
    for name in comparable(index):
        if name not in paired and name not in index.static and name not in index.sizes:
            value = logical(run.stored(name))
            is_floats = isinstance(value, np.ndarray) and value.dtype.kind == "f"
            if is_floats and value.size >= _LEAST and (spread := float(value.std(dtype=float))) > 0:
                yield name, value.size, spread
