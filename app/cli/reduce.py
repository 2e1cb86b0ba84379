"""`opscope reduce`."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from opscope.app.cli.deploying import (
    AgainstOption,
    LevelOption,
    ProviderOption,
    noted_feeds,
)
from opscope.app.cli.feeding import FeedOptions, with_feed_options
from opscope.app.cli.options import JsonOption, ModelArgument, ShapeOption, open_session, printable
from opscope.engine.compare.runtimes.registry import deployment_of

_Out = Annotated[Path, typer.Argument(help="The model to write. Its feeds go beside it.")]
_StopOn = Annotated[
    list[str] | None,
    typer.Option(metavar="CONDITION", help="Fail on nonfinite, zeros or above=LIMIT. Repeatable."),
]
_Ignore = Annotated[
    list[str] | None, typer.Option(metavar="NODE", help="Never stop on this node. Repeatable.")
]
_Command = Annotated[
    str | None,
    typer.Option(metavar='"PROGRAM {}"', help="Fail if this exits non-zero. {} is the model."),
]
_Relative = Annotated[float | None, typer.Option("--rtol", min=0, help="As in compare.")]
_Absolute = Annotated[float | None, typer.Option("--atol", min=0, help="As in compare.")]


@with_feed_options
def command(
    model: ModelArgument,
    out: _Out,
    feed: FeedOptions,
    against: AgainstOption = None,
    provider: ProviderOption = None,
    level: LevelOption = None,
    relative: _Relative = None,
    absolute: _Absolute = None,
    stop_on: _StopOn = None,
    ignore: _Ignore = None,
    command: _Command = None,
    shape: ShapeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Shrink a failing model to the smallest that fails in the same way."""
    from rich.console import Console

    from opscope.engine.compare.tolerance import Tolerance
    from opscope.engine.reduce import Criterion, reduce_model

    deployment, tolerance = deployment_of(against, provider, level), Tolerance(relative, absolute)
    criterion = Criterion(deployment, stop_on or (), command, tolerance, ignore or ())
    session = open_session(model, shape)
    with Console(stderr=True, quiet=not sys.stderr.isatty()).status("Reducing") as status:
        shown = [0]

        def show(left: int) -> None:
            if shown != [left]:
                shown[0] = left
                status.update(f"Reducing: {left:,} nodes left")

        reduction = reduce_model(
            session.snapshot, noted_feeds(feed.runs(session)), out, criterion, show
        )
    if as_json:
        print(json.dumps(reduction.to_json(), indent=1))
    else:
        print("\n".join(map(printable, reduction.sentences)))
