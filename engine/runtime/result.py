"""What one node computed from one set of operands."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

from opscope.engine.dialects.base import Binding
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import new_token


class Result:
    """`values` is None once evicted; `node`, `binding` and `sources` are the recipe to redo it.

    Feeds, constants and patches are results with no recipe. `roots` has a bit for each feed,
    mutable buffer or patch that the values depend on, so 0 means that they are constant.
    """

    __slots__ = (
        "binding", "inner", "kernel", "key", "node", "roots", "seconds", "sources", "statistics",
        "token", "values",
    )  # fmt: skip

    def __init__(self, values: Sequence[Any], roots: int = 0, token: int | None = None) -> None:
        self.values: Sequence[Any] | None = values
        self.roots, self.token = roots, token or new_token()
        self.key: Hashable = None
        self.node: Node | None = None
        self.binding: Binding | None = None
        self.sources: Sequence[Slot | None] = ()
        self.seconds, self.kernel = 0.0, ""
        self.statistics: Any = None
        self.inner: dict[str, Slot] | None = None  # a control node's last frame


# A result and which of its outputs.
Slot: TypeAlias = tuple[Result, int]
