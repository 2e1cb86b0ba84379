"""Colours a graph by harm, and writes the page that holds it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from opscope.app.marks import Colouring

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis
    from opscope.engine.graph.model import Model
    from opscope.engine.precision.outcome import Outcome
    from opscope.engine.precision.study import Study


def harm_colouring(study: Study, model: Model) -> Colouring | None:
    """A node that simplifying merges into another has that one's colour."""
    # Imported late: it loads the engine, which would delay the start.
    from opscope.app.debugging.measures import logarithmic

    heirs = study.conversion.prepared.heirs
    found = {
        node.id: max(harms)
        for _, node in model.walk()
        if (harms := [study.harms[x].error for x in heirs(node.label) if x in study.harms])
    }
    worst = max(filter(math.isfinite, found.values()), default=0) or 1.0
    found = {node: min(harm, worst) for node, harm in found.items()}
    return logarithmic(f"Harm in {study.to}", found, "{:.2g}".format) if found else None


def float_tags(outcome: Outcome, model: Model) -> dict[int, str]:
    """With the nodes that simplifying merges into those."""
    kept, heirs = set(outcome.kept_in_float), outcome.study.conversion.prepared.heirs
    return {node.id: "float" for _, node in model.walk() if heirs(node.label) & kept}


def write_report(
    path: Path, name: str, analysis: Analysis, outcome: Outcome, inputs: Mapping[str, str]
) -> None:
    from opscope.app.canvas.paint.report_picture import graph_picture
    from opscope.engine.precision.report import write_outcome

    colouring = harm_colouring(outcome.study, analysis.model)
    picture = graph_picture(analysis, colouring, float_tags(outcome, analysis.model))
    write_outcome(path, name, outcome, inputs, picture)
