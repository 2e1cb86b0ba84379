"""Writes the smallest failing model, with its feeds beside it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opscope.engine.errors import FileError, OpscopeError
from opscope.engine.feeds.conform import conform_feeds
from opscope.engine.formats.registry import EXPORT_FORMAT, format_of
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.reducing.case import Case, Failure, feeds_beside
from opscope.engine.reducing.search import Search

_MOST_NAMED = 6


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


def listed(nodes: Sequence[Node]) -> str:
    names = [f"'{node.label}' ({node.type})" for node in nodes[:_MOST_NAMED]]
    return ", ".join(names) + f" and {len(nodes) - len(names):,} more" * (len(nodes) > len(names))


def check_destination(model: Model, own_path: Path | None, path: Path) -> None:
    """Before the search, so that none is wasted."""
    own = format_of(model)
    suffixes = dict.fromkeys([EXPORT_FORMAT.suffix, *([own.suffix] if own.write else [])])
    if path.suffix.lower() not in suffixes:
        raise FileError(path, f"the reduced model's name must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise FileError(path, "its folder does not exist")
    if own_path and own_path.exists() and path.exists() and path.samefile(own_path):
        raise FileError(path, "the reduced model would overwrite the model itself")


def reduce_model(
    model: Model,
    runs: Iterable[Mapping[str, Any]],
    path: Path,
    failure: Failure,
    report: Callable[[int], None] = lambda _: None,
) -> Reduction:
    """It takes the first feeds that fail. `report` gets the nodes left, and may raise to cancel."""
    searches = (Search(Case(model, conform_feeds(model.graph, x)), failure, report) for x in runs)
    if (search := next((each for each in searches if each.symptom), None)) is None:
        raise OpscopeError(f"there is nothing to reduce: {failure.healthy}")
    before = len(search.best.nodes)
    search.shrink()
    search.best.save(path)
    assert search.symptom is not None
    nodes, text = search.best.nodes, search.symptom.text
    sentences = [
        f"Reduced {before:,} nodes to {len(nodes):,} in {search.tries} tries: {listed(nodes)}.",
        f"It still fails: {text.rstrip('.')}.",
        f"Wrote {path} and {feeds_beside(path).name}.",
    ]
    if failure.can_be_broken and search.tries > 3 and not search.passes:
        sentences.append("Every try failed. Check that the command passes on a sound model.")
    labels = [node.label for node in nodes]
    return Reduction(path, feeds_beside(path), labels, before, text, search.tries, sentences)
