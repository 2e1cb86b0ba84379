"""Says in a few words what a model made of one run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opscope.engine.feeds.generation import Generation
from opscope.engine.feeds.runs import Run, Runs
from opscope.engine.ops.core.values import real_numbers
from opscope.engine.runtime.statistics import is_numeric, statistics_of

_MOST_OUTPUTS, _MOST_VALUES = 3, 4


def gist_of_run(runs: Runs, run: Run, read: Callable[[str], Any]) -> str:
    """The token that it chose, or else its first few outputs that are not a carried state."""
    names = [name for name in runs.model.graph.outputs if name not in runs.carry]
    if isinstance(runs, Generation):
        token = runs.choice(run, {name: read(name) for name in names})
        before = run.place.tokens[run.place.end - 1]
        return "(none)" if token is None else runs.vocabulary.pieces([before, token])[1]
    names = (names or list(runs.carry))[:_MOST_OUTPUTS]
    return "; ".join(f"{name} " * (len(names) > 1) + gist(read(name)) for name in names)


def gist(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size:
        if not is_numeric(value):
            return ", ".join(map(str, value.flat[:_MOST_VALUES]))
        numbers = real_numbers(value).ravel()
        if value.size <= _MOST_VALUES:
            return ", ".join(f"{float(x):.4g}" for x in numbers)
        if value.size == max(value.shape) and np.isfinite(numbers).all():
            return f"largest {float(numbers.max()):.4g} at {numbers.argmax()}"
    return str(statistics_of(value))
