"""A model with its feeds, and what it means for one to fail."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from opscope.engine.analysis.infer import Analysis
from opscope.engine.formats.saving import save_model
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.runtime.export import save_arrays
from opscope.engine.runtime.machine import Machine, RunOptions
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.store import Store

_MOST_NAMED = 6

Wait = Callable[[], None]  # called often during slow work; it may raise to cancel


@dataclass(frozen=True, eq=False)
class Case:
    model: Model
    feeds: Mapping[str, Any]

    @cached_property
    def analysis(self) -> Analysis:
        return Analysis(self.model).settled()[0]

    @cached_property
    def nodes(self) -> list[Node]:
        """Those of subgraphs and functions too."""
        return [node for _, node in self.model.walk()]

    def machine(self) -> Machine:
        analysis, options = self.analysis, RunOptions(faults=self.analysis.faults)
        return Machine(self.model, analysis.binder, Store(), MutableBuffers(), self.feeds, options)

    def save(self, path: Path) -> list[Path]:
        """Returns the files that go with the model."""
        weights = save_model(self.analysis, path).weights
        save_arrays(feeds_beside(path), self.feeds.items())
        return [*weights, feeds_beside(path)]


def feeds_beside(model: Path) -> Path:
    return model.with_name(f"{model.stem}.inputs.npz")


def listed(nodes: Sequence[Node]) -> str:
    names = [f"'{node.label}' ({node.type})" for node in nodes[:_MOST_NAMED]]
    return ", ".join(names) + f" and {len(nodes) - len(names):,} more" * (len(nodes) > len(names))


class Symptom(NamedTuple):
    """Two failures are the same if their `key` is. `guess` is a smaller case to try first."""

    key: Hashable
    text: str
    guess: Case | None = None


class Failure(ABC):
    """A way to fail. It is first asked about the whole model."""

    healthy = ""  # what to say of a model that does not fail
    can_be_broken = False  # so that it would fail on any model at all

    @abstractmethod
    def symptom(self, case: Case, wait: Wait) -> Symptom | None:
        """None if the case does not fail."""
