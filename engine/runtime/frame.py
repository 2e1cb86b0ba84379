"""One graph being run: the main one, or a call to a subgraph."""

from __future__ import annotations

from collections.abc import Hashable

from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node
from opscope.engine.ops.base import Calls
from opscope.engine.runtime.result import Result, Slot


class Frame:
    """`path` holds, for each enclosing call, the calling node's id and the call's number."""

    def __init__(
        self, graph: Graph, parent: Frame | None = None, title: str = "", path: tuple[int, ...] = ()
    ) -> None:
        self.graph, self.parent, self.title, self.path = graph, parent, title, path
        self.nodes = graph.sorted_nodes()
        self.position = 0
        self.slots: dict[str, Slot] = {}
        self.pending: Pending | None = None  # while the current node has a subgraph running

    @property
    def node(self) -> Node | None:
        return self.nodes[self.position] if self.position < len(self.nodes) else None


class Pending:
    """A control node that has begun and not finished."""

    def __init__(self, calls: Calls, result: Result, key: Hashable) -> None:
        self.calls, self.result, self.key = calls, result, key
        self.calls_made = 0
        self.empty_call: Frame | None = None  # the latest one, if its graph has no node to stop at
