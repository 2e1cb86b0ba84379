"""What every edit is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

from opscope.engine.analysis.trace import Rewrite
from opscope.engine.editing.scopes import all_scopes
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model


class Call(NamedTuple):
    """A call of the public interface: on the workspace or, with `node`, on that program node."""

    method: str
    arguments: tuple[Any, ...]
    node: str | None = None


class Recorded(NamedTuple):
    """The method of `Workspace` that repeats an edit, and the fields that are its arguments.

    Users' recovery records and scripts hold these calls, so a released one never changes.
    """

    method: str
    fields: tuple[str, ...] = ()


@dataclass(frozen=True)
class Edit(ABC):
    """A frozen record. Undo returns to the previous revision, so no edit has an inverse."""

    recorded_as: ClassVar[Recorded]  # unless it overrides `call`

    @property
    @abstractmethod
    def title(self) -> str:
        """Its name in the history."""

    @abstractmethod
    def apply(self, model: Model) -> Model:
        """Raises `EditError` or `NotFoundError` to refuse. A shape error is no reason to."""

    def explained(self, model: Model) -> tuple[Model, Sequence[Rewrite]]:
        """`apply`, with a list of the changes if the title does not tell them."""
        return self.apply(model), ()

    def call(self) -> Call:
        """The call that repeats it, without the last arguments if they are the defaults."""
        defaults = {field.name: field.default for field in fields(self)}
        given = list(self.recorded_as.fields)
        while given and _is_default(getattr(self, given[-1]), defaults[given[-1]]):
            given.pop()
        return Call(self.recorded_as.method, tuple(getattr(self, name) for name in given))


@dataclass(frozen=True)
class WholeModelEdit(Edit):
    """An edit that decides for itself which nodes to change, and lists them."""

    # Whether its outputs should be those of the revision before.
    is_comparable: ClassVar[bool] = True
    # Whether it makes them less exact on purpose, so that a difference is no cause for a warning.
    rounds: ClassVar[bool] = False

    @abstractmethod
    def explained(self, model: Model) -> tuple[Model, Sequence[Rewrite]]: ...

    def apply(self, model: Model) -> Model:
        return self.explained(model)[0]


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


def change_graph(model: Model, target: Graph, change: Callable[[Graph], Graph]) -> Model:
    """The model with one of its graphs changed, be it the main one, a subgraph or a function."""
    return next(s for s in all_scopes(model) if s.graph is target).with_graph(change(target))


def count_of(labels: tuple[str, ...]) -> str:
    """For a title."""
    return labels[0] if len(labels) == 1 else f"{len(labels)} nodes"
