"""Executes one revision, a node at a time, over a stack of frames. It has no threads of its own."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.registry import Binder
from opscope.engine.errors import NotFoundError, OpscopeError, RunError
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor, new_token
from opscope.engine.ops.base import ControlOp
from opscope.engine.ops.evaluate import run_op
from opscope.engine.ops.values import plain
from opscope.engine.runtime.execute import FAILURES, explain
from opscope.engine.runtime.frame import Frame, Pending
from opscope.engine.runtime.result import Result, Slot
from opscope.engine.runtime.states import States
from opscope.engine.runtime.store import Store


@dataclass(frozen=True)
class RunOptions:
    """`faults` maps the nodes that the analysis proved wrong to the reason; a run stops there."""

    fallback: bool = True
    batch_limit: int = 0
    faults: Mapping[int, str] = field(default_factory=dict)


class Machine:
    """A result's key is its binding's token and its operands' slots, rooted in constants and feeds.

    So whatever an edit or an undo leaves alone is found in the store, not computed.
    """

    def __init__(
        self,
        model: Model,
        binder: Binder,
        store: Store,
        states: States,
        feeds: Mapping[str, Any],
        options: RunOptions,
    ) -> None:
        self.model, self.binder, self.store, self.options = model, binder, store, options
        self.root = self.frame = Frame(model.graph)
        self.root.slots = {name: (result, 0) for name, result in store.feed(feeds).items()}
        self.computed = 0  # nodes that were really executed, not found in the store
        self.fallbacks: dict[str, None] = {}  # names of the nodes that ran on `onnx.reference`
        self._states, self._buffers = states, states.contents(model)
        self._writes: dict[str, Slot] = {}

    @property
    def node(self) -> Node | None:
        """The next node to run; None at the end."""
        return self.frame.node

    def finish(self) -> None:
        with np.errstate(all="ignore"):
            while self.frame.node is not None:
                self._step()

    def step(self) -> None:
        """Run the next node, or enter its subgraph. After a `RunError` it is still the next."""
        with np.errstate(all="ignore"):
            if self.frame.node is not None:
                self._step()

    def slot(self, name: str, frame: Frame | None = None) -> Slot:
        """Where a tensor's value is, as seen from a frame; by default the current one."""
        scope: Frame | None = frame or self.frame
        while scope is not None:
            if (slot := scope.slots.get(name)) is not None:
                return slot
            if name in scope.graph.constants:
                slot = scope.slots[name] = self.store.constant(scope.graph.constants[name]), 0
                return slot
            if name in scope.graph.topology.producer:
                raise NotFoundError(f"the tensor '{name}' has not been computed yet")
            scope = scope.parent
        raise NotFoundError(f"no tensor is named '{name}'")

    def value(self, slot: Slot) -> Any:
        """The value as it is stored, which the caller must not change."""
        result, port = slot
        assert result.values is not None
        return result.values[port]

    def tensor(self, name: str) -> Any:
        """The caller's own copy, in logical order."""
        return own_copy(plain(self.store.context, self.value(self.slot(name))))

    def outputs(self) -> dict[str, Any]:
        return {name: self.tensor(name) for name in self.model.graph.outputs}

    def _step(self) -> None:
        frame = self.frame
        node = frame.nodes[frame.position]
        if frame.pending is not None and frame.pending.empty_call is not None:
            self._resume(frame, frame.pending.empty_call)
            return
        try:
            if node.id in self.options.faults:
                raise OpscopeError(self.options.faults[node.id])
            binding = self.binder.bind(node)
            sources = [self._operand(operand, frame) for operand in binding.operands]
            sources += [self.slot(name) for name in node.captures] if node.subgraphs else ()
        except OpscopeError as error:
            raise RunError(node.label, str(error)) from error
        if binding.fallback:
            if not self.options.fallback:
                raise RunError(node.label, f"{node.type} needs the fallback, which is turned off")
            self.fallbacks[node.label] = None
        key, roots = self._key(binding, sources)
        result = self.store.results.get(key)
        if result is None:
            result = Result((), roots)
            result.key, result.node, result.binding, result.sources = key, node, binding, sources
            if isinstance(binding.op, ControlOp):
                self._begin(binding.op, result, key)
                return
            self._compute(node, binding, result)
        self._complete(node, result)

    def _operand(self, operand: str | Tensor, frame: Frame) -> Slot | None:
        if isinstance(operand, Tensor):
            return self.store.constant(operand), 0
        return (frame.slots.get(operand) or self.slot(operand)) if operand else None

    def _key(self, binding: Binding, sources: Sequence[Slot | None]) -> tuple[Hashable, int]:
        op, roots = binding.op, 0
        key: list[Hashable] = [binding.token]
        if op.reads_sizes_only:  # so that shape arithmetic survives a new feed of the same size
            return (*key, *(slot and self.value(slot).shape for slot in sources)), 0
        for slot in sources:
            if slot is not None:
                key += slot[0].token, slot[1]
                roots |= slot[0].roots
        if not op.pure:
            key.append(self.frame.path)
        if (buffer := op.reads_state) is not None:
            contents = self._buffers.get(buffer)
            key.append(contents and contents.token)
            roots |= self.store.root_bit(("buffer", buffer))
        if op.limits_batch and self.options.batch_limit:
            key.append(new_token())
        return tuple(key), roots

    def _operands(self, result: Result) -> list[Any]:
        assert result.binding is not None
        return [
            slot and self.value(slot) for slot in result.sources[: len(result.binding.operands)]
        ]

    def _compute(self, node: Node, binding: Binding, result: Result) -> None:
        op, ctx = binding.op, self.store.context
        values = self._operands(result)
        ctx.kernel, ctx.batch_limit = "", self.options.batch_limit
        if not op.pure:
            ctx.seed = (self.frame.position, *self.frame.path[1::2])
        if op.reads_state is not None:
            contents = self._buffers.get(op.reads_state)
            ctx.previous = None if contents is None else contents.array
        elif op.limits_batch:
            ctx.previous = self._states.leftovers.get(node.id)  # type: ignore[assignment]
        start = perf_counter()
        try:
            result.values = run_op(op, ctx, values)
        except FAILURES as error:
            raise explain(node, binding, values, error) from error
        result.seconds, result.kernel = perf_counter() - start, ctx.kernel or "numpy"
        self.computed += 1
        self._keep(result)

    def _keep(self, result: Result) -> None:
        if not result.roots:
            for value in result.values or ():
                self.store.context.mark_constant(value)
        # Keeping every iteration of a loop would grow without bound.
        if self.frame is self.root or not result.roots:
            self.store.keep(result)

    def _complete(self, node: Node, result: Result) -> None:
        """Publish a node's result, then return from every subgraph that this finishes."""
        frame = self.frame
        assert result.binding is not None
        op = result.binding.op
        if result.values is not None and any(node.outputs[len(result.values) :]):
            raise RunError(node.label, f"{node.type} gives only {len(result.values)} outputs")
        for port, name in enumerate(node.outputs):
            frame.slots[name] = result, port
        if op.writes_state is not None:
            self._writes[op.writes_state] = result, 0
        if op.limits_batch:
            self._states.leftovers[node.id] = self.value((result, 0))
        frame.position += 1
        if frame.position == len(frame.nodes):
            if frame.parent is None:
                self._commit_writes()
            else:
                self._resume(frame.parent, frame)

    def _begin(self, op: ControlOp, result: Result, key: Hashable) -> None:
        ctx = self.store.context
        calls = op.calls(ctx, *(plain(ctx, value) for value in self._operands(result)))
        self.frame.pending = Pending(calls, result, key)
        self._resume(self.frame, None)

    def _resume(self, caller: Frame, finished: Frame | None) -> None:
        """Give a control node the outputs of its last call, and start its next one or finish it."""
        pending, node, ctx = caller.pending, caller.nodes[caller.position], self.store.context
        assert pending is not None and pending.result.binding is not None
        result, self.frame = pending.result, caller
        while True:
            try:
                if finished is None:
                    call = next(pending.calls)
                else:
                    result.inner = finished.slots
                    slots = [self.slot(name, finished) for name in finished.graph.outputs]
                    call = pending.calls.send([plain(ctx, self.value(slot)) for slot in slots])
            except StopIteration as stop:
                result.values, result.kernel, caller.pending = tuple(stop.value), "subgraph", None
                self._keep(result)
                self._complete(node, result)
                return
            except FAILURES as error:
                caller.pending = None
                raise explain(node, pending.result.binding, (), error) from error
            finished = Frame(
                call.graph, caller, call.title, (*caller.path, node.id, pending.calls_made)
            )
            pending.calls_made += 1
            for name, value in zip(call.graph.inputs, call.inputs, strict=False):
                finished.slots[name] = Result((value,), self.store.root_bit("call")), 0
            if finished.nodes:
                self.frame = finished
                return
            if pending.calls_made > 1:  # a step each, or an endless loop could not be cancelled
                pending.empty_call = finished
                return

    def _commit_writes(self) -> None:
        for buffer, slot in self._writes.items():
            written = Tensor.of(plain(self.store.context, self.value(slot)))
            self._states.write(self.model, buffer, written)
            self.store.retire(self.store.root_bit(("buffer", buffer)))


def own_copy(value: Any) -> Any:
    if isinstance(value, list):
        return [own_copy(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value
