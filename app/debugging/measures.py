"""Colours the graph by something measured in the run."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from opscope.app.marks import Colouring
from opscope.app.running.report import Step, bytes_text, seconds_text

_DECADES = 4  # a logarithmic scale reaches this far below its top


class Measure(NamedTuple):
    """A share runs from 0 to 1. Other measures are logarithmic, between the extremes found."""

    title: str
    of: Callable[[Step], float | None]
    text: Callable[[float], str]
    is_share: bool = False


def _statistic(name: str) -> Callable[[Step], float | None]:
    return lambda step: None if step.statistics is None else getattr(step.statistics, name)


def _nonfinite_share(step: Step) -> float | None:
    found = step.statistics
    return None if found is None else found.nonfinite / max(found.count, 1)


MEASURES = {
    "time": Measure("Time", lambda step: step.seconds, seconds_text),
    "memory": Measure("Memory", lambda step: step.nbytes if step.statistics else None, bytes_text),
    "range": Measure("Range", _statistic("magnitude"), "±{:.3g}".format),
    "sparsity": Measure("Sparsity", _statistic("sparsity"), "{:.0%}".format, True),
    "nonfinite": Measure("NaN share", _nonfinite_share, "{:.0%}".format, True),
}


def colouring(measure: Measure, steps: Mapping[int, Step]) -> Colouring | None:
    found = {node: x for node, step in steps.items() if (x := measure.of(step)) is not None}
    if not found:
        return None
    if measure.is_share:
        # One bad element in a million must not look like none.
        floor = 0.25 if measure is MEASURES["nonfinite"] else 0.0
        shares = {node: x and floor + (1 - floor) * x for node, x in found.items()}
        return Colouring(measure.title, shares, measure.text(0), measure.text(1))
    return logarithmic(measure.title, found, measure.text)


def logarithmic(title: str, found: Mapping[int, float], text: Callable[[float], str]) -> Colouring:
    high = max(found.values()) or 1.0
    low = max(min(found.values()), high / 10**_DECADES) or high
    span = math.log(high / low) or 1.0
    values = {node: math.log(max(x, low) / low) / span for node, x in found.items()}
    return Colouring(title, values, text(low), text(high))
