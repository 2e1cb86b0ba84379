"""Looks for the smallest case that fails as a given one does, in few tries."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from opscope.engine.editing.scopes import all_scopes
from opscope.engine.errors import CancelledError, InternalError, OpscopeError
from opscope.engine.graph.node import Node
from opscope.engine.reducing.case import Case, Failure, Symptom
from opscope.engine.reducing.parts import Parts

# Cutting into a loop can make it endless, so a try gets this long, and ten times the first's time.
_PATIENCE_SECONDS = 30

_Fails = Callable[[Sequence[Node]], bool]


class _OutOfTriesError(Exception):
    pass


class Search:
    """`best` is the smallest failing case so far. `report` gets its size, and may raise to cancel.

    `symptom` is None if the case does not fail to begin with.
    """

    def __init__(
        self, case: Case, failure: Failure, report: Callable[[int], None] = lambda _: None
    ) -> None:
        self.best, self._failure, self._report = case, failure, report
        self.tries, self.passes = 1, 0
        self._most_tries = self._end = self._limit = math.inf
        self._started = time.monotonic()
        self.symptom: Symptom | None = failure.symptom(case, self._wait)
        self._allowed = _PATIENCE_SECONDS + 10 * (time.monotonic() - self._started)

    def shrink(self, most_tries: float = math.inf, most_seconds: float = math.inf) -> None:
        self._most_tries, self._end = most_tries, time.monotonic() + most_seconds
        with suppress(_OutOfTriesError):
            if guess := self.symptom and self.symptom.guess:
                self._try(lambda: guess)
            self._cut_main_graph()
            while self._step_inside():
                self._cut_main_graph()
            self._hollow_subgraphs()

    def prefer(self, case: Case) -> None:
        """Take another form of the best case, if it fails in the same way."""
        self._try(lambda: case, spare=1)

    def _cut_main_graph(self) -> None:
        if len(self.best.model.graph.nodes) < 2:
            return
        parts = Parts(self.best, self._wait)
        if nodes := [node for node in parts.graph.sorted_nodes() if not parts.is_static(node)]:
            fails = self._asking(partial(parts.keeping, with_static=True))
            _thin(_narrow(nodes, fails), fails)
        left = [parts.graph.nodes[i] for i in self.best.model.graph.topology.order]
        if static := [node for node in left if parts.is_static(node)]:
            others = [node for node in left if not parts.is_static(node)]
            fails = self._asking(lambda kept: parts.keeping([*kept, *others]))
            if not (others and fails([])):
                _thin(static, fails)
            if others:  # the fault may lie in how a constant is worked out
                self._asking(parts.keeping)(static)
                if not self.best.model.graph.nodes.keys() & {node.id for node in others}:
                    self._cut_main_graph()

    def _step_inside(self) -> bool:
        """Whether a subgraph or a function fails by itself."""
        if len(self.best.nodes) == len(self.best.model.graph.nodes):
            return False
        parts = Parts(self.best, self._wait)
        bodies = (body for node in parts.graph.sorted_nodes() for body in parts.bodies(node))
        return any(self._try(partial(_itself, body)) for body in bodies)

    def _hollow_subgraphs(self) -> None:
        done = {""}
        while scope := next((s for s in all_scopes(self.best.model) if s.name not in done), None):
            done.add(scope.name)
            fails = self._asking(partial(Parts(self.best, self._wait).hollowed, scope))
            if (nodes := scope.graph.sorted_nodes()) and not fails([]):
                _thin(nodes, fails)

    def _asking(self, build: Callable[[Sequence[Node]], Case]) -> _Fails:
        answers: dict[tuple[Node, ...], bool] = {}

        def fails(nodes: Sequence[Node]) -> bool:
            if (key := tuple(nodes)) not in answers:
                answers[key] = self._try(partial(build, nodes))
            return answers[key]

        return fails

    def _try(self, build: Callable[[], Case], spare: int = 0) -> bool:
        """Whether the case is smaller and fails in the same way. It is then the best."""
        if self.tries >= self._most_tries or time.monotonic() > self._end:
            raise _OutOfTriesError
        self._started, self._limit = time.monotonic(), self._allowed
        try:
            case = build()
            if len(case.nodes) >= len(self.best.nodes) + spare:
                return False
            self.tries += 1
            found = self._failure.symptom(case, self._wait)
        except (CancelledError, InternalError):
            raise
        except OpscopeError:  # it cannot be built or saved, or takes too long
            return False
        finally:
            self._limit = math.inf
        if found is None or self.symptom is None or found.key != self.symptom.key:
            self.passes += 1
            return False
        self.best, self.symptom = case, found
        return True

    def _wait(self) -> None:
        self._report(len(self.best.nodes))
        if time.monotonic() - self._started > self._limit:
            raise OpscopeError("it takes far longer than the whole model did")


def _itself(case: Case) -> Case:
    return case


def _narrow(nodes: list[Node], fails: _Fails) -> list[Node]:
    """Bisects for where the failing stretch ends, then doubles back for where it starts."""
    low, high = 0, len(nodes)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if fails(nodes[:middle]) else (middle, high)
    length = 1
    while length < high and not fails(nodes[high - length : high]):
        length *= 2
    return nodes[max(0, high - length) : high]


def _thin(nodes: list[Node], fails: _Fails) -> None:
    """Drops halves, then quarters, and so on down to single nodes."""
    size = len(nodes)
    while size > 1:
        size, start = -(-min(size, len(nodes)) // 2), 0
        while start < len(nodes):
            rest = nodes[:start] + nodes[start + size :]
            if rest and fails(rest):
                nodes = rest
            else:
                start += size
