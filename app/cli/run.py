"""`opscope run`."""

from __future__ import annotations

import json
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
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
    SignatureOption,
    open_session,
    printable,
)
from opscope.app.cli.runs_summary import RunsSummary, Wishes
from opscope.engine.errors import FileError, InternalError, NotFoundError, RunError
from opscope.engine.feeds.sources import families
from opscope.engine.runtime.breakpoints import parse_conditions

if TYPE_CHECKING:
    from opscope.engine.feeds.loading import Feeding
    from opscope.engine.feeds.runs import Run, Runs
    from opscope.engine.runtime.debugger import Debugger
    from opscope.engine.runtime.stacking import Stack
    from opscope.engine.runtime.statistics import Statistics
    from opscope.engine.session import Session


def _option(name: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=help, metavar=metavar)


@dataclass
class _Outcome:
    """`read` gives the value of any tensor in `statistics`."""

    statistics: dict[str, Statistics]
    read: Callable[[str], Any]
    fallbacks: list[str] = field(default_factory=list)
    stopped_at: str | None = None
    stop: dict[str, Any] | None = None
    error: RunError | None = None


@with_feed_options
def command(
    model: ModelArgument,
    feed: FeedOptions,
    shape: ShapeOption = None,
    save: Annotated[
        Path | None, _option("--save", "Write the outputs, or the audio.", "OUT.npz|OUT.wav")
    ] = None,
    everything: Annotated[bool, _option("--all", "List and save every tensor.")] = False,
    stop_on: Annotated[
        list[str] | None,
        _option("--stop-on", "nonfinite, zeros or above=LIMIT. Repeatable.", "CONDITION"),
    ] = None,
    ignore: Annotated[
        list[str] | None, _option("--ignore", "Never stop on this node. Repeatable.", "NODE")
    ] = None,
    optimize: Annotated[bool, _option("--optimize", "Run the optimised graph.")] = False,
    no_fallback: Annotated[
        bool, _option("--no-fallback", "Refuse operators that need onnx.reference.")
    ] = False,
    as_json: JsonOption = False,
    seconds: Annotated[
        float | None, _option("--time-limit", "Give up on a longer run.", "SECONDS")
    ] = None,
    signature: SignatureOption = None,
    top: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="List the N best classes or tokens.")
    ] = None,
    labels: Annotated[
        Path | None, _option("--labels", "Names of the classes, or a vocabulary.", "FILE")
    ] = None,
    boxes: Annotated[
        str,
        _option(
            "--boxes",
            "Where a detector has its boxes: yolov5, yolov8, yolov10, yolox, fastestdet, mediapipe "
            "or FIELD=VALUE pairs.",
            "HEAD",
        ),
    ] = "",
    threshold: Annotated[float, _option("--threshold", "A box's least score.", "SCORE")] = 0.5,
    shown: Annotated[
        str, _option("--show", "Rank or draw this tensor, or a place in it.", "NAME[0,-1]")
    ] = "",
    merge: Annotated[
        str, _option("--merge", "Draw channels as their mean, magnitude or winning class.", "HOW")
    ] = "mean",
    draw: Annotated[
        Path | None,
        _option(
            "--draw", "Draw the boxes or the shown tensor; many runs fill a folder.", "OUT.png"
        ),
    ] = None,
) -> None:
    """Run a model and summarise its outputs."""
    from opscope.engine.analysis.diagnostics import errors_with
    from opscope.engine.outputs.readout import TOP_COUNT, Reader
    from opscope.engine.runtime.deadline import time_limit
    from opscope.engine.runtime.stacking import Stack

    conditions = parse_conditions(stop_on or ())
    session = open_session(model, shape, signature)
    if save and save.exists() and save.samefile(model):
        raise FileError(save, "--save would overwrite the model")
    runs = feed.runs(session)
    count = 0 if shown else TOP_COUNT if top is None else top
    reader = Reader(session.snapshot.analysis, runs.plan, labels, count, boxes, threshold)
    summary = RunsSummary(runs, reader, Wishes(top or 0, shown, merge, draw), as_json)
    if optimize and (everything or conditions or shown):
        optimize = False
        summary.notes.append("not optimising: --all, --show and --stop-on need every tensor")

    def execute(run: Run) -> _Outcome:
        if optimize:
            return _run_optimized(session, run.feeding, not no_fallback)
        debugger = session.debugger(run.feeds, not no_fallback)
        debugger.stop_on(**conditions)
        for node in ignore or ():
            debugger.ignore(node)
        debugger.on_step = partial(show, run, weakref.proxy(debugger))
        return _run(debugger, everything)

    with Stack(keeps_values=save is not None) as stack:
        with _showing_progress(runs) as show, time_limit(seconds):
            for run in runs:
                if run.begins and run.index:
                    session.mutable_buffers.reset(session.model)
                outcome = execute(run)
                summary.add(run, outcome.read if outcome.stop is None else None)
                if outcome.stop is None or not run.index:
                    stack.add(outcome.statistics, outcome.read)
                if outcome.stop is not None:
                    break
                run.outputs = {name: outcome.read(name) for name in runs.needed}
        if save and stack.statistics:
            summary.notes += _save(save, stack, runs, run)
        outcome.statistics = stack.statistics
    if outcome.stop and runs.plan.is_many:
        outcome.stop |= {"run": run.index, "message": f"in {run.title}, {outcome.stop['message']}"}
    problems = [p for p in session.snapshot.problems if p.severity == "error"]
    errors = [problem.message for problem in problems]
    if outcome.error and not problems:
        problems = errors_with(session.snapshot.analysis, run.feeds)
    if as_json:
        report = summary.to_json() | _report(session, outcome, errors, everything)
        causes = list(problems[0].causes) if problems else []
        print(json.dumps(report | {"causes": causes}, indent=1))
        for note in summary.warnings:
            print(printable(note), file=sys.stderr)
    else:
        lines = [*summary.lines(), *_lines(outcome, runs), *summary.found_lines()]
        for problem in problems:
            lines += [f"error: {problem.message}"] if errors else []
            lines += [f"  caused by: {', '.join(problem.marked_causes)}"] if problem.causes else []
        print("\n".join(map(printable, lines)))
        if runs.text is not None:
            print("generated:", *map(printable, runs.text.split("\n")), sep="\n")
    if isinstance(outcome.error, InternalError):
        raise outcome.error
    for failure in session.snapshot.analysis.failures.values():
        raise failure
    if outcome.error and not errors and not outcome.error.is_finding:
        raise outcome.error
    if errors or outcome.stop:
        raise typer.Exit(FINDING)


def _save(path: Path, stack: Stack, runs: Runs, last: Run) -> list[str]:
    """Returns what the user should know about the file."""
    from opscope.engine.outputs.sound import USUAL_RATE

    if path.suffix.lower() != ".wav":
        stack.save(path)
        if path.suffix.lower() != ".npz":
            warning = f"warning: {path.name} is an .npz archive of arrays, whatever its name"
            print(printable(warning), file=sys.stderr)
        return []
    rate = runs.plan.rate or last.feeding.rate
    outputs = [name for name in runs.model.graph.outputs if name not in runs.carry]
    notes = stack.save_wav(path, outputs, rate or USUAL_RATE)
    if runs.plan.hop not in (0, runs.plan.chunk):
        notes.append("the chunks' outputs are joined end to end, whatever the hop")
    guess = f"{path.name} is written at {USUAL_RATE:,} Hz; give the model's own with --rate"
    return notes if rate else [*notes, guess]


def _run(debugger: Debugger, everything: bool) -> _Outcome:
    from opscope.engine.runtime.conditions import offending_elements

    outcome, machine = _Outcome({}, debugger.tensor), debugger.machine
    try:
        debugger.resume()
    except RunError as error:
        outcome.error = error
    graph = machine.model.graph
    names = list(graph.outputs)
    if everything:
        inner = (name for scope in debugger.scopes() for name in scope.slots if name)
        names = list(dict.fromkeys([*graph.inputs, *graph.constants, *inner, *names]))
    for name in names:
        with suppress(NotFoundError, FileError):  # the run did not get that far
            outcome.statistics[name] = debugger.statistics(name)
    outcome.fallbacks = list(machine.fallbacks)
    if stop := debugger.stop:
        outcome.stopped_at = stop.node
        outcome.stop = {
            "reason": stop.reason,
            "message": stop.message,
            "tensor": stop.tensor,
            "tensors": {name: r.statistics[port] for name, (r, port) in stop.slots.items()},
            "elements": offending_elements(machine, stop),
        }
    return outcome


def _run_optimized(session: Session, feeding: Feeding, fallback: bool) -> _Outcome:
    from opscope.engine.runtime.statistics import statistics_of
    from opscope.engine.workspace import Workspace

    try:
        outputs = Workspace(session).run(feeding.feeds, optimize=True, fallback=fallback)
    except RunError:  # the source graph names the node as the file does
        outcome = _run(session.debugger(feeding.feeds, fallback), everything=False)
        if outcome.error is None:
            raise
        return outcome
    bind = session.snapshot.analysis.binder.try_bind
    fallbacks = [
        n.label for n in session.model.graph.nodes.values() if (b := bind(n)) and b.fallback
    ]
    statistics = {name: statistics_of(value) for name, value in outputs.items()}
    return _Outcome(statistics, outputs.__getitem__, fallbacks)


def _report(
    session: Session, outcome: _Outcome, errors: list[str], everything: bool
) -> dict[str, Any]:
    found = {name: statistics.to_json() for name, statistics in outcome.statistics.items()}
    stop = outcome.stop and {
        **outcome.stop,
        "tensors": {name: x.to_json() for name, x in outcome.stop["tensors"].items()},
    }
    return {
        "outputs": {name: found[name] for name in session.model.graph.outputs if name in found},
        **({"tensors": found} if everything else {}),
        "stopped_at": outcome.stopped_at,
        "stop": stop,
        "fallbacks": outcome.fallbacks,
        "errors": errors,
    }


def _lines(outcome: _Outcome, runs: Runs) -> Iterator[str]:
    from opscope.engine.feeds.carrying import carried_pairs

    if outcome.fallbacks:
        yield f"ran on the onnx.reference fallback: {', '.join(outcome.fallbacks)}"
    cache = runs.carry
    if runs.plan.text is not None and not cache:
        cache = carried_pairs(runs.model, {}, (), runs.model.graph.inputs)
    states = families(name for name in cache if name in outcome.statistics)
    folded = {name: members for members in states.values() for name in members[1:]}
    for name, statistics in outcome.statistics.items():
        if name not in folded or statistics.nonfinite:
            yield f"{name}  {statistics}"
        elif name == folded[name][-1]:
            yield f"and {len(folded[name]) - 1} more outputs like it"
    if (stop := outcome.stop) is None:
        return
    failed = isinstance(outcome.error, InternalError)  # its line follows, on standard error
    yield f"stopped at '{outcome.stopped_at}'" if failed else f"stopped: {stop['message']}"
    for name, statistics in stop["tensors"].items():
        yield f"  {'output' if name == stop['tensor'] else 'input '} {name}  {statistics}"
    for element in stop["elements"]:
        sources = ", ".join(f"{name} = {value}" for name, value in element["inputs"].items())
        place = f"  {stop['tensor']}{element['index']} = {element['value']}"
        yield f"{place}  from {sources}" if sources else place
    if stop["reason"] != "error":
        yield f"If that is deliberate, go past it with --ignore '{outcome.stopped_at}'."


@contextmanager
def _showing_progress(runs: Runs) -> Iterator[Callable[[Run, Debugger], object]]:
    """A status line on a terminal. A pipe gets none, so that a failure is its only line."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console

    from opscope.engine.kernels.jit import reporting_compiles

    def show(run: Run, debugger: Debugger) -> None:
        root = debugger.machine.root
        if runs.plan.is_many:
            if not root.position:
                status.update(f"Run {run.index + 1:,} of {max(runs.count, run.index + 1):,}")
        elif root.position % max(1, len(root.nodes) // 200) == 0:
            status.update(f"Running node {root.position + 1} of {len(root.nodes)}")

    with (
        Console(stderr=True).status("Running") as status,
        reporting_compiles(lambda name: status.update(f"Compiling {name} kernels, once only")),
    ):
        yield show
