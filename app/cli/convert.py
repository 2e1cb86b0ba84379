"""`opscope convert`."""

from __future__ import annotations

import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opscope.app.cli import changing
from opscope.app.cli.options import (
    FINDING,
    ModelArgument,
    ShapeOption,
    SignatureOption,
    open_session,
    printable,
)
from opscope.engine.errors import EditError, OpscopeError

if TYPE_CHECKING:
    from opscope.engine.session import Session

_Out = Annotated[Path, typer.Argument(help="The file to write. A name in .onnx makes it ONNX.")]
_Standard = Annotated[
    bool, typer.Option("--standard", help="Write ONNX that uses standard operators only.")
]
_Outputs = Annotated[
    list[str] | None,
    typer.Option("--output", metavar="TENSOR", help="End the model at this tensor. Repeatable."),
]
_Repair = Annotated[
    bool, typer.Option("--repair", help="Apply every repair, and write only if that is enough.")
]


def command(
    model: ModelArgument,
    out: _Out,
    standard: _Standard = False,
    shape: ShapeOption = None,
    output: _Outputs = None,
    repair: _Repair = False,
    simplify: changing.Simplify = False,
    opset: changing.Opset = None,
    metadata: changing.Metadata = None,
    lift: changing.Lift = None,
    fold: changing.Fold = None,
    nhwc: changing.Nhwc = False,
    uint8: changing.Uint8 = False,
    mean: changing.Mean = "",
    std: changing.Std = "",
    scale: changing.Scale = None,
    picture: changing.Picture = None,
    check: changing.Check = False,
    inputs: changing.Inputs = None,
    signature: SignatureOption = None,
) -> None:
    """Save a model in its own format, or as standard ONNX."""
    from opscope.engine.analysis.diagnostics import primitives_in
    from opscope.engine.editing.lifting import LiftGraph
    from opscope.engine.editing.pruning import Extract
    from opscope.engine.formats.to_onnx.refusal import NotStandardError

    session = open_session(model, shape, signature)
    if output:
        session.apply(Extract(outputs=tuple(output)))
    if repair:
        _repair(session)
    adapts = nhwc or uint8 or mean or std or scale is not None
    edits = changing.later_edits(simplify, opset, metadata or ())
    if edits or adapts or lift is not None:
        session = changing.as_onnx(session, out)
    changer = changing.Changer(session, check, inputs)
    if lift is not None:
        changer.apply(LiftGraph(lift))
    if adapts:
        changer.apply(changing.adaptation(session.model, picture, nhwc, uint8, mean, std, scale))
    if fold:
        changer.apply(changing.folding(session.model, fold, inputs))
    for edit in edits:
        changer.apply(edit)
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
    if not standard and (labels := primitives_in(session.model)):
        note = f"note: '{labels[0]}' is an engine primitive, so other runtimes need --standard"
        print(printable(note), file=sys.stderr)
    print(printable(out))
    if errors or changer.differs:
        raise typer.Exit(FINDING)


def _repair(session: Session) -> None:
    """Exits if an error or a pinned size remains, or a run shows that the batch does not work."""
    from opscope.engine.repairing import RepairAll, check_batch

    edit = RepairAll(session.snapshot.analysis.opened)
    if any(problem.repair for problem in session.snapshot.problems):
        with suppress(EditError):  # the report says why
            session.apply(edit)
    lines = [*(f"repaired: {title}" for title in edit.report.titles), *edit.report.lines]
    left = [p for p in session.snapshot.problems if p.severity == "error" or p.pins_a_size]
    lines += [f"{problem.severity}: {problem.message}" for problem in left]
    fails = bool(left)
    if not (left or edit.report.checked or edit.report.unchecked):
        report = check_batch(session.snapshot.analysis)
        lines, fails = lines + report.lines, bool(report.refused)
    for line in (*lines, *["nothing was written"] * fails):
        print(printable(line), file=sys.stderr)
    if fails:
        raise typer.Exit(FINDING)
