"""Turns a plan into feeds, for the window and the command line alike."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

from opscope.engine.errors import FileError
from opscope.engine.feeds.files import read_feed, read_feeds
from opscope.engine.feeds.samples import complete_feeds
from opscope.engine.feeds.sources import SAMPLE, FeedPlan
from opscope.engine.graph.model import Model


class Feeding(NamedTuple):
    """`origins` has, for each input, the file that it came from or `SAMPLE`."""

    feeds: dict[str, Any]
    origins: dict[str, str]

    @property
    def sampled(self) -> list[str]:
        return [name for name, origin in self.origins.items() if origin == SAMPLE]

    @property
    def note(self) -> str:
        """Says which inputs were made up; empty if none was."""
        names = ", ".join(f"'{name}'" for name in self.sampled)
        return names and f"using {SAMPLE} for {names}"

    def overridden(self, feeds: dict[str, Any], origin: object) -> Feeding:
        return Feeding(self.feeds | feeds, self.origins | dict.fromkeys(feeds, str(origin)))


def load_feeds(model: Model, plan: FeedPlan) -> Feeding:
    """A value for every required input."""
    given = load_given(model, plan)
    feeds, sampled = complete_feeds(model, given.feeds)
    return Feeding(feeds, given.origins | dict.fromkeys(sampled, SAMPLE))


def load_given(model: Model, plan: FeedPlan) -> Feeding:
    """Only the values that the plan has: nothing is made up."""
    feeding = Feeding({}, {})
    if plan.defaults:
        with suppress(FileError):
            feeding = feeding.overridden(read_feeds(plan.defaults, model), plan.defaults)
    arrays = read_feeds(plan.arrays, model) if plan.arrays else {}
    feeding, chosen = feeding.overridden(arrays, plan.arrays), set(arrays)
    for name, source in plan.sources.items():
        # A sound also feeds the sample rate, which gives way to one that the user chose.
        found = read_feed(source.path, model, name, source.images)
        feeds = {fed: x for fed, x in found.items() if fed == name or fed not in chosen}
        feeding = feeding.overridden(feeds, source.path)
        chosen.update(feeds)
    return feeding
