"""Repeats parts of a float run in its own memory, with some nodes computed in another way.

A probe of a small model would otherwise spend most of its time finding and retiring results.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from opscope.engine.dialects.base import Binding, Operand
from opscope.engine.kernels.call_table import CallTable
from opscope.engine.runtime.in_place import Step, is_tensor, step_of
from opscope.engine.runtime.machine import Machine
from opscope.engine.runtime.replay import Recorder
from opscope.engine.runtime.result import Result


class Replay:
    """`restore` before another machine uses the store. An exception leaves the results spoilt."""

    def __init__(self, machine: Machine, steps: dict[int, Step]) -> None:
        self._machine, self._steps = machine, steps
        self._recorder = Recorder(machine.store.context)
        self._tables: dict[Step, CallTable] = {}
        self._others: dict[int, Step] = {}
        self._stale: set[int] = set()  # the nodes whose memory does not hold their float result
        self._memory = [(step.result, step.result.values) for step in steps.values()]
        ids = {step.result: node for node, step in steps.items()}
        self._sources = {
            node: {ids[x[0]] for x in step.result.sources if x and x[0] in ids}
            for node, step in steps.items()
        }

    @classmethod
    def of(cls, machine: Machine) -> Replay | None:
        """None if the finished run has subgraphs, random numbers or the like."""
        fed = {node: x for node, x in machine.root.results.items() if x.roots}
        steps = {node: step for node, x in fed.items() if (step := step_of(x))}
        return cls(machine, steps) if len(steps) == len(fed) and not machine.root.volatile else None

    def can_change(self, nodes: Iterable[int]) -> bool:
        """A view has no memory of its own, and what follows from constants is never repeated."""
        for node in nodes:
            step = self._steps.get(node)
            outputs = self._machine.model.graph.nodes[node].outputs if step else ()
            if not step or sum(x is not None for x in step.targets) != sum(map(bool, outputs)):
                return False
        return True

    @property
    def is_intact(self) -> bool:
        """False once the store has evicted a result, whose memory is then another."""
        return all(result.values is values for result, values in self._memory)

    def suits(self, feeds: Mapping[str, Any]) -> bool:
        fed = self._machine.fed
        return fed.keys() == feeds.keys() and all(_alike(fed[n], x) for n, x in feeds.items())

    def feed(self, feeds: Mapping[str, Any]) -> None:
        """It computes nothing, so every node is then stale."""
        for name, memory in self._machine.fed.items():
            np.copyto(memory, feeds[name])
        self._stale = set(self._steps)

    def run(self, changed: Mapping[int, Binding]) -> None:
        """Computes those nodes, all that follows from them, and what earlier changes left stale.

        A node's other binding must be the same each time.
        """
        affected: set[int] = set()
        for node, step in self._steps.items():
            if node in changed:
                affected.add(node)
                self._repeat(self._other(node, changed[node]))
            elif not affected.isdisjoint(self._sources[node]):
                affected.add(node)
                self._repeat(step)
            elif node in self._stale:
                self._repeat(step)
        self._stale = affected

    def restore(self, last: int | None = None) -> None:
        """Give the nodes, or those up to this one, their float results again."""
        for node, step in self._steps.items():
            if node in self._stale:
                self._repeat(step)
                self._stale.remove(node)
            if node == last:
                break

    def _other(self, node: int, binding: Binding) -> Step:
        if node not in self._others:
            (result := Result(())).binding = binding
            operands = operand_values(self._machine, binding.operands)
            self._others[node] = Step(result, None, operands, self._steps[node].targets)
        return self._others[node]

    def _repeat(self, step: Step) -> None:
        if table := self._tables.get(step):
            table()
            return
        for call in step.calls_on(self._recorder):  # the first time, it records
            call()
        self._tables[step] = CallTable(step.calls_on(self._recorder))


def operand_values(machine: Machine, operands: Iterable[Operand]) -> list[Any]:
    slots = (
        (x and machine.slot(x)) if isinstance(x, str) else (machine.store.constant(x), 0)
        for x in operands
    )
    return [machine.value(slot) if slot else None for slot in slots]


def _alike(a: Any, b: Any) -> bool:
    return is_tensor(a) and is_tensor(b) and (a.shape, a.dtype) == (b.shape, b.dtype)
