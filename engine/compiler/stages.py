"""What a compilation leaves for people to look at. All of it is frozen, for any thread to read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.trace import Rewrite
from opscope.engine.errors import InternalError, OpscopeError
from opscope.engine.graph.model import Model

if TYPE_CHECKING:
    from opscope.engine.compiler.memory import MemoryPlan
    from opscope.engine.compiler.rewriter import Rewriter


class CompileError(OpscopeError):
    """A pass would have given the graph a fault."""


class FaultySourceError(CompileError):
    """The graph has a fault of its own. `faults` is as in `RunOptions`."""

    def __init__(self, message: str, faults: Mapping[int, str | InternalError]) -> None:
        super().__init__(message)
        self.faults = faults


class Pass(NamedTuple):
    name: str
    title: str
    summary: str
    apply: Callable[[Rewriter], None]


@dataclass(frozen=True, eq=False)
class Stage:
    """The graph after one pass. A node that no pass touched keeps its id from the source.

    `sources` gives the ids of the source nodes behind each node's id, and `tensors` the source
    tensor that each tensor equals, if there is one.
    """

    name: str
    title: str
    summary: str
    analysis: Analysis
    sources: Mapping[int, tuple[int, ...]] = field(repr=False)
    tensors: Mapping[str, str] = field(repr=False)
    rewrites: tuple[Rewrite, ...] = ()
    enabled: bool = True
    seconds: float = 0.0

    @property
    def model(self) -> Model:
        return self.analysis.model

    def nodes_from(self, source_id: int) -> list[int]:
        """The ids of the nodes that a source node became."""
        return [node_id for node_id, ids in self.sources.items() if source_id in ids]


@dataclass(frozen=True, eq=False)
class Compilation:
    """`stages` starts with the source, and lists the passes that were switched off too."""

    stages: tuple[Stage, ...]
    plan: MemoryPlan

    @property
    def last(self) -> Stage:
        return self.stages[-1]
