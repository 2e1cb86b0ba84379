"""The record of one wave, as plain data. The canvas only replays it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from opscope.engine.graph.layout import Layout


class Outcome(StrEnum):
    CHANGED = "changed"
    UNCHANGED = "unchanged"
    FAILED = "failed"
    BLOCKED = "blocked"


class Invalidation(NamedTuple):
    """The wave reached the node along the tensor `cause`, `hop` edges from where it began."""

    node_id: int
    node: str
    cause: str
    hop: int


class Event(NamedTuple):
    """A node settled. `detail` is the error, or the name of the node that blocks it."""

    outcome: Outcome
    node_id: int
    node: str
    before: tuple[Layout | None, ...]
    after: tuple[Layout | None, ...]
    detail: str = ""


class Rewrite(NamedTuple):
    """One change to a graph, and why. `removed` names nodes from before it, and `added` after.

    One that was `declined` changed nothing; `removed` then names the nodes that it looked at.
    """

    rule: str
    reason: str
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    declined: bool = False


@dataclass(frozen=True)
class Trace:
    """In order: the edited nodes are recalculated, the wave spreads, the nodes it reached settle.

    `sources` has the layouts, before and after, of each input or constant that was edited.
    `rewrites` lists what an edit of the whole model changed, and why.
    """

    sources: Mapping[str, tuple[Layout | None, Layout | None]] = field(default_factory=dict)
    origins: Sequence[Event] = ()
    wave: Sequence[Invalidation] = ()
    settled: Sequence[Event] = ()
    rewrites: Sequence[Rewrite] = ()

    def __repr__(self) -> str:
        parts = [f"{len(self.wave)} invalidated", f"{len(self.changed)} changed"]
        parts += [f"failed: {', '.join(self.failed[:5])}"] if self.failed else []
        parts += [f"{len(self.rewrites)} rewrites"] if self.rewrites else []
        return f"<Trace {', '.join(parts)}>"

    @property
    def invalidated(self) -> list[str]:
        """The nodes that the wave reached."""
        return [step.node for step in self.wave]

    @property
    def changed(self) -> list[str]:
        """The nodes that ended with a new layout."""
        return self._ending(Outcome.CHANGED)

    @property
    def failed(self) -> list[str]:
        """The nodes that ended with an error."""
        return self._ending(Outcome.FAILED)

    def _ending(self, outcome: Outcome) -> list[str]:
        return [e.node for e in (*self.origins, *self.settled) if e.outcome is outcome]
