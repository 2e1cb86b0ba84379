"""The options that choose another runtime, for the subcommands that use one."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opscope.app.cli.options import printable
from opscope.engine.compare.runtimes.record import LEVELS
from opscope.engine.compare.runtimes.registry import RUNTIMES

if TYPE_CHECKING:
    from opscope.engine.feeds.runs import Runs

AgainstOption = Annotated[
    str | None, typer.Option(metavar="|".join(RUNTIMES), help="Run the model in this runtime.")
]
ProviderOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Its provider or device, such as CUDA or GPU. Else the CPU."),
]
LevelOption = Annotated[
    str | None,
    typer.Option(
        metavar="|".join(LEVELS), help="How far it optimises. Else as it does by default."
    ),
]


def noted_feeds(runs: Runs) -> Iterator[dict[str, Any]]:
    """Each run's feeds. What the user should know of them goes to standard error, once."""
    said = {""}
    for run in runs:
        for note in (run.feeding.note, *runs.notes):
            if note not in said:
                said.add(note)
                print(printable(note), file=sys.stderr)
        yield run.feeds
