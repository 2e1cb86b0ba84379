"""Many runs: a source of feeds, with outputs carried to the inputs of the next run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opscope.engine.errors import FeedError
from opscope.engine.feeds.conform import conform
from opscope.engine.feeds.loading import Feeding
from opscope.engine.feeds.sources import FeedPlan, listed
from opscope.engine.graph.model import Model

Outputs = Mapping[str, Any]


@dataclass(eq=False)
class Run:
    """One run's feeds. `label` tells it from the others: a file's name, a time or a token.

    `place` is where in its source it stands. A run that `begins` a recording takes no state over,
    so mutable buffers should be refilled before it. Whoever has computed the `outputs` may leave
    them here, which saves iteration from computing those that the next run needs.
    """

    index: int
    label: str
    feeding: Feeding
    place: Any = None
    begins: bool = False
    outputs: Outputs | None = None

    @property
    def feeds(self) -> dict[str, Any]:
        return self.feeding.feeds

    @property
    def title(self) -> str:
        return f"run {self.index + 1}" + (f" ({self.label})" if self.label else "")


class Runs(ABC):
    """Get one from `open_runs`, and iterate over it. It holds one run's feeds at a time.

    `count` is how many runs to expect: files may be skipped, and a text may end early. `carry`
    maps outputs to inputs. `skipped` has, by file, why it could not be read.
    """

    def __init__(self, model: Model, plan: FeedPlan) -> None:
        self.model, self.plan, self.count = model, plan, 1
        self.carry: dict[str, str] = {}
        self.skipped: dict[Path, str] = {}
        self.evaluate: Callable[[dict[str, Any]], Outputs] | None = None
        self.remarks: dict[str, None] = {}  # the notes beyond what is skipped and carried

    @abstractmethod
    def first(self) -> Run: ...

    @abstractmethod
    def after(self, run: Run, outputs: Outputs, leader: Run | None = None) -> Run | None:
        """The next run, given this one's `needed` outputs; None at the end.

        `leader` is the next run of another model, whose choice of token this one follows.
        """

    @property
    def needed(self) -> list[str]:
        """The outputs that the next run's feeds depend on."""
        return list(self.carry)

    @property
    def text(self) -> str | None:
        """What has been generated, without the prompt; None if these runs generate nothing."""
        return None

    @property
    def notes(self) -> list[str]:
        """What the user should know about the runs so far."""
        notes = [f"skipped {path}: {cause}" for path, cause in self.skipped.items()]
        if len(self.carry) > 3:
            notes.append(f"carrying {listed(self.carry)} to {listed(self.carry.values())}")
        elif self.carry:
            pairs = (f"'{output}' to '{name}'" for output, name in self.carry.items())
            notes.append(f"carrying {', '.join(pairs)}")
        return [*notes, *self.remarks]

    def __iter__(self) -> Iterator[Run]:
        run: Run | None = self.first()
        while run is not None:
            yield run
            if run.outputs is None and self.needed:
                assert self.evaluate is not None, "set each run's outputs, or `evaluate`"
                run.outputs = self.evaluate(run.feeds)
            run = self.after(run, run.outputs or {})

    def _remark(self, *notes: str) -> None:
        self.remarks.update(dict.fromkeys(notes))

    def _carried(self, feeding: Feeding, outputs: Outputs) -> Feeding:
        feeds = carried_feeds(self.model, self.carry, outputs)
        origins = {name: f"'{output}' of the run before" for output, name in self.carry.items()}
        return feeding._replace(feeds=feeding.feeds | feeds, origins=feeding.origins | origins)


def carried_feeds(model: Model, carry: Mapping[str, str], outputs: Outputs) -> dict[str, Any]:
    feeds = {}
    for output, name in carry.items():
        try:
            feeds[name] = conform(name, outputs[output], model.graph.inputs[name])
        except FeedError as error:
            raise FeedError(f"the output '{output}' cannot be carried: {error}") from None
    return feeds
