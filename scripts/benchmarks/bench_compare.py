"""Comparing resnet50 with a copy, beside one run that keeps every tensor."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np
from benchmarks.timing import Figure, model_path, race

os.environ["OPSCOPE_THREADS"] = "1"

from opscope.engine.compare import targets
from opscope.engine.session import Session


def measure() -> Iterator[Figure]:
    path = model_path("resnet50")
    alone, compared, copy = Session.open(path), Session.open(path), targets.from_file(path)
    alone.settle()
    compared.settle()
    (name,) = alone.model.graph.required_inputs
    images = np.random.default_rng(0).random((2, 1, 3, 224, 224), np.float32)
    analysis = compared.snapshot.analysis

    def compare(index: int) -> None:
        comparison = targets.compare(analysis, {name: images[index % 2]}, compared.store, copy)
        assert not comparison.unmatched and not comparison.stopped

    seconds = race(
        {"run": lambda i: alone.machine({name: images[i % 2]}).finish(), "compare": compare}
    )
    ratio, detail = seconds["compare"] / seconds["run"], f"{seconds['compare'] * 1e3:.0f} ms"
    yield Figure("resnet50 against a copy", ratio, "x one run", 5, detail=detail)
