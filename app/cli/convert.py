"""`opscope convert`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from opscope.app.cli.options import FINDING, ModelArgument, ShapeOption, open_session, printable
from opscope.engine.errors import OpscopeError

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
    from opscope.engine.formats.to_onnx.refusal import NotStandardError

    session = open_session(model, shape)
    if output:
        session.apply(Extract(outputs=tuple(output)))
    for failure in session.snapshot.analysis.failures.values():
        raise failure
    try:
        session.save(out, standard)
    except NotStandardError as error:
        options = shlex.join(word for name in error.cut for word in ("--output", name))
        raise OpscopeError(f"{error}, with {options}" if options else str(error)) from error
    errors = [problem for problem in session.snapshot.problems if problem.severity == "error"]
    for problem in errors:
        print(printable(f"error: {problem.message}"), file=sys.stderr)
    print(printable(out))
    if errors:
        raise typer.Exit(FINDING)
