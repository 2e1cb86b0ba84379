"""The coloured graph that an HTML report holds. Any thread may draw it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from opscope.app.canvas.model.appearance import Appearance, Findings, ramp
from opscope.app.canvas.model.arrangement import Arrangement
from opscope.app.canvas.model.compose import Composer
from opscope.app.canvas.paint import export
from opscope.app.marks import Colouring, Marks
from opscope.app.theme import LIGHT
from opscope.engine.analysis.infer import Analysis
from opscope.engine.reports.page import GraphPicture

_PAGE_ASPECT = 1.2


def graph_picture(
    analysis: Analysis, colouring: Colouring | None, tags: Mapping[int, str] | None = None
) -> GraphPicture:
    """It is wrapped into columns, so that all of it shows on the page."""
    scene = Composer().compose(analysis, Arrangement(fold_shapes=True, aspect=_PAGE_ASPECT))
    marks = Marks(colouring=colouring, tags=tags or {})
    appearance = Appearance(Findings(scene.diagram, analysis), LIGHT, marks)
    svg = export.picture_bytes(Path("graph.svg"), scene, appearance).decode()
    if colouring is None:
        return GraphPicture(svg)
    colours = [f"#{int(argb) & 0xFFFFFF:06x}" for argb in ramp(np.linspace(0, 1, 9))]
    return GraphPicture(svg, colouring.title, colouring.low, colouring.high, colours)
