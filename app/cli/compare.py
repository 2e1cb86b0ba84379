"""`opscope compare`."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opscope.app.cli.deploying import AgainstOption, LevelOption, ProviderOption
from opscope.app.cli.feeding import FeedOptions, with_feed_options
from opscope.app.cli.options import (
    FINDING,
    JsonOption,
    ModelArgument,
    ShapeOption,
    open_session,
    prepare_drawing,
    printable,
)
from opscope.engine.compare.runtimes.registry import deployment_of
from opscope.engine.errors import OpscopeError

if TYPE_CHECKING:
    from opscope.engine.compare.comparison import Comparison
    from opscope.engine.compare.verdict import Verdict

_Other = Annotated[
    Path | None, typer.Argument(help="The reference: another model, or tensors in an .npz.")
]
_OtherInputs = Annotated[
    Path | None, typer.Option(metavar="FEEDS.npz", help="Compare with a run on these inputs.")
]
_OtherInput = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=FILE", help="Compare with a run on this input. Repeatable."),
]
_OtherPictures = Annotated[
    str | None, typer.Option(metavar="AS ABOVE", help="How the reference reads pictures.")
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
_OutputsOnly = Annotated[
    bool,
    typer.Option("--outputs-only", help="Only outputs and interface decide the exit status."),
]
_Report = Annotated[
    Path | None, typer.Option(metavar="OUT.html", help="Write a page to hand over, too.")
]
_Verbose = Annotated[bool, typer.Option("--verbose", help="List every tensor and change.")]


@with_feed_options
def command(
    model: ModelArgument,
    feed: FeedOptions,
    other: _Other = None,
    against: AgainstOption = None,
    provider: ProviderOption = None,
    level: LevelOption = None,
    shape: ShapeOption = None,
    other_inputs: _OtherInputs = None,
    other_input: _OtherInput = None,
    other_channels: _OtherPictures = None,
    other_normalise: _OtherPictures = None,
    other_mean: _OtherPictures = None,
    other_std: _OtherPictures = None,
    pair: _Pair = None,
    relative: _Relative = None,
    absolute: _Absolute = None,
    outputs_only: _OutputsOnly = False,
    verbose: _Verbose = False,
    report: _Report = None,
    as_json: JsonOption = False,
) -> None:
    """Tell whether the outputs agree with another model, runtime, input or dump, and why not."""
    from opscope.engine.compare import targets
    from opscope.engine.compare.agreement import RunsVerdict
    from opscope.engine.compare.over_runs import own_pictures, survey
    from opscope.engine.compare.text import verdict_lines
    from opscope.engine.compare.tolerance import Tolerance
    from opscope.engine.feeds.loading import load_given

    if sum(map(bool, (other, against, other_inputs or other_input))) != 1:
        raise OpscopeError("name one reference: a second file, --against or --other-input")
    deployment, tolerance = deployment_of(against, provider, level), Tolerance(relative, absolute)
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise OpscopeError(f"a report's name must end in .html, unlike '{report.name}'")
    session = open_session(model, shape)
    target: targets.Target
    if other:
        target = targets.from_file(other)
        if shape and isinstance(target, targets.OtherModel):
            target.before_resizing = session.history.revisions[0].model
    elif deployment:
        target = targets.OtherRuntime(deployment, tolerance)
    else:
        plan = replace(feed, inputs=other_inputs, input=other_input).plan(session.model)
        target = targets.OtherInput("the other input", load_given(session.model, plan).feeds)
    pictures = FeedOptions(
        channels=other_channels, normalise=other_normalise, mean=other_mean, std=other_std
    ).picture_choices()
    if pictures and not isinstance(target, targets.OtherModel):
        raise OpscopeError("only a second model can have options of its own for pictures")
    runs, surveyed = feed.runs(session), None
    if runs.plan.is_many:
        analysis = session.snapshot.analysis
        surveyed = survey(analysis, runs, session.store, target, tolerance, pictures)
    feeding = (surveyed.worst if surveyed else runs.first()).feeding
    if isinstance(target, targets.OtherModel):
        own = own_pictures(session.model, target.model, runs.plan, feeding, pictures)
        target.feeds = surveyed.feeds if surveyed else own
    for note in () if surveyed else runs.notes:
        print(printable(note), file=sys.stderr)
    if not surveyed:
        feeding = feeding.overridden(target.inputs(session.model, feeding.sampled), other)
    if feeding.note:
        print(printable(feeding.note), file=sys.stderr)
    analysis = session.snapshot.analysis
    by_hand = dict(map(_split_pair, pair or ()))
    comparison = targets.compare(analysis, feeding.feeds, session.store, target, by_hand)
    if not comparison.twins:
        raise OpscopeError(f"no tensor has a twin in {comparison.reference.title}; try --pair")
    verdict = comparison.verdict(tolerance)
    if surveyed:
        verdict = RunsVerdict.of(
            verdict, surveyed.each_run, surveyed.worst.index + 1, surveyed.notes
        )
    has_error = any(problem.severity == "error" for problem in session.snapshot.problems)
    failure = comparison.failure or next(iter(analysis.failures.values()), None)
    if comparison.stopped and not (verdict.first_difference or has_error or failure):
        raise OpscopeError(comparison.stopped)
    if as_json:
        print(json.dumps({**verdict.to_json(), "inputs": feeding.origins}, indent=1))
    else:
        print("\n".join(map(printable, verdict_lines(verdict, verbose))))
    if report:
        _write_report(report, comparison, verdict, model, feeding.origins)
    if failure:
        raise failure
    if verdict.differs(outputs_only):
        raise typer.Exit(FINDING)


def _write_report(
    path: Path, comparison: Comparison, verdict: Verdict, model: Path, origins: Mapping[str, str]
) -> None:
    from opscope.app.comparing.colouring import graph_picture
    from opscope.engine.compare.report import write_report

    prepare_drawing()
    graph = graph_picture(comparison.run.analysis, verdict)
    write_report(path, comparison, verdict, model.name, origins, graph)


def _split_pair(text: str) -> tuple[str, str]:
    name, equals, twin = text.partition("=")
    if not equals:
        raise OpscopeError(f"--pair takes TENSOR=TWIN, not '{text}'")
    return name.strip(), twin.strip()
