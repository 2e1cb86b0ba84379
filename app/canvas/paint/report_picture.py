"""The coloured graph that an HTML report holds. Any thread may draw it."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np

from opscope.app.canvas.model.appearance import Appearance, Findings, ramp
from opscope.app.canvas.model.arrangement import Arrangement
from opscope.app.canvas.paint import export
from opscope.app.marks import Colouring, Marks
from opscope.app.theme import LIGHT
from opscope.engine.analysis.infer import Analysis
from opscope.engine.reports.page import GraphPicture


def graph_picture(analysis: Analysis, colouring: Colouring | None) -> GraphPicture:
    with tempfile.TemporaryDirectory(prefix="opscope-") as folder:
        path = Path(folder, "graph.svg")
        scene = export.compose_for(path, analysis, Arrangement())
        findings = Findings(scene.diagram, analysis)
        export.write_picture(path, scene, Appearance(findings, LIGHT, Marks(colouring=colouring)))
        svg = path.read_text("utf-8")
    if colouring is None:
        return GraphPicture(svg)
    colours = [f"#{int(argb) & 0xFFFFFF:06x}" for argb in ramp(np.linspace(0, 1, 9))]
    return GraphPicture(svg, colouring.title, colouring.low, colouring.high, colours)
