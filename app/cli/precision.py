"""`opscope precision`."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opscope.app.cli.deploying import noted_feeds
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
from opscope.engine.errors import FileError, NotFoundError

if TYPE_CHECKING:
    from opscope.engine.session import Session

_To = Annotated[str, typer.Option(metavar="float16|bfloat16|int8", help="The narrow type.")]
_Save = Annotated[
    Path | None, typer.Option(metavar="OUT.onnx", help="Write it, and check it in ONNX Runtime.")
]
_MaxError = Annotated[
    float | None, typer.Option(metavar="E", help="Take the largest share within this error.")
]
_MinShare = Annotated[
    float | None, typer.Option(metavar="S", help="Take the least error with this share, 0 to 1.")
]
_Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="NODE", help="Keep a node in float, or what a search finds. Repeatable."),
]
_Report = Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write a page as well.")]
_Verbose = Annotated[bool, typer.Option("--verbose", help="List every node.")]


@with_feed_options
def command(
    model: ModelArgument,
    to: _To,
    feed: FeedOptions,
    save: _Save = None,
    max_error: _MaxError = None,
    min_share: _MinShare = None,
    keep: _Keep = None,
    shape: ShapeOption = None,
    report: _Report = None,
    verbose: _Verbose = False,
    as_json: JsonOption = False,
) -> None:
    """Make a float16, bfloat16 or int8 model, keeping in float what would break it."""
    from opscope.engine.precision.choosing import Bounds
    from opscope.engine.precision.outcome import decide
    from opscope.engine.precision.study import Study, sampled_inputs
    from opscope.engine.precision.types import target_named

    (bounds := Bounds(max_error, min_share)).check()
    to = target_named(to)
    _check_target(save, "the model's", (".onnx",))
    _check_target(report, "a report's", (".html", ".htm"))
    session = open_session(model, shape)
    kept, runs, progress = _nodes(session, keep or []), feed.runs(session), _Progress()
    origins = runs.first().feeding.origins
    sampled = sampled_inputs(runs)
    try:
        study = Study(session.model, to, noted_feeds(runs), progress, sampled, kept)
        outcome = decide(study, bounds, kept, save is not None, progress)
    finally:
        progress.clear()
    if report:
        from opscope.app.narrowing.report import write_report

        prepare_drawing()
        write_report(report, model.name, session.snapshot.analysis, outcome, origins)
    lines, more = outcome.lines(verbose), dict[str, Any](saved=None)
    session.store.forget_runs()
    session.apply(outcome.edit)
    if runs.text is not None:
        narrow_runs = feed.runs(session)
        for _ in narrow_runs:
            pass
        more |= {"text": narrow_runs.text, "float_text": runs.text}
        other = "" if narrow_runs.text == runs.text else f"{narrow_runs.text!r}, and float32 "
        lines += ["", f"It generates {other}{runs.text!r}{', as float32 does' * (not other)}."]
    if save and outcome.met:
        session.save(save)
        more["saved"] = str(save)
    if save:
        lines += ["", f"Wrote {save}" if outcome.met else f"{save} was not written."]
    if as_json:
        for note in outcome.notes[: bool(sampled)]:
            print(printable(note), file=sys.stderr)
        print(json.dumps(outcome.to_json() | more, indent=1))
    else:
        print("\n".join(map(printable, lines)))
    if not outcome.met:
        raise typer.Exit(FINDING)


def _check_target(path: Path | None, whose: str, suffixes: tuple[str, ...]) -> None:
    if path and path.suffix.lower() not in suffixes:
        raise FileError(path, f"{whose} name must end in {suffixes[0]}")
    if path and not path.absolute().parent.is_dir():
        raise FileError(path, "its folder does not exist")


def _nodes(session: Session, wanted: list[str]) -> list[str]:
    from opscope.engine.precision.searching import nodes_found

    found = []
    for text in wanted:
        if not (matches := nodes_found(text, session.snapshot.analysis)):
            raise NotFoundError(f"--keep finds nothing: {session.model.no_node(text)}")
        found += matches
    return found


class _Progress:
    """One line on a terminal, which is written over. A log gets none."""

    def __init__(self) -> None:
        self._shown = ""

    def __call__(self, done: float | None, title: str) -> None:
        if done is not None:
            self._show(f"{done:4.0%} {title}")

    def clear(self) -> None:
        self._show("")

    def _show(self, text: str) -> None:
        if text != self._shown and sys.stderr.isatty():
            print(f"\r{text:{len(self._shown)}}\r", end="", file=sys.stderr, flush=True)
        self._shown = text
