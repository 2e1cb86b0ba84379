"""How well a saved array fits a tensor, even where a fault upstream has spoiled that tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opscope.engine.compare.metrics import line_up, logical, measure
from opscope.engine.compare.sides import Run, as_operand
from opscope.engine.errors import RunError
from opscope.engine.graph.node import Node

SAME = 1e-3  # a relative error in the L2 norm, as all are here
_MOST_NODES = 200


class DumpFit:
    """`paired` is by tensor, and has the keys whose arrays may stand in for the run's values."""

    def __init__(self, run: Run, arrays: Mapping[str, Any], wait: Callable[[], None]) -> None:
        self._run, self._arrays, self._wait, self._stopped = run, arrays, wait, False
        self._errors: dict[tuple[str, str], float] = {}
        self.paired: dict[str, str] = {}

    def value(self, name: str) -> Any:
        self._wait()
        try:
            return None if self._stopped else self._run.real(name, self._run.stored(name))
        except RunError:  # the comparison gets as far, and says so
            self._run.machine.reset()
            self._stopped = True
            return None

    def accumulated(self, key: str, name: str) -> float:
        if (key, name) not in self._errors:
            self._errors[key, name] = self._distance(key, self.value(name))
        return self._errors[key, name]

    def error(self, key: str, name: str, without: str = "") -> float:
        """The least of the error as it stands, and of that from the arrays paired upstream."""
        if (error := self.accumulated(key, name)) <= SAME:
            return error
        return min(error, self._distance(key, self._redone(name, without)))

    def _distance(self, key: str, value: Any) -> float:
        if value is None:
            return math.inf
        with np.errstate(all="ignore"):
            return measure(value, line_up(value, self._arrays[key])).overall

    def _redone(self, name: str, without: str) -> Any:
        """None if that would change nothing, or cannot be done."""
        nodes, sources = self._makers(name, without)
        spoiled = [x for x in sources if self.accumulated(self.paired[x], x) > SAME / 10]
        given = {x: operand for x in spoiled if (operand := self._operand(x)) is not None}
        return self._run.recomputed(name, nodes, given) if given else None

    def _makers(self, name: str, without: str) -> tuple[list[Node], list[str]]:
        """The nodes that make a tensor of the nearest paired ones, and those."""
        index, topology = self._run.graph_index, self._run.graph_index.graph.topology
        nodes, sources, names = dict[int, Node](), list[str](), [name]
        for current in names:
            if current in self.paired and current not in (name, without):
                sources.append(current)
            elif (node := index.graph.producer(current)) and len(nodes) < _MOST_NODES:
                nodes[node.id] = node
                reads = dict.fromkeys(x for x in node.reads if x and x not in names)
                names += [x for x in reads if x not in index.static and x not in index.sizes]
        return sorted(nodes.values(), key=lambda node: topology.rank[node.id]), sources

    def _operand(self, name: str) -> Any:
        value = logical(self.value(name))
        twin = line_up(value, self._arrays[self.paired[name]])
        if not isinstance(value, np.ndarray) or value.shape != twin.shape:
            return None
        with np.errstate(all="ignore"):
            is_measurable = not measure(value, twin).mismatch
            return as_operand(self._run, name, twin) if is_measurable else None
