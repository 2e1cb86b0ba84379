"""How one result of a finished run is computed again in its own memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.stored import Stored, memory_of
from opscope.engine.ops.core.base import Composite, ControlOp
from opscope.engine.runtime.composite_calls import composite_calls
from opscope.engine.runtime.replay import Calls, Recorder
from opscope.engine.runtime.result import Result, Slot


class Step:
    def __init__(
        self,
        result: Result,
        calls: Calls | None,
        operands: Sequence[Any] = (),
        targets: Sequence[Any] = (),
    ) -> None:
        self.result, self.calls, self._operands, self.targets = result, calls, operands, targets
        self._has_run = False  # what the first run cannot record, no later one can

    def calls_on(self, recorder: Recorder) -> Calls:
        return [partial(self._compute, recorder)] if self.calls is None else self.calls

    def _compute(self, recorder: Recorder) -> None:
        binding, is_first, self._has_run = self.result.binding, not self._has_run, True
        assert binding is not None
        op, operands = binding.op, self._operands
        _, self.calls = recorder.run_into(op, operands, self.targets, is_first)
        if is_first and self.calls is None and isinstance(op, Composite):
            self.calls = composite_calls(recorder, op, operands, self.targets)


def values_of(slots: Iterable[Slot | None]) -> list[Any] | None:
    """None if one has been evicted."""
    slots = list(slots)
    if any(slot and slot[0].values is None for slot in slots):
        return None
    return [slot and slot[0].values[slot[1]] for slot in slots]  # type: ignore[index]


def same_branch(result: Result) -> Step | None:
    """Stops a run that takes the other branch."""
    if not (values := values_of(result.sources[:1])) or not is_tensor(values[0]):
        return None
    condition = memory_of(values[0])
    taken = condition.tobytes()

    def check() -> None:
        if condition.tobytes() != taken:
            raise UnsupportedError("the other branch is taken")

    return Step(result, [check] if result.sources[0][0].roots else [])  # type: ignore[index]


def handing_out(result: Result) -> Step | None:
    """A subgraph's outputs are its node's very values, unless they had to be made plain."""
    inner = values_of(result.forwards or ())
    if result.values is None or not inner or not all(map(is_tensor, inner)):
        return None
    pairs = zip(inner, result.values, result.forwards or (), strict=True)
    copies = [(x, out) for x, out, slot in pairs if x is not out and slot[0].roots]
    if not all(isinstance(x, Stored) and out.flags.writeable for x, out in copies):
        return None
    return Step(result, [partial(_unblock, x, out) for x, out in copies])


def _unblock(value: Stored, out: Any) -> None:
    out[...] = value.logical()


def is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray | Stored) and not value.dtype.hasobject


def step_of(result: Result) -> Step | None:
    """None if the result cannot be computed again in place."""
    if result.binding is None or isinstance(op := result.binding.op, ControlOp) or not op.pure:
        return None
    slots, values = result.ingredients, result.values
    if values is None or not all(map(is_tensor, values)):
        return None
    if (operands := values_of(slots)) is None:
        return None
    assert result.node is not None
    targets = [x if name else None for name, x in zip(result.node.outputs, values, strict=False)]
    for port, target in enumerate(targets):
        if target is None:
            continue
        memory = memory_of(target)
        viewed = [is_tensor(x) and np.may_share_memory(memory, memory_of(x)) for x in operands]
        if any(viewed):
            # A view follows its operand, provided that what it shows does not depend on a feed.
            if any(viewed[1:]) or any(slot and slot[0].roots for slot in slots[1:]):
                return None
            targets[port] = None
        elif not (memory.flags.writeable and memory.flags.c_contiguous):
            return None
    is_idle = all(target is None for target in targets)
    return Step(result, [] if is_idle else None, operands, targets)
