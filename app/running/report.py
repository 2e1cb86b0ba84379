"""What passes between the window and the run worker. All of it is frozen."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from opscope.engine.feeds.sources import FeedPlan, Source

if TYPE_CHECKING:
    from PySide6.QtGui import QImage

    from opscope.engine.graph.node import Node
    from opscope.engine.graph.stored import Array
    from opscope.engine.runtime.breakpoints import Stop
    from opscope.engine.runtime.statistics import Statistics
    from opscope.engine.runtime.timeline import Record
    from opscope.engine.session import Session, Snapshot


class Request(NamedTuple):
    """What to run. `shown` is the session's model or a graph derived from it."""

    session: Session
    source: Snapshot
    shown: Snapshot
    plan: FeedPlan
    batch_limit: int
    budget: int | None
    watched: tuple[str, ...] = ()  # the tensors, beyond the outputs, that the timeline plots


class Fed(NamedTuple):
    """What the current run was fed, for views that show a tensor in the user's terms.

    `sources` has each input's own file, even one of a folder. `rate` is the audio's, or 0. `tokens`
    is the whole text so far, of which this run was fed those from `past` on.
    """

    sources: Mapping[str, Source] = {}
    rate: int = 0
    tokens: tuple[str, ...] = ()
    past: int = 0
    tokenizer: Path | None = None


class Progress(NamedTuple):
    """Where many runs stand: at run `index`, of the `count` that are expected."""

    index: int  # type: ignore[assignment]
    count: int  # type: ignore[assignment]
    label: str
    records: tuple[Record, ...]
    text: str | None
    skipped: int
    notes: tuple[str, ...]
    is_outdated: bool

    @property
    def title(self) -> str:
        return f"run {self.index + 1:,} of {self.count:,}" + f" ({self.label})" * bool(self.label)


class Step(NamedTuple):
    """A node that has run. `statistics` and `thumbnail` are of its first output, and come later."""

    order: int
    node: Node
    depth: int
    seconds: float
    kernel: str
    flops: int
    fallback: bool
    statistics: Statistics | None = None
    nbytes: int = 0
    nonfinite: bool = False
    has_card: bool = True
    thumbnail: QImage | None = None
    shapes: tuple[tuple[int, ...] | None, ...] = ()  # of its outputs
    few: Array | None = None  # its first output, if that has only a few elements


@dataclass(frozen=True)
class Report:
    """Where the run stands. `computed` counts the nodes that the last command really executed."""

    started: bool = False
    steps: Mapping[int, Step] = field(default_factory=dict)
    stale: Set[int] = frozenset()
    current: Node | None = None
    last: Node | None = None  # the one that ran last
    position: int = 0
    total: int = 0
    stack: tuple[tuple[str, str], ...] = ()
    stop: Stop | None = None
    patches: tuple[str, ...] = ()
    computed: int = 0
    kept_bytes: int = 0
    budget: int = 0
    peak_flops: float = 0.0
    surveyed: bool = True  # every step has its statistics
    fed: Fed = field(default_factory=Fed)
    # Of each tensor so far, by its producer's id, or -1 for an input, and its name.
    sizes: Mapping[tuple[int, str], tuple[int, ...]] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return self.started and self.current is None


class Reading(NamedTuple):
    """A tensor as it is stored, which nobody may change. `real` is a quantised tensor's meaning.

    `identity` is the same for as long as the value is.
    """

    value: Any
    real: Any = None
    note: str = ""
    identity: Any = None
    fed: Fed = Fed()
    channels_last: bool = False


def bytes_text(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.{0 if count >= 10 * size else 1}f} {unit}"
    return f"{count:.0f} B"


def seconds_text(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3f} ms"
