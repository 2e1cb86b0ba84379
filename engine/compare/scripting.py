"""What `Workspace.compare` does."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compare import targets
from opscope.engine.compare.runtimes.registry import RUNTIMES, Deployment
from opscope.engine.compare.tolerance import Tolerance
from opscope.engine.compare.torch_reference import IN_TRAINING, as_array, is_module, is_training
from opscope.engine.compare.verdict import Verdict
from opscope.engine.errors import OpscopeError
from opscope.engine.feeds.samples import complete_feeds
from opscope.engine.runtime.store import Store


def target_of(reference: Any, tolerance: Tolerance, provider: str, level: str) -> targets.Target:
    if isinstance(reference, str) and reference in RUNTIMES:
        return targets.OtherRuntime(Deployment(reference, provider, level), tolerance)
    if provider or level:
        raise OpscopeError("a provider or a level needs a runtime as the reference")
    if isinstance(reference, targets.Target):
        return reference
    if isinstance(reference, str | os.PathLike):
        return targets.from_file(Path(reference))
    if is_module(reference):
        if is_training(reference):
            warnings.warn(IN_TRAINING, stacklevel=4)  # the script's line, past `taking_turns`
        return targets.TorchModule(reference)
    if isinstance(reference, Mapping):
        arrays = {name: np.asarray(as_array(value)) for name, value in reference.items()}
        return targets.SavedTensors("the given arrays", arrays)
    raise OpscopeError(
        "the reference must be a path, a workspace, a runtime's name, arrays by name or a "
        f"PyTorch module, not {type(reference).__name__}"
    )


def verdict_on(
    analysis: Analysis,
    store: Store,
    target: targets.Target,
    feeds: Mapping[str, Any],
    tolerance: Tolerance,
    by_hand: Mapping[str, str] | None,
) -> Verdict:
    """Inputs that are not given come from the reference, or else get sample data."""
    model, feeds = analysis.model, {name: as_array(value) for name, value in feeds.items()}
    given = {**feeds, **target.inputs(model, model.graph.required_inputs.keys() - feeds.keys())}
    sampled: list[str] = []
    if model.graph.required_inputs.keys() - given.keys():
        given, sampled = complete_feeds(model, {n: np.asarray(x) for n, x in given.items()})
    comparison = targets.compare(analysis, given, store, target, by_hand)
    if comparison.failure:
        raise comparison.failure
    if not comparison.twins and not comparison.outputs:
        raise OpscopeError(f"no tensor has a twin in {comparison.reference.title}; give pairs")
    verdict = comparison.verdict(tolerance)
    names = ", ".join(f"'{name}'" for name in sampled)
    notes = [f"Sample data stood in for {names}."] if sampled else []
    return replace(verdict, notes=[*verdict.notes, *notes])
