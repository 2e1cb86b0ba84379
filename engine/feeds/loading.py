"""Turns a plan into one run's feeds, for the window and the command line alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.errors import FeedError, FileError
from opscope.engine.feeds.conform import conform, input_layout
from opscope.engine.feeds.files import read_feeds, read_file
from opscope.engine.feeds.samples import complete_feeds, describe_sample
from opscope.engine.feeds.sources import FeedPlan, Source, listed
from opscope.engine.feeds.text import Vocabulary, open_vocabulary, text_feeds
from opscope.engine.feeds.text_inputs import text_roles
from opscope.engine.feeds.typed import parse_values
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model

TYPED, SCRIPT = "typed values", "the script"


class MadeUp(str):
    """The origin of a value that nobody gave, such as "all ones"."""


class Feeding(NamedTuple):
    """`origins` has, for each input, the file that it came from or what else it holds.

    `files` has the file behind each input that has one, and `rate` the fed audio's, or 0. `tokens`
    is the whole text so far as readable pieces, of which a cache holds the first `past`.
    """

    feeds: dict[str, Any]
    origins: dict[str, str]
    files: Mapping[str, Path] = {}
    rate: int = 0
    tokens: tuple[str, ...] = ()
    past: int = 0
    notes: tuple[str, ...] = ()

    @property
    def sampled(self) -> list[str]:
        return [name for name, origin in self.origins.items() if isinstance(origin, MadeUp)]

    @property
    def note(self) -> str:
        """Says which inputs were made up, and with what; empty if none was."""
        groups = defaultdict(list)
        for name in self.sampled:
            groups[self.origins[name]].append(name)
        parts = "; ".join(f"{origin} for {listed(names)}" for origin, names in groups.items())
        return parts and f"using {parts}"

    def sources(self, plan: FeedPlan) -> dict[str, Source]:
        """The plan's, with this run's file in place of a folder."""
        return {name: plan.sources[name]._replace(path=path) for name, path in self.files.items()}

    def overridden(self, feeds: dict[str, Any], origin: object) -> Feeding:
        origins = self.origins | dict.fromkeys(feeds, str(origin))
        return self._replace(feeds=self.feeds | feeds, origins=origins)

    def with_file(self, name: str, path: Path, found: dict[str, Any], plan: FeedPlan) -> Feeding:
        """A sound also feeds the sample rate, which gives way to one that the user chose."""
        chosen = {fed for fed, origin in self.origins.items() if origin != str(plan.defaults)}
        feeds = {fed: x for fed, x in found.items() if fed == name or fed not in chosen}
        return self.overridden(feeds, path)._replace(files={**self.files, name: path})


def load_feeds(model: Model, plan: FeedPlan) -> Feeding:
    """A value for every required input. For a plan of many runs, see `series.open_runs`."""
    return completed(model, load_given(model, plan))


def completed(model: Model, given: Feeding, states: Collection[str] = ()) -> Feeding:
    """With the missing inputs made up. Those in `states` start from zeros, or empty."""
    feeds, sampled = complete_feeds(model, given.feeds, states=states)
    origins = {name: MadeUp(describe_sample(name, feeds[name])) for name in sampled}
    return given._replace(feeds=feeds, origins=given.origins | origins)


def load_given(model: Model, plan: FeedPlan, states: Collection[str] = ()) -> Feeding:
    """Only the values that the plan has: nothing is made up. No default serves for `states`."""
    feeding = Feeding({}, {})
    if plan.defaults and plan.text is None:
        with suppress(FileError):
            found = read_feeds(plan.defaults, model)
            kept = {name: value for name, value in found.items() if name not in states}
            feeding = feeding.overridden(kept, plan.defaults)
    if plan.arrays:
        feeding = feeding.overridden(read_feeds(plan.arrays, model), plan.arrays)
    if plan.text is not None:
        vocabulary = open_vocabulary(plan.tokenizer, plan.model_path)
        feeding = with_text(model, feeding, vocabulary, vocabulary.encode(plan.text))
    feeding = load_sources(model, plan, plan.sources, feeding.overridden(dict(plan.given), SCRIPT))
    return _with_values(model, feeding, plan.values)


def load_sources(
    model: Model, plan: FeedPlan, sources: Mapping[str, Source], feeding: Feeding
) -> Feeding:
    for name, source in sources.items():
        found = read_file(source.path, model, name, source.images, plan.rate)
        feeding = feeding.with_file(name, source.path, found.feeds, plan)
        notes = (*feeding.notes, *found.notes)
        feeding = feeding._replace(rate=found.rate or feeding.rate, notes=notes)
    return feeding


def with_text(
    model: Model, feeding: Feeding, vocabulary: Vocabulary, ids: Sequence[int], past: int = 0
) -> Feeding:
    """Feeds the tokens after the first `past`, with the masks and positions that go with them."""
    feeds, origins = dict(feeding.feeds), dict(feeding.origins)
    roles = text_roles(model.graph)
    for name, value, origin in text_feeds(model.graph, ids[past:], past, vocabulary.padding):
        feeds[name], origins[name] = value, origin if roles[name] == "ids" else MadeUp(origin)
    known = len(feeding.tokens)  # a run before has spelled these out
    fresh = vocabulary.pieces(ids[max(known - 1, 0) :])[min(known, 1) :]
    tokens = (*feeding.tokens, *fresh)
    return feeding._replace(feeds=feeds, origins=origins, tokens=tokens, past=past)


def _with_values(model: Model, feeding: Feeding, texts: Mapping[str, str]) -> Feeding:
    fills = {}
    for name, text in texts.items():
        layout = input_layout(model.graph, name)
        is_text = layout.dtype is not None and layout.dtype.hasobject
        if is_text and not text.lstrip().startswith("["):
            value = text
        else:
            value = parse_values(text, f"the input '{name}'", is_text)
        if isinstance(value, list):
            feeding = feeding.overridden({name: _arranged(name, value, layout)}, TYPED)
        else:
            fills[name] = conform(name, value, Layout(layout.dtype, None))
    if fills:  # their open sizes follow from the other inputs
        others = {name: value for name, value in feeding.feeds.items() if name not in fills}
        shaped = complete_feeds(model, others, also=fills)[0]
        filled = {n: np.full(np.shape(shaped[n]), value) for n, value in fills.items()}
        feeding = feeding.overridden(filled, TYPED)
    return feeding


def _arranged(name: str, values: list[Any], layout: Layout) -> Any:
    """A flat list fills an input of any rank row by row, if it has just as many elements."""
    try:
        return conform(name, values, layout)
    except FeedError:
        sizes = [dim if isinstance(dim, int) else 1 for dim in layout.shape or ()]
        if any(isinstance(value, list) for value in values) or np.prod(sizes) != len(values):
            raise
        return conform(name, np.reshape(values, sizes), layout)
