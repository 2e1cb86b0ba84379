"""What one node computed from one set of operands."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from opscope.engine.dialects.base import Binding
from opscope.engine.errors import OpscopeError
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import new_token
from opscope.engine.ops.core.cost import multiply_adds
from opscope.engine.runtime.statistics import Statistics, statistics_of


class Result:
    """`values` is None once evicted, which only a `redoable` result ever is.

    `node`, `binding` and `sources` are its recipe; feeds, constants and patches have none. `roots`
    has a bit for each feed, mutable buffer or patch that the values depend on, so 0 means that
    they are constant.
    """

    __slots__ = (
        "_statistics", "binding", "follows_sizes", "forwards", "inner", "kernel", "key", "node",
        "redoable", "roots", "seconds", "sources", "token", "values",
    )  # fmt: skip

    def __init__(self, values: Sequence[Any], roots: int = 0, token: int | None = None) -> None:
        self.values: Sequence[Any] | None = values
        self.roots, self.token = roots, token or new_token()
        self.key: Hashable = self.token
        self.node: Node | None = None
        self.binding: Binding | None = None
        self.sources: Sequence[Slot | None] = ()
        self.redoable = False
        self.follows_sizes = False  # it is constant, but only for tensors of these sizes
        self.seconds, self.kernel = 0.0, ""
        self.inner: Scope | None = None  # a control node's last call
        self.forwards: Sequence[Slot] | None = None  # that call's outputs, if they are its own
        self._statistics: list[Statistics] | None = None

    @property
    def statistics(self) -> list[Statistics]:
        """Of each output. They are taken before an eviction, so they are always at hand."""
        if self._statistics is None:
            self._statistics = [statistics_of(value) for value in self.values or ()]
        return self._statistics

    def overwritten(self) -> None:
        """Its values have been computed again, in the same memory and about the same time."""
        self._statistics = None

    def shape(self, port: int) -> Any:
        """Of one output, even if it is evicted; None if that is not a tensor."""
        if self.values is None:
            return self.statistics[port].shape
        return getattr(self.values[port], "shape", None)

    def fact(self, port: int) -> Fact:
        """Of one output, even if it is evicted."""
        if self.values is not None:
            return Fact.of_value(self.values[port])
        shape = self.shape(port)
        return Fact.unknown("it is a sequence") if shape is None else Fact.of(None, shape)

    @property
    def multiply_adds(self) -> int:
        """Its own, without those of the subgraphs that it ran. 0 if they cannot be told."""
        if self.binding is None or self.forwards is not None:
            return 0
        facts = [slot[0].fact(slot[1]) if slot else None for slot in self.ingredients]
        try:
            count = multiply_adds(self.binding.op, facts)
        except (OpscopeError, Undecidable):  # an operand that decides a size has been evicted
            return 0
        return count if isinstance(count, int) else 0

    @property
    def ingredients(self) -> Sequence[Slot | None]:
        """The slots whose values it is computed from."""
        if self.forwards is not None or self.binding is None:
            return self.forwards or ()
        return self.sources[: len(self.binding.operands)]


# A result and which of its outputs.
Slot: TypeAlias = tuple[Result, int]


class Scope(NamedTuple):
    """What a frame has produced: slots by tensor name, and results by node id."""

    slots: dict[str, Slot]
    results: dict[int, Result]
