"""A comparison as one HTML page."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opscope.engine.compare.comparison import Comparison
from opscope.engine.compare.difference import Difference
from opscope.engine.compare.verdict import Verdict
from opscope.engine.graph.dims import format_shape
from opscope.engine.reports.heatmaps import Heatmap, heatmaps
from opscope.engine.reports.page import GraphPicture, write_page

_MOST_PICTURED = 6


class _Pictured(NamedTuple):
    """`pictures` are those of the tensor, its twin and their difference, or none."""

    found: Difference
    sizes: str
    pictures: list[Heatmap]


def write_report(
    path: Path,
    comparison: Comparison,
    verdict: Verdict,
    model: str,
    origins: Mapping[str, str],
    graph: GraphPicture | None = None,
) -> None:
    """`origins` says where each input's values came from. Call it on the comparison's thread."""
    relative, absolute = verdict.tolerance.relative, verdict.tolerance.absolute
    precisions = {found.precision for found in verdict.differences}
    by_type = ", ".join(f"{verdict.tolerance.relative_for(p):g} ({p})" for p in sorted(precisions))
    settings = {
        "Model": model,
        "Reference": verdict.reference,
        "Inputs": "; ".join(_inputs(comparison, origins)) or "none",
        "Runs": f"{verdict.runs:,}",
        "Relative tolerance": by_type if relative is None else f"{relative:g}",
        "Absolute tolerance": "by type" if absolute is None else f"{absolute:g}",
    }
    pictured = [_pictured(comparison, found) for found in verdict.culprits[:_MOST_PICTURED]]
    title = f"{model} against {verdict.reference}"
    write_page(path, "compare.html", title, settings, graph, verdict=verdict, pictured=pictured)


def _inputs(comparison: Comparison, origins: Mapping[str, str]) -> list[str]:
    """Those from one source go together, since a cache can have dozens."""
    names: dict[str, list[str]] = {}
    for name, value in comparison.run.feeds.items():
        sizes = f" ({format_shape(value.shape)})" if hasattr(value, "shape") else ""
        names.setdefault(origins.get(name, "sample data"), []).append(name + sizes)
    return [f"{', '.join(each)}: {origin}" for origin, each in names.items()]


def _pictured(comparison: Comparison, found: Difference) -> _Pictured:
    with np.errstate(all="ignore"):
        ours, theirs, difference = comparison.sides(found.tensor)
        if difference is None or not difference.size:
            return _Pictured(found, "", [])
        pictures = [*heatmaps([ours, theirs]), *heatmaps([difference])]
    return _Pictured(found, format_shape(ours.shape), pictures)
