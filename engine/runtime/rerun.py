"""Repeats a finished run on new feeds of the same sizes, in the memory of its own results.

A script that feeds one input after another would otherwise retire every result, only to build the
same ones again. Afterwards the store holds just what an ordinary run would have left there.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opscope.engine.graph.model import Model
from opscope.engine.kernels.call_table import CallTable
from opscope.engine.ops.control.subgraphs import FunctionCall, If
from opscope.engine.runtime.deadline import check_deadline
from opscope.engine.runtime.in_place import Step, handing_out, is_tensor, same_branch, step_of
from opscope.engine.runtime.machine import Machine
from opscope.engine.runtime.replay import Recorder
from opscope.engine.runtime.resized_run import ResizedRun
from opscope.engine.runtime.result import Result
from opscope.engine.runtime.store import identical

_KEPT_TABLES = 8


@dataclass
class Lessons:
    """What the earlier reruns of one model have found out."""

    can_repeat: bool = True
    can_resize: bool = True
    resized: frozenset[str] = frozenset()  # the feeds whose sizes changed last time


class Rerun:
    """Overwriting is safe only while nobody else can hold the results.

    So it takes only those that its machine computed from new feeds, and any other use of the
    store ends it.
    """

    def __init__(self, machine: Machine, lessons: Lessons | None = None) -> None:
        self.machine, self._fresh, self._uses = machine, machine.store.fresh, machine.store.uses
        self._recorder = Recorder(machine.store.context)
        self._steps: list[Step] | None = None
        self._tables: dict[int, tuple[CallTable, list[Result]]] = {}  # by the feeds that change
        self._resized: ResizedRun | None = None
        self.lessons = lessons or Lessons()

    def suits(self, model: Model, fallback: bool, batch_limit: int) -> bool:
        options = self.machine.options
        same = model is self.machine.model and fallback == options.fallback
        return same and not batch_limit and not options.batch_limit

    def repeat(self, feeds: Mapping[str, Any]) -> dict[str, Any] | None:
        """The outputs for these conformed feeds; None if that takes an ordinary run."""
        machine, lessons = self.machine, self.lessons
        if machine.store.uses != self._uses or feeds.keys() != machine.feeds.keys():
            return None
        fed = self._resized.fed if self._resized else machine.fed
        pairs = [(fed[name], new) for name, new in feeds.items()]
        if not all(is_tensor(a) and is_tensor(b) and a.dtype == b.dtype for a, b in pairs):
            return None
        if machine.root.nodes:
            check_deadline(machine.root.nodes[0])
        changed = [name for name, x in feeds.items() if not identical(fed[name], x)]
        resized = frozenset(name for name in changed if feeds[name].shape != fed[name].shape)
        is_habit, lessons.resized = resized == lessons.resized, resized
        roots = sum(machine.feeds[name].roots for name in changed)
        if roots & ~self._fresh:
            return None
        if resized or self._resized:
            return self._repeat_resized(feeds) if is_habit and lessons.can_resize else None
        if not self._prepare():
            return None
        try:
            for name in changed:
                np.copyto(fed[name], feeds[name])
                machine.feeds[name].overwritten()
            self._run(roots)
        except BaseException as error:
            machine.store.forget_feeds()
            if not isinstance(error, Exception):
                raise
            lessons.can_repeat = False  # an ordinary run follows, and says whose fault it is
            return None
        return machine.outputs()

    def end(self, feeds: Mapping[str, Any]) -> None:
        """Before an ordinary run on these feeds, which should find what is already computed."""
        if self._resized and self.machine.store.uses == self._uses:
            self._resized.hand_over(feeds)

    def _repeat_resized(self, feeds: Mapping[str, Any]) -> dict[str, Any] | None:
        store, run, self._resized = self.machine.store, self._resized, None
        self._uses = -1  # until this run is whole
        try:
            run = run or ResizedRun(self.machine, self._fresh, self.lessons.resized)
            outputs = run.run(feeds)
        except Exception:  # here too an ordinary run follows
            self.lessons.can_resize = False
            return None
        self._resized, self._uses = run, store.uses
        return outputs

    def _run(self, roots: int) -> None:
        with np.errstate(all="ignore"):
            if roots not in self._tables:
                steps = [step for step in self._steps or () if step.result.roots & roots]
                for step in steps:
                    for call in step.calls_on(self._recorder):
                        call()
                calls = (call for step in steps for call in step.calls_on(self._recorder))
                self._tables[roots] = CallTable(calls), [step.result for step in steps]
                if len(self._tables) > _KEPT_TABLES:
                    del self._tables[next(iter(self._tables))]
            else:
                self._tables[roots][0]()
        for result in self._tables[roots][1]:
            result.overwritten()

    def _prepare(self) -> bool:
        if self._steps is None and self.lessons.can_repeat:
            root = self.machine.root
            steps = list(self._steps_within(root.results.values()))
            self._steps = [step for step in steps if step is not None]
            self.lessons.can_repeat = not root.volatile and len(self._steps) == len(steps)
        return self.lessons.can_repeat

    def _steps_within(self, results: Iterable[Result]) -> Iterator[Step | None]:
        """In the order in which they ran, with those of the branches taken and functions called."""
        for result in results:
            if not result.roots & self._fresh:
                continue
            op = result.binding and result.binding.op
            if not isinstance(op, If | FunctionCall):
                yield step_of(result)
                continue
            if isinstance(op, If):
                yield same_branch(result)
            yield from self._steps_within(result.inner.results.values() if result.inner else ())
            yield handing_out(result)
