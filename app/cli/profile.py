"""`opscope profile`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opscope.app.cli.deploying import (
    AgainstOption,
    LevelOption,
    ProviderOption,
    noted_feeds,
)
from opscope.app.cli.feeding import FeedOptions, with_feed_options
from opscope.app.cli.options import (
    JsonOption,
    ModelArgument,
    ShapeOption,
    open_session,
    prepare_drawing,
    printable,
)
from opscope.engine.compare.runtimes.registry import deployment_of
from opscope.engine.errors import FileError
from opscope.engine.profiling.profile import REPEATS, Profile, time_text

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis

_Repeats = Annotated[
    int, typer.Option(metavar="N", min=1, max=10_000, help="Timed runs for each set of feeds.")
]
_Report = Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write a page as well.")]
_Verbose = Annotated[bool, typer.Option("--verbose", help="List every node, operator and group.")]


@with_feed_options
def command(
    model: ModelArgument,
    feed: FeedOptions,
    against: AgainstOption = None,
    provider: ProviderOption = None,
    level: LevelOption = None,
    repeats: _Repeats = REPEATS,
    shape: ShapeOption = None,
    report: _Report = None,
    verbose: _Verbose = False,
    as_json: JsonOption = False,
) -> None:
    """Time each node, in Opscope or in another runtime."""
    from opscope.engine.profiling.measure import profile_model

    deployment = deployment_of(against, provider, level)
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise FileError(report, "a report's name must end in .html")
    session = open_session(model, shape)
    runs = feed.runs(session)
    profile = profile_model(session.snapshot.analysis, noted_feeds(runs), deployment, repeats)
    if report:
        _write_report(
            report, model, session.snapshot.analysis, profile, runs.first().feeding.origins
        )
    if as_json:
        print(json.dumps(profile.to_json(), indent=1))
    else:
        print("\n".join(map(printable, profile.lines(verbose))))


def _write_report(
    path: Path, model: Path, analysis: Analysis, profile: Profile, inputs: dict[str, str]
) -> None:
    from opscope.app.canvas.paint.report_picture import graph_picture
    from opscope.app.debugging.profiler import colouring
    from opscope.engine.reports.page import write_page

    prepare_drawing()
    settings = {"Model": model.name, "Runtime": profile.runtime}
    settings |= {f"Input {name}": origin for name, origin in inputs.items()}
    title, graph = f"Profile of {model.name}", graph_picture(analysis, colouring(profile))
    write_page(path, "profile.html", title, settings, graph, profile=profile, time_text=time_text)
