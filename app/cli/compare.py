"""`opscope compare`."""

from __future__ import annotations

import json
import sys
from collections import Counter
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opscope.app.cli.feeding import FeedOptions, with_feed_options
from opscope.app.cli.options import (
    FINDING,
    JsonOption,
    ModelArgument,
    ShapeOption,
    open_session,
    printable,
)
from opscope.engine.errors import OpscopeError

if TYPE_CHECKING:
    from opscope.engine.compare.comparison import Comparison, Difference
    from opscope.engine.compare.tolerance import Tolerance


class Runtime(StrEnum):
    ONNXRUNTIME = "onnxruntime"
    OPENVINO = "openvino"


_Other = Annotated[
    Path | None, typer.Argument(help="The reference: another model, or tensors in an .npz.")
]
_Against = Annotated[Runtime | None, typer.Option(help="Run the model in this runtime too.")]
_OtherInputs = Annotated[
    Path | None, typer.Option(metavar="FEEDS.npz", help="Compare with a run on these inputs.")
]
_OtherInput = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=FILE", help="Compare with a run on this input. Repeatable."),
]
_Pair = Annotated[
    list[str] | None,
    typer.Option(metavar="TENSOR=TWIN", help="Match two tensors by hand. Repeatable."),
]
_Relative = Annotated[
    float | None,
    typer.Option("--rtol", min=0, help="Error allowed, over the reference's largest magnitude."),
]
_Absolute = Annotated[float | None, typer.Option("--atol", min=0, help="Error always allowed.")]
_MOST_LISTED = 20
_WIDEST_NAME = 56


@partial(with_feed_options, without=("resize", "channels", "normalise"))
def command(
    model: ModelArgument,
    feed: FeedOptions,
    other: _Other = None,
    against: _Against = None,
    shape: ShapeOption = None,
    other_inputs: _OtherInputs = None,
    other_input: _OtherInput = None,
    pair: _Pair = None,
    relative: _Relative = None,
    absolute: _Absolute = None,
    as_json: JsonOption = False,
) -> None:
    """Find the first tensor that differs from another model, runtime, input or dump."""
    from opscope.engine.compare import targets
    from opscope.engine.compare.tolerance import Tolerance
    from opscope.engine.feeds.loading import load_given

    if sum(map(bool, (other, against, other_inputs or other_input))) != 1:
        raise OpscopeError("name one reference: a second file, --against or --other-input")
    session = open_session(model, shape)
    target: targets.Target
    if other:
        target = targets.from_file(other)
    elif against:
        target = targets.OtherRuntime(against.value)
    else:
        plan = replace(feed, inputs=other_inputs, input=other_input).plan(session.model)
        target = targets.OtherInput("the other input", load_given(session.model, plan).feeds)
    feeding = feed.load(session.model)
    feeding = feeding.overridden(target.inputs(session.model, feeding.sampled), other)
    if feeding.note:
        print(printable(feeding.note), file=sys.stderr)
    analysis, tolerance = session.snapshot.analysis, Tolerance(relative, absolute)
    by_hand = dict(map(_split_pair, pair or ()))
    comparison = targets.compare(analysis, feeding.feeds, session.store, target, by_hand)
    if not comparison.twins:
        raise OpscopeError(f"no tensor has a twin in {comparison.reference.title}; try --pair")
    first = comparison.first_difference(tolerance)
    has_error = any(problem.severity == "error" for problem in session.snapshot.problems)
    failure = comparison.failure or next(iter(analysis.failures.values()), None)
    if comparison.stopped and not (first or has_error or failure):
        raise OpscopeError(comparison.stopped)
    if as_json:
        print(json.dumps({**_report(comparison, tolerance), "inputs": feeding.origins}, indent=1))
    else:
        print("\n".join(map(printable, _lines(comparison, tolerance))))
    if failure:
        raise failure
    if first or comparison.stopped:
        raise typer.Exit(FINDING)


def _split_pair(text: str) -> tuple[str, str]:
    name, equals, twin = text.partition("=")
    if not equals:
        raise OpscopeError(f"--pair takes TENSOR=TWIN, not '{text}'")
    return name.strip(), twin.strip()


def _report(comparison: Comparison, tolerance: Tolerance) -> dict[str, Any]:
    first = comparison.first_difference(tolerance)
    return {
        "first_difference": first and first.tensor,
        "reference": comparison.reference.title,
        "stopped": comparison.stopped or None,
        "tensors": {
            found.tensor: {
                "node": found.node.label,
                "twin": found.twin.name,
                "matched_by": found.twin.matched_by,
                **found.accumulated.to_json(),
                "own": found.own and found.own.to_json(),
                "tolerance": tolerance.relative_for(found.precision),
                "over_tolerance": found.is_over(tolerance),
            }
            for found in comparison.differences
        },
        "unmatched": comparison.unmatched,
        "unmatched_in_reference": comparison.unmatched_in_reference,
        "changes": [change.to_json() for change in comparison.reference.changes],
    }


def _lines(comparison: Comparison, tolerance: Tolerance) -> list[str]:
    differences, changes = comparison.differences, comparison.reference.changes
    width = min(_WIDEST_NAME, max((len(found.tensor) for found in differences), default=0))
    titles = ("absolute", "relative", "own", "cosine", "SNR dB", "NaN/Inf")
    lines = [f"{'tensor':{width}}" + "".join(f"{title:>11}" for title in titles)]
    lines += [_row(found, width, tolerance) for found in differences]
    for side, names in (
        ("here", comparison.unmatched),
        (f"in {comparison.reference.title}", comparison.unmatched_in_reference),
    ):
        if names:
            more = ", …" if len(names) > _MOST_LISTED else ""
            lines += ["", f"{len(names)} unmatched {side}: {', '.join(names[:_MOST_LISTED])}{more}"]
    if changes:
        counts = Counter(change.kind for change in changes)
        lines += ["", "changes: " + ", ".join(f"{n} {kind}" for kind, n in counts.items())]
        lines += [f"  {change.kind:9} {change.node}: {change.detail}" for change in changes]
    if comparison.stopped:
        lines += ["", f"stopped at {comparison.stopped}"]
    return [*lines, "", comparison.verdict(tolerance)]


def _row(found: Difference, width: int, tolerance: Tolerance) -> str:
    errors = found.accumulated
    name = found.tensor if len(found.tensor) <= width else f"…{found.tensor[1 - width :]}"
    own = f"{found.own.relative:.3g}" if found.own else "-"
    figures = (
        f"{errors.absolute:11.3g}{errors.relative:11.3g}{own:>11}{errors.cosine:11.6f}"
        f"{errors.snr:11.1f}{errors.nonfinite:11}"
    )
    return f"{name:{width}}{figures}  {found.finding(tolerance)} {errors.mismatch}".rstrip()
