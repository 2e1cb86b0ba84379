"""Brings breakpoints and inputs back when a model is reopened."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from opscope.app.document import Document, Remembered
from opscope.app.running.runner import Runner
from opscope.engine.feeds.sources import Source
from opscope.resources import SAMPLE_PLANS, sample_path

_NAME_SETS = ("nodes", "types", "ignored")


def remember_run_settings(document: Document, runner: Runner) -> None:
    def save_breakpoints() -> dict[str, Any]:
        points = runner.breakpoints
        names = {field: sorted(getattr(points, field)) for field in _NAME_SETS}
        return names | {f: getattr(points, f) for f in ("nonfinite", "zeros", "magnitude")}

    def restore_breakpoints(data: dict[str, Any]) -> None:
        assert document.snapshot is not None
        nodes = [node for _, node in document.snapshot.model.walk()]
        known = {node.label for node in nodes} | {node.type for node in nodes}
        runner.set_breakpoints(
            **{field: frozenset(data[field]) & known for field in _NAME_SETS},
            nonfinite=bool(data["nonfinite"]),
            zeros=bool(data["zeros"]),
            magnitude=None if data["magnitude"] is None else float(data["magnitude"]),
        )

    def save_inputs() -> dict[str, Any]:
        return {name: source.to_json() for name, source in runner.sources.items()}

    def restore_inputs(data: dict[str, Any]) -> None:
        assert document.snapshot is not None
        for name, entry in data.items():
            source = Source.from_json(entry)
            if name in document.snapshot.model.graph.inputs and source.path.exists():
                runner.set_source(name, source)

    def restore_runs(data: dict[str, Any]) -> None:
        plan = runner.plan.with_json(data)
        runner.set_plan(plan if plan.sources else replace(plan, chunk=0, hop=0))

    def feed_a_sample() -> None:
        path = document.snapshot and document.snapshot.path
        if path and path.stem in SAMPLE_PLANS and path == sample_path(path.stem):
            restore_inputs(SAMPLE_PLANS[path.stem].get("sources", {}))
            restore_runs(SAMPLE_PLANS[path.stem])

    document.opened.connect(feed_a_sample)
    document.remembered["breakpoints"] = Remembered(save_breakpoints, restore_breakpoints)
    document.remembered["inputs"] = Remembered(save_inputs, restore_inputs)
    document.remembered["runs"] = Remembered(lambda: runner.plan.to_json(), restore_runs)
