"""One graph being run: the main one, or a call to a subgraph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import new_token
from opscope.engine.ops.core.base import Calls
from opscope.engine.runtime.result import Result, Scope, Slot


class Frame:
    """`path` holds, for each enclosing call, the calling node's id and the call's number."""

    def __init__(
        self, graph: Graph, parent: Frame | None = None, title: str = "", path: tuple[int, ...] = ()
    ) -> None:
        self.graph, self.parent, self.title, self.path = graph, parent, title, path
        self.nodes = graph.sorted_nodes()
        self.position = 0
        self.slots: dict[str, Slot] = {}
        self.results: dict[int, Result] = {}
        self.pending: Pending | None = None  # while the current node has a subgraph running
        self.token = new_token()  # results with a later one were made during this call
        self.volatile = False  # it has touched something that no key covers

    @property
    def node(self) -> Node | None:
        return self.nodes[self.position] if self.position < len(self.nodes) else None

    @property
    def scope(self) -> Scope:
        return Scope(self.slots, self.results)

    def stack(self) -> list[Frame]:
        """This frame and those around it, innermost first."""
        frames = [self]
        while (parent := frames[-1].parent) is not None:
            frames.append(parent)
        return frames

    def needed(self) -> Iterator[Result]:
        """The results that are outputs, or that a node still to run will read."""
        topology, outputs = self.graph.topology, set(self.graph.outputs)
        for name, (result, _) in self.slots.items():
            readers = topology.readers.get(name, ())
            if name in outputs or any(topology.rank[i] >= self.position for i in readers):
                yield result

    def rewind(self, position: int) -> None:
        """Forget what the nodes from there on have produced."""
        for node in self.nodes[position:]:
            if self.results.pop(node.id, None) is not None:
                for name in node.outputs:
                    self.slots.pop(name, None)
        self.position, self.pending = position, None


class Pending:
    """A control node that has begun and not finished."""

    def __init__(self, calls: Calls, result: Result, operands: dict[int, tuple[Any, Slot]]) -> None:
        self.calls, self.result = calls, result
        self.operands = operands  # by the id of their values, to know them if they are passed on
        self.calls_made = 0
        self.empty_call: Frame | None = None  # the latest one, if its graph has no node to stop at
        self.volatile = False


def scopes_within(scope: Scope) -> Iterator[Scope]:
    """The scope, then those of the last call of each of its control nodes, at any depth."""
    found = [scope]
    for current in found:
        yield current
        found += [r.inner for r in reversed(current.results.values()) if r.inner is not None]
