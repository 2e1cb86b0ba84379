"""`opscope render`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from opscope.app.cli.options import ModelArgument, ShapeOption, open_session, prepare_drawing

_Option = typer.Option


def command(
    model: ModelArgument,
    out: Annotated[Path, typer.Argument(help="The picture to write: .svg or .png.")],
    shape: ShapeOption = None,
    size: Annotated[
        int, _Option(min=64, max=16384, help="A PNG's longest side, in pixels.")
    ] = 4096,
    dark: Annotated[bool, _Option("--dark", help="Use the dark theme.")] = False,
    horizontal: Annotated[bool, _Option("--horizontal", help="Flow from left to right.")] = False,
    fold: Annotated[bool, _Option("--fold", help="Fold shape and quantisation nodes.")] = False,
) -> None:
    """Draw a model's graph as SVG or PNG."""
    from opscope.app.canvas.model.appearance import Appearance, Findings
    from opscope.app.canvas.model.arrangement import Arrangement
    from opscope.app.canvas.paint import drawing, export
    from opscope.app.theme import DARK, LIGHT
    from opscope.engine.session import Session

    export.check_target(out)
    session = open_session(model, shape) if shape else Session.open(model)
    prepare_drawing()
    arrangement = Arrangement(fold_shapes=fold, fold_quantisation=fold, horizontal=horizontal)
    scene = export.compose_for(out, session.snapshot.analysis, arrangement, size)
    if export.zoom_in(out, scene, size) >= drawing.READABLE_ZOOM:  # or no layout would be written
        session.settle()
    appearance = Appearance(
        Findings(scene.diagram, session.snapshot.analysis), DARK if dark else LIGHT
    )
    export.write_picture(out, scene, appearance, size)
