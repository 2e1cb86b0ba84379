"""`opscope convert`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from opscope.app.cli.options import FINDING, ModelArgument, ShapeOption, open_session, printable

_Out = Annotated[Path, typer.Argument(help="The file to write. A name in .onnx makes it ONNX.")]
_Standard = Annotated[
    bool, typer.Option("--standard", help="Write ONNX that uses standard operators only.")
]
_Outputs = Annotated[
    list[str] | None,
    typer.Option("--output", metavar="TENSOR", help="End the model at this tensor. Repeatable."),
]


def command(
    model: ModelArgument,
    out: _Out,
    standard: _Standard = False,
    shape: ShapeOption = None,
    output: _Outputs = None,
) -> None:
    """Save a model in its own format, or as standard ONNX."""
    from opscope.engine.editing.pruning import Extract

    session = open_session(model, shape)
    if output:
        session.apply(Extract(outputs=tuple(output)))
    session.save(out, standard)
    errors = [problem for problem in session.snapshot.problems if problem.severity == "error"]
    for problem in errors:
        print(printable(f"error: {problem.message}"), file=sys.stderr)
    print(printable(out))
    if errors:
        raise typer.Exit(FINDING)
