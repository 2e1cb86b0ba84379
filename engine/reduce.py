"""Writes the smallest failing model, with its feeds beside it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opscope.engine.compare.runtimes.disagreement import Disagreement
from opscope.engine.compare.runtimes.process import RuntimeProcess
from opscope.engine.compare.runtimes.registry import Deployment
from opscope.engine.compare.tolerance import Tolerance
from opscope.engine.errors import FileError, OpscopeError
from opscope.engine.feeds.conform import conform_feeds
from opscope.engine.formats.onnx.inside import with_weights_inside
from opscope.engine.formats.registry import EXPORT_FORMAT, format_of
from opscope.engine.formats.saving import is_export
from opscope.engine.graph.model import Model
from opscope.engine.reducing.case import Case, Failure, feeds_beside, listed
from opscope.engine.reducing.failures import Command, Stopping
from opscope.engine.reducing.search import Search
from opscope.engine.runtime.breakpoints import parse_conditions
from opscope.engine.session import Snapshot


@dataclass(frozen=True)
class Criterion:
    """What counts as failing. `tolerance` goes with `against`, and `ignored` with `stop_on`."""

    against: Deployment | None = None
    stop_on: Sequence[str] = ()
    command: str | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    ignored: Sequence[str] = ()

    def __post_init__(self) -> None:
        if sum((bool(self.against), bool(self.stop_on), self.command is not None)) != 1:
            raise OpscopeError("name one way to fail: --against, --stop-on or --command")


@dataclass(frozen=True, repr=False)
class Reduction:
    """`nodes` are the names of those that are left, and `failure` says how they fail."""

    path: Path
    feeds_path: Path
    nodes: list[str]
    nodes_before: int
    failure: str
    tries: int
    sentences: list[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "model": str(self.path),
            "feeds": str(self.feeds_path),
            "nodes": self.nodes,
            "nodes_before": self.nodes_before,
            "failure": self.failure,
            "tries": self.tries,
            "summary": self.sentences,
        }

    def __repr__(self) -> str:
        return "\n".join(self.sentences)


def reduce_model(
    snapshot: Snapshot,
    runs: Iterable[Mapping[str, Any]],
    path: Path,
    criterion: Criterion,
    report: Callable[[int], None] = lambda _: None,
) -> Reduction:
    """It takes the first feeds that fail. `report` gets the nodes left, and may raise to cancel."""
    model = snapshot.model
    _check_destination(model, snapshot.path, path)
    for label in criterion.ignored:
        model.locate(label)
    if criterion.against is None:
        failure = (
            Stopping(parse_conditions(criterion.stop_on), criterion.ignored)
            if criterion.command is None
            else Command(criterion.command, path.suffix)
        )
        return _reduce(model, runs, path, failure, report)
    with RuntimeProcess(criterion.against) as process:
        disagreement = Disagreement(process, criterion.tolerance, is_export(model, path))
        if is_export(model, path) and process.is_native(model):
            own = format_of(model).suffix
            disagreement.healthy += f", as ONNX. To try the model's own format, write to a {own}"
        return _reduce(model, runs, path, disagreement, report)


def _check_destination(model: Model, own_path: Path | None, path: Path) -> None:
    """Before the search, so that none is wasted."""
    own = format_of(model)
    suffixes = dict.fromkeys([EXPORT_FORMAT.suffix, *([own.suffix] if own.write else [])])
    if path.suffix.lower() not in suffixes:
        raise FileError(path, f"the reduced model's name must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise FileError(path, "its folder does not exist")
    if own_path and own_path.exists() and path.exists() and path.samefile(own_path):
        raise FileError(path, "the reduced model would overwrite the model itself")


def _reduce(
    model: Model,
    runs: Iterable[Mapping[str, Any]],
    path: Path,
    failure: Failure,
    report: Callable[[int], None],
) -> Reduction:
    searches = (Search(Case(model, conform_feeds(model.graph, x)), failure, report) for x in runs)
    if (search := next((each for each in searches if each.symptom), None)) is None:
        raise OpscopeError(f"there is nothing to reduce: {failure.healthy}")
    before = len(search.best.nodes)
    search.shrink()
    nodes = search.best.nodes
    # Or a model saved beside the first would point into that one's weights.
    if format_of(model) is EXPORT_FORMAT and (whole := with_weights_inside(search.best.analysis)):
        search.prefer(Case(whole, search.best.feeds))
    beside = ", ".join(file.name for file in search.best.save(path))
    assert search.symptom is not None
    text = search.symptom.text
    sentences = [
        f"Reduced {before:,} nodes to {len(nodes):,} in {search.tries} tries: {listed(nodes)}.",
        f"It still fails: {text.rstrip('.')}.",
        f"Wrote {path} and {beside}.",
    ]
    if failure.can_be_broken and search.tries > 3 and not search.passes:
        sentences.append("Every try failed. Check that the command passes on a sound model.")
    labels = [node.label for node in nodes]
    return Reduction(path, feeds_beside(path), labels, before, text, search.tries, sentences)
