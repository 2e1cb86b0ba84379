"""An outcome as one HTML page."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opscope.engine.precision.outcome import Outcome
from opscope.engine.reports.page import GraphPicture, write_page

_WIDTH, _HEIGHT = 600, 200
_DECADES = 4


def write_outcome(
    path: Path, name: str, outcome: Outcome, inputs: Mapping[str, str], graph: GraphPicture | None
) -> None:
    settings = {"Model": name, "Type": outcome.to, "Runs": str(len(outcome.study.cases))}
    for title, bound in zip(("Largest error", "Least share"), outcome.bounds, strict=True):
        settings |= {} if bound is None else {title: f"{bound:g}"}
    settings |= {f"Input {name}": origin for name, origin in inputs.items()}
    title = f"{name} in {outcome.to}"
    write_page(path, "precision.html", title, settings, graph, outcome=outcome, plot=_plot(outcome))


def _plot(outcome: Outcome) -> dict[str, Any]:
    """Places in a drawing whose error axis is logarithmic."""
    line = [(point["share"], point["forecast"]) for point in outcome.curve]
    share_of = outcome.study.forecast.share
    dots = [(share_of(kept), x.error) for kept, x in outcome.study.measured.items()]
    top = math.ceil(math.log10(max((y for _, y in line + dots if 0 < y < math.inf), default=1)))

    def place(share: float, error: float) -> tuple[float, float]:
        below = top - math.log10(error) if error else _DECADES
        return round(share * _WIDTH, 1), round(min(max(below / _DECADES, 0), 1) * _HEIGHT, 1)

    return {
        "line": " ".join("{},{}".format(*place(*point)) for point in line),
        "dots": [place(*point) for point in dots],
        "chosen": place(outcome.share, outcome.error),
        "errors": [(i * _HEIGHT / _DECADES, f"{10.0 ** (top - i):g}") for i in range(_DECADES + 1)],
        "shares": [(i * _WIDTH / 4, f"{i / 4:.0%}") for i in range(5)],
    }
