"""Where a reshaped tensor takes a size back. A size of 1 fits between any two axes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from opscope.engine.analysis.pinned.flow import Place
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.dims import Dim, Shape
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node


class Spot(NamedTuple):
    """An axis of the target. It `is_moved` if the size gets there only by a transposition."""

    axis: int
    is_moved: bool = False


def spots(
    before: Shape, axis: int, was: Dim, target: Shape, places: Sequence[Place], can_move: bool
) -> list[Spot]:
    """The likeliest first: an axis of the old size, then the size's own, and the last one least.

    Simplifiers turn a Transpose that moves only axes of 1 into a Reshape, which is undone here.
    """

    def unlikeliness(at: int) -> tuple[bool, bool, bool, int]:
        is_last = at == len(target) - 1 and not (at == axis and target[at] == was)
        return target[at] != was, is_last, at != axis, -at * (target[at] != was)

    held = sorted((place.axis for place in places), key=unlikeliness)
    if not held:
        raise UnsupportedError("the size is spread over several axes")
    kept = [Spot(at) for at in held]
    if target[held[0]] == was:
        return [spot for spot in kept if target[spot.axis] == was]
    moved = [Spot(at, True) for at, size in enumerate(target[:-1]) if size == 1 and can_move]
    was_transposed = len(before) == len(target) and sorted(map(str, before)) == sorted(
        map(str, target)
    )
    return moved + kept if was_transposed or target[0] == 1 else kept + moved


class Choices:
    """Nodes that face the same question get the same answer, since models repeat their blocks."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, int] = {}
        self._open: dict[int, Hashable] = {}  # by node id, in the order of asking

    def pick(self, node: Node, question: Hashable, options: Sequence[Spot]) -> Spot:
        answer = min(self._answers.get(question, 0), len(options) - 1)
        if answer + 1 < len(options):
            self._open[node.id] = question
        return options[answer]

    def revise(self, graph: Graph, failed: Node | None) -> bool:
        """Changes the last answer before the node that failed. False if none can be changed."""
        ids = list(self._open)
        if failed and failed.id in graph.nodes:
            before = graph.topology.ancestors([failed.id])
            ids = sorted(before.intersection(ids), key=graph.topology.rank.__getitem__)
        if ids:
            question = self._open[ids[-1]]
            self._answers[question] = self._answers.get(question, 0) + 1
        self._open.clear()
        return bool(ids)
