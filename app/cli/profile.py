"""`opscope profile`."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from opscope.app.cli.deploying import (
    AgainstOption,
    LevelOption,
    ProviderOption,
    deployment_of,
    noted_feeds,
)
from opscope.app.cli.feeding import FeedOptions, with_feed_options
from opscope.app.cli.options import JsonOption, ModelArgument, ShapeOption, open_session, printable
from opscope.engine.profiling.profile import REPEATS

_Repeats = Annotated[
    int, typer.Option(metavar="N", min=1, max=10_000, help="Timed runs for each set of feeds.")
]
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
    verbose: _Verbose = False,
    as_json: JsonOption = False,
) -> None:
    """Time each node, in Opscope or in another runtime."""
    from opscope.engine.profiling.measure import profile_model

    deployment = deployment_of(against, provider, level)
    session = open_session(model, shape)
    profile = profile_model(
        session.snapshot.analysis, noted_feeds(feed.runs(session)), deployment, repeats
    )
    if as_json:
        print(json.dumps(profile.to_json(), indent=1))
    else:
        print("\n".join(map(printable, profile.lines(verbose))))
