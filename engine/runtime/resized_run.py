"""Repeats a finished run while some feeds keep changing size, as a decoder's cache does.

Most tensors keep their sizes even so. Those are computed in place from recorded calls, and only
the others get new memory. The values stay outside the store until someone asks for them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.fact import SMALL
from opscope.engine.graph.node import Node
from opscope.engine.kernels.call_table import CallTable
from opscope.engine.ops.core.base import ControlOp, Op
from opscope.engine.ops.core.evaluate import run_op
from opscope.engine.runtime.in_place import Step, is_tensor, step_of, values_of
from opscope.engine.runtime.machine import Machine, own_copy
from opscope.engine.runtime.replay import Calls, Recorder
from opscope.engine.runtime.result import Result, Slot
from opscope.engine.runtime.store import identical

# A result's present values, and which of them is meant.
_Operand: TypeAlias = tuple[list[Any], int]


class ResizedRun:
    """Its first run finds out which results move. If another moves later, `run` raises.

    It overwrites only results that depend on the `fresh` feeds, which nobody else holds.
    """

    def __init__(self, machine: Machine, fresh: int, resized: Set[str]) -> None:
        root = machine.root
        if root.volatile or values_of(root.slots.values()) is None:
            raise UnsupportedError("the run keeps a state, or did not fit in the budget")
        self._machine, self._fresh, self._resized = machine, fresh, resized
        self._recorder, self._bytes = Recorder(machine.store.context), machine.store.nbytes
        self._values = {result: list(result.values or ()) for result, _ in root.slots.values()}
        self._moving = {machine.feeds[name] for name in resized}
        self._computed: dict[int, list[Any]] = {}  # by node id
        self._table: CallTable | None = None
        self._alike: dict[Hashable, Any] = {}  # one object for equal operations or small operands
        self._arithmetic: dict[Hashable, tuple[Sequence[Any], Hashable]] = {}  # of this run
        self._grown = 0
        machine.store.forget_feeds()

    @property
    def fed(self) -> dict[str, Any]:
        return {name: self._values[result][0] for name, result in self._machine.feeds.items()}

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        machine, store = self._machine, self._machine.store
        store.pool.age()
        self._arithmetic, self._grown = {}, 0
        for name, result in machine.feeds.items():
            if name in self._resized:
                self._values[result][0] = store.copy(feeds[name])
            elif result.roots & self._fresh:
                np.copyto(self._values[result][0], feeds[name])
        with np.errstate(all="ignore"):
            if self._table is None:
                self._table = CallTable([c for n in machine.root.nodes for c in self._learn(n)])
            else:
                self._table()
        if self._bytes + self._grown > store.budget:
            raise UnsupportedError("the run has outgrown the budget")
        slots = {name: self._operand(machine.slot(name)) for name in machine.model.graph.outputs}
        return {name: own_copy(store.context, held[port]) for name, (held, port) in slots.items()}

    def hand_over(self, feeds: Mapping[str, Any]) -> None:
        """If these were the last feeds, leave in the store what an ordinary run would have."""
        old, fed = self._machine, self.fed
        if feeds.keys() == fed.keys() and all(identical(x, fed[name]) for name, x in feeds.items()):
            machine = Machine(
                old.model, old.binder, old.store, old.mutable_buffers, fed, old.options
            )
            machine.ready = self._computed
            machine.finish()
            for node_id in self._computed:
                result, timed = machine.root.results[node_id], old.root.results[node_id]
                result.seconds, result.kernel = timed.seconds, timed.kernel

    def _learn(self, node: Node) -> Calls:
        """Computes the node, and gives the calls that do so again."""
        result = self._machine.root.results[node.id]
        assert result.binding is not None
        op, slots = result.binding.op, result.sources
        if op.reads_sizes_only:
            slots = [self._machine.slot(node.inputs[0])]
        is_own = result.roots & self._fresh
        reads_moving = any(slot and slot[0] in self._moving for slot in slots)
        if result not in self._values or not (is_own or reads_moving):
            return []
        if isinstance(op, ControlOp) or not op.pure:
            raise UnsupportedError("only plain operations are repeated on other sizes")
        self._computed[node.id] = self._values[result]
        if not is_own:
            return [self._learn_arithmetic(op, slots, result)]
        step = step_of(result)
        if step is not None and not reads_moving:
            for call in step.calls_on(self._recorder):
                call()
            return step.calls_on(self._recorder)
        return [self._learn_resized(op, [self._operand(slot) for slot in slots], result, step)]

    def _learn_resized(
        self, op: Op, operands: Sequence[_Operand], result: Result, step: Step | None
    ) -> Callable[[], None]:
        held = self._values[result]
        old, anew = list(held), partial(self._compute_anew, op, operands, held)
        anew()
        targets = step.targets if step else ()
        stays = len(targets) == len(held) and all(
            target is not None and is_tensor(x) and (x.shape, x.dtype) == (was.shape, was.dtype)
            for x, was, target in zip(held, old, targets, strict=True)
        )
        if not stays:
            self._moving.add(result)
            return anew
        for value, target in zip(held, targets, strict=True):
            self._recorder.deliver(value, target)
        held[:] = old
        return partial(self._compute_in_place, op, operands, targets)

    def _compute_anew(self, op: Op, operands: Sequence[_Operand], held: list[Any]) -> None:
        held[:] = run_op(op, self._machine.store.context, [x[port] for x, port in operands])
        self._grown += getattr(held[0], "nbytes", 0)

    def _compute_in_place(
        self, op: Op, operands: Sequence[_Operand], targets: Sequence[Any]
    ) -> None:
        self._recorder.run_into(op, [x[port] for x, port in operands], targets, False)

    def _learn_arithmetic(
        self, op: Op, slots: Sequence[Slot | None], result: Result
    ) -> Callable[[], None]:
        """Every layer works out the same few sizes, so equal nodes are computed once a run."""
        operands = []
        for slot in slots:
            held, port = self._operand(slot)
            if slot and slot[0] not in self._moving and (key := _contents([held[port]])):
                held, port = self._alike.setdefault(key, [held[port]]), 0
            operands.append((held, port))
        op, held = self._alike.setdefault((op, repr(op)), op), self._values[result]
        values, contents = self._sizes(op, operands)
        if contents is not None and contents == _contents(held):
            return partial(self._check_sizes, op, operands, contents)
        self._moving.add(result)
        held[:] = values
        return partial(self._move_sizes, op, operands, held)

    def _sizes(self, op: Op, operands: Sequence[_Operand]) -> tuple[Sequence[Any], Hashable]:
        values = [x[port] for x, port in operands]
        key = (id(op), values[0].shape) if op.reads_sizes_only else (id(op), *map(id, values))
        if (known := self._arithmetic.get(key)) is None:
            results = run_op(op, self._machine.store.context, values)
            known = self._arithmetic[key] = results, _contents(results)
        return known

    def _move_sizes(self, op: Op, operands: Sequence[_Operand], held: list[Any]) -> None:
        held[:] = self._sizes(op, operands)[0]

    def _check_sizes(self, op: Op, operands: Sequence[_Operand], expected: Hashable) -> None:
        if self._sizes(op, operands)[1] != expected:
            raise UnsupportedError("a size has changed that did not before")

    def _operand(self, slot: Slot | None) -> _Operand:
        if slot is None:
            return [None], 0
        return self._values.get(slot[0]) or list(slot[0].values or ()), slot[1]


def _contents(values: Iterable[Any]) -> Hashable:
    """Equal for equal small tensors; None for anything else."""
    if all(type(x) is np.ndarray and x.size <= SMALL and not x.dtype.hasobject for x in values):
        return tuple((x.dtype, x.shape, x.tobytes()) for x in values)
    return None
