"""Repeats a finished run on new feeds of the same sizes, in the memory of its own results.

A script that feeds one input after another would otherwise retire every result, only to build the
same ones again. Afterwards the store holds just what an ordinary run would have left there.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.model import Model
from opscope.engine.graph.stored import Stored, memory_of
from opscope.engine.kernels.call_table import CallTable
from opscope.engine.ops.control.subgraphs import FunctionCall, If
from opscope.engine.ops.core.base import ControlOp
from opscope.engine.runtime.machine import Machine
from opscope.engine.runtime.replay import Calls, Recorder
from opscope.engine.runtime.result import Result, Slot
from opscope.engine.runtime.store import identical

_KEPT_TABLES = 8


class _Step:
    def __init__(
        self,
        result: Result,
        calls: Calls | None,
        operands: Sequence[Any] = (),
        targets: Sequence[Any] = (),
    ) -> None:
        self.result, self.calls, self._operands, self._targets = result, calls, operands, targets
        self._has_run = False  # what the first run cannot record, no later one can

    def calls_on(self, recorder: Recorder) -> Calls:
        return [partial(self._compute, recorder)] if self.calls is None else self.calls

    def _compute(self, recorder: Recorder) -> None:
        binding, is_first, self._has_run = self.result.binding, not self._has_run, True
        assert binding is not None
        _, self.calls = recorder.run_into(binding.op, self._operands, self._targets, is_first)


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
        self._tables: dict[int, tuple[CallTable, list[Result]]] = {}  # by the feeds that change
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
                result.overwritten()
            self._run(roots)
        except BaseException as error:
            machine.store.forget_feeds()
            if not isinstance(error, Exception):
                raise
            self.failed = True  # an ordinary run follows, and says whose fault it is
        return not self.failed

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
        if self._steps is None and not self.failed:
            root = self.machine.root
            steps = list(self._steps_within(root.results.values()))
            self._steps = [step for step in steps if step is not None]
            self.failed = root.volatile or len(self._steps) < len(steps)
        return not self.failed

    def _steps_within(self, results: Iterable[Result]) -> Iterator[_Step | None]:
        """In the order in which they ran, with those of the branches taken and functions called."""
        for result in results:
            if not result.roots & self._fresh:
                continue
            op = result.binding and result.binding.op
            if not isinstance(op, If | FunctionCall):
                yield _step_of(result)
                continue
            if isinstance(op, If):
                yield _same_branch(result)
            yield from self._steps_within(result.inner.results.values() if result.inner else ())
            yield _handing_out(result)


def _values_of(slots: Iterable[Slot | None]) -> list[Any] | None:
    """None if one has been evicted."""
    slots = list(slots)
    if any(slot and slot[0].values is None for slot in slots):
        return None
    return [slot and slot[0].values[slot[1]] for slot in slots]  # type: ignore[index]


def _same_branch(result: Result) -> _Step | None:
    """Stops a run that takes the other branch."""
    if not (values := _values_of(result.sources[:1])) or not _is_tensor(values[0]):
        return None
    condition = memory_of(values[0])
    taken = condition.tobytes()

    def check() -> None:
        if condition.tobytes() != taken:
            raise UnsupportedError("the other branch is taken")

    return _Step(result, [check] if result.sources[0][0].roots else [])  # type: ignore[index]


def _handing_out(result: Result) -> _Step | None:
    """A subgraph's outputs are its node's very values, unless they had to be made plain."""
    inner = _values_of(result.forwards or ())
    if result.values is None or not inner or not all(map(_is_tensor, inner)):
        return None
    pairs = zip(inner, result.values, result.forwards or (), strict=True)
    copies = [(x, out) for x, out, slot in pairs if x is not out and slot[0].roots]
    if not all(isinstance(x, Stored) and out.flags.writeable for x, out in copies):
        return None
    return _Step(result, [partial(_unblock, x, out) for x, out in copies])


def _unblock(value: Stored, out: Any) -> None:
    out[...] = value.logical()


def _is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray | Stored) and not value.dtype.hasobject


def _step_of(result: Result) -> _Step | None:
    """None if the result cannot be computed again in place."""
    if result.binding is None or isinstance(op := result.binding.op, ControlOp) or not op.pure:
        return None
    slots, values = result.ingredients, result.values
    if values is None or not all(map(_is_tensor, values)):
        return None
    if (operands := _values_of(slots)) is None:
        return None
    assert result.node is not None
    targets = [x if name else None for name, x in zip(result.node.outputs, values, strict=False)]
    for port, target in enumerate(targets):
        if target is None:
            continue
        memory = memory_of(target)
        viewed = [_is_tensor(x) and np.may_share_memory(memory, memory_of(x)) for x in operands]
        if any(viewed):
            # A view follows its operand, provided that what it shows does not depend on a feed.
            if any(viewed[1:]) or any(slot and slot[0].roots for slot in slots[1:]):
                return None
            targets[port] = None
        elif not (memory.flags.writeable and memory.flags.c_contiguous):
            return None
    is_idle = all(target is None for target in targets)
    return _Step(result, [] if is_idle else None, operands, targets)
