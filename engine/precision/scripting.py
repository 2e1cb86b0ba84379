"""A study of a script's own feeds."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from opscope.engine.errors import FeedError
from opscope.engine.feeds.samples import complete_feeds
from opscope.engine.graph.model import Model
from opscope.engine.precision.choosing import Bounds
from opscope.engine.precision.outcome import Outcome, decide
from opscope.engine.precision.study import Study, unrealistic

__all__ = ["Bounds", "outcome_of"]


def outcome_of(
    model: Model, to: str, given: Any, bounds: Bounds, keep: Iterable[str], check: bool
) -> Outcome:
    """`given` is one run's feeds, or many."""
    bounds.check()
    runs = []
    sampled: dict[str, None] = {}
    for each in [given or {}] if given is None or isinstance(given, Mapping) else given:
        if not isinstance(each, Mapping):
            raise FeedError(f"a run's feeds are arrays by name, not {type(each).__name__}")
        feeds, made_up = complete_feeds(model, each)
        # A generator may fill one array again for each run.
        runs.append({name: x.copy() if hasattr(x, "copy") else x for name, x in feeds.items()})
        sampled |= dict.fromkeys(unrealistic(feeds, made_up))
    outcome = decide(Study(model, to, runs, sampled=list(sampled), keep=keep), bounds, keep, check)
    if sampled:
        warnings.warn(outcome.notes[0].removeprefix("Warning: "), RuntimeWarning, stacklevel=4)
    return outcome
