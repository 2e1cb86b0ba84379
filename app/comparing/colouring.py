"""A comparison's errors as colours on the graph, for the canvas and for a report."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from opscope.app.marks import Colouring

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis
    from opscope.engine.compare.difference import Difference
    from opscope.engine.compare.metrics import Errors
    from opscope.engine.compare.verdict import Verdict
    from opscope.engine.reports.page import GraphPicture

COLOURINGS: dict[str, tuple[str, Callable[[Difference], Errors | None]]] = {
    "error": ("Error", lambda found: found.accumulated),
    "own_error": ("Own error", lambda found: found.own),
}
_DECADES, _LEAST_TOP = 3, 1e-3  # so that rounding noise never looks hot


def colouring(key: str, differences: Sequence[Difference]) -> Colouring | None:
    title, errors_of = COLOURINGS[key]
    errors: dict[int, float] = {}
    for found in differences:
        if (each := errors_of(found)) is not None:
            error = math.inf if each.nonfinite else each.relative
            errors[found.node.id] = max(error, errors.get(found.node.id, 0))
    if not errors:
        return None
    # A mask can be off by a factor of 1e30, and must not make all else look cold.
    high = max([_LEAST_TOP, *(min(e, 10) for e in errors.values() if math.isfinite(e))])
    low = high / 10**_DECADES
    values = {i: math.log10(min(max(e, low), high) / low) / _DECADES for i, e in errors.items()}
    return Colouring(title, values, f"{low:.1e}", f"{high:.1e}")


def graph_picture(analysis: Analysis, verdict: Verdict, key: str = "error") -> GraphPicture:
    """It needs a `QApplication` for its fonts, and suits any thread."""
    # Imported late: it loads numba, which would delay the start.
    from opscope.app.canvas.paint import report_picture

    tags = {node.id: "cause" for node in verdict.blamed.nodes}
    return report_picture.graph_picture(analysis, colouring(key, verdict.differences), tags)
