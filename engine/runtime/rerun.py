"""Repeats a finished run on new feeds of the same sizes, in the memory of its own results.

A script that feeds one input after another would otherwise retire every result, only to build the
same ones again. Afterwards the store holds just what an ordinary run would have left there.
"""

from __future__ import annotations

from collections.abc import Mapping
from time import perf_counter
from typing import Any

import numpy as np

from opscope.engine.graph.model import Model
from opscope.engine.graph.stored import Stored
from opscope.engine.ops.core.base import ControlOp
from opscope.engine.runtime.machine import Machine
from opscope.engine.runtime.replay import Calls, Recorder, memory_of
from opscope.engine.runtime.result import Result
from opscope.engine.runtime.store import identical


class _Step:
    def __init__(self, result: Result, operands: list[Any], calls: Calls | None) -> None:
        self.result, self.operands, self.calls = result, operands, calls


class Rerun:
    """Overwriting is safe only while nobody else can hold the results.

    So it takes only those that its machine computed from new feeds, and any other use of the
    store ends it.
    """

    def __init__(self, machine: Machine, failed: bool = False) -> None:
        """`failed` says that an earlier one could not repeat this model, so none should try."""
        self.machine, self._fresh, self._uses = machine, machine.store.fresh, machine.store.uses
        self._recorder = Recorder(machine.store.context)
        self._steps: list[_Step] | None = None
        self.failed = failed

    def suits(self, model: Model, fallback: bool, batch_limit: int) -> bool:
        options = self.machine.options
        same = model is self.machine.model and fallback == options.fallback
        return same and not batch_limit and not options.batch_limit

    def repeat(self, feeds: Mapping[str, Any]) -> bool:
        """Whether the machine now holds the results for these conformed feeds."""
        machine = self.machine
        if machine.store.uses != self._uses or feeds.keys() != machine.feeds.keys():
            return False
        changed, roots = [], 0
        for name, result in machine.feeds.items():
            old, new = machine.value((result, 0)), feeds[name]
            if not _is_tensor(new) or not _is_tensor(old):
                return False
            if (old.shape, old.dtype) != (new.shape, new.dtype):
                return False
            if not identical(old, new):
                changed.append((result, old, new))
                roots |= result.roots
        if roots & ~self._fresh or not self._prepare():
            return False
        try:
            for result, old, new in changed:
                np.copyto(old, new)
                result.overwritten(0.0)
            self._run(roots)
        except BaseException as error:
            machine.store.forget_feeds()
            if not isinstance(error, Exception):
                raise
            self.failed = True  # an ordinary run follows, and says whose fault it is
        return not self.failed

    def _run(self, roots: int) -> None:
        with np.errstate(all="ignore"):
            for step in self._steps or ():
                result, start = step.result, perf_counter()
                if not result.roots & roots:
                    continue
                if step.calls is None:
                    assert result.node and result.binding and result.values
                    op, targets = result.binding.op, result.values[: len(result.node.outputs)]
                    _, step.calls = self._recorder.run_into(op, step.operands, targets, True)
                else:
                    for call in step.calls:
                        call()
                result.overwritten(perf_counter() - start)

    def _prepare(self) -> bool:
        if self._steps is None and not self.failed:
            root = self.machine.root
            results = [root.results[node.id] for node in root.nodes]
            steps = [_step_of(result) for result in results if result.roots & self._fresh]
            self._steps = [step for step in steps if step is not None]
            self.failed = root.volatile or len(self._steps) < len(steps)
        return not self.failed


def _is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray | Stored) and not value.dtype.hasobject


def _step_of(result: Result) -> _Step | None:
    """None if the result cannot be computed again in place."""
    if result.binding is None or isinstance(op := result.binding.op, ControlOp) or not op.pure:
        return None
    slots, values = result.ingredients, result.values
    if values is None or not all(map(_is_tensor, values)):
        return None
    if any(slot and slot[0].values is None for slot in slots):
        return None
    operands = [slot and slot[0].values[slot[1]] for slot in slots]  # type: ignore[index]
    memories = [memory_of(value) for value in values]
    viewed = {
        index
        for index, operand in enumerate(operands)
        for memory in memories
        if _is_tensor(operand) and np.may_share_memory(memory, memory_of(operand))
    }
    if not viewed:
        writable = all(memory.flags.writeable and memory.flags.c_contiguous for memory in memories)
        return _Step(result, operands, None) if writable else None
    # A view follows its operand, provided that what it shows does not depend on a feed.
    steady = viewed == {0} and not any(slot and slot[0].roots for slot in slots[1:])
    views = (np.may_share_memory(memory, memory_of(operands[0])) for memory in memories)
    return _Step(result, operands, []) if steady and all(views) else None
