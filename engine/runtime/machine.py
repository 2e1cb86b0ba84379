"""Executes one revision, a node at a time, over a stack of frames. It has no threads of its own."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.registry import Binder
from opscope.engine.errors import (
    FeedError,
    GraphError,
    InternalError,
    NotFoundError,
    OpscopeError,
    RunError,
)
from opscope.engine.failures import own_failures
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.stored import Stored
from opscope.engine.graph.tensor import Tensor, new_token
from opscope.engine.ops.core.base import Call, Calls, ControlOp, Op
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.values import plain
from opscope.engine.runtime.deadline import check_deadline
from opscope.engine.runtime.execute import compute, explain, mark_constants
from opscope.engine.runtime.frame import Frame, Pending, scopes_within
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.result import Result, Slot
from opscope.engine.runtime.store import Store

# By the path of the frame that they hold in, then by tensor name.
Patches: TypeAlias = dict[tuple[int, ...], dict[str, Result]]


@dataclass(frozen=True)
class RunOptions:
    """`faults` maps the nodes where a run stops to what the analysis proved or failed with.

    `layout` gives what the analysis expects of a tensor of the main graph.
    """

    fallback: bool = True
    batch_limit: int = 0
    faults: Mapping[int, str | InternalError] = field(default_factory=dict)
    layout: Callable[[str], Layout | None] = lambda _: None

    def __post_init__(self) -> None:
        if self.batch_limit < 0:
            raise FeedError(f"the batch limit must be 0 (none) or more, not {self.batch_limit}")


class Machine:
    """A result's key is its binding's token and its operands' slots, rooted in constants and feeds.

    So whatever an edit or an undo leaves alone is found in the store, not computed.
    """

    def __init__(
        self,
        model: Model,
        binder: Binder,
        store: Store,
        mutable_buffers: MutableBuffers,
        feeds: Mapping[str, Any],
        options: RunOptions,
    ) -> None:
        self.model, self.binder, self.store, self.options = model, binder, store, options
        self.feeds = store.feed(feeds)
        self.patches: Patches = {}
        self.computed = 0  # nodes that were really executed, not found in the store
        self.computed_ids: set[int] = set()  # those and their holders; a loop's nodes count once
        self.fallbacks: dict[str, None] = {}  # names of the nodes that ran on `onnx.reference`
        self.mutable_buffers, self.buffers = mutable_buffers, mutable_buffers.contents(model)
        self.finished: list[tuple[Frame, Node]] | None = None  # if a list, each node joins it
        self.ready: Mapping[int, Sequence[Any]] = {}  # by node id: values computed elsewhere
        self._token = new_token()
        self.reset()

    @property
    def node(self) -> Node | None:
        """The next node to run; None at the end."""
        return self.frame.node

    @property
    def fed(self) -> dict[str, Any]:
        return {name: self.value((result, 0)) for name, result in self.feeds.items()}

    def reset(self) -> None:
        """Go back to before the first node."""
        self.root = self.frame = Frame(self.model.graph)
        self.root.slots = {name: (result, 0) for name, result in self.feeds.items()}
        self._apply_patches(self.root)
        self._writes: dict[str, Slot] = {}

    def substitute(self, name: str, value: Any, path: tuple[int, ...] = ()) -> None:
        """From the next `reset` on, the tensor's readers get a copy of `value` in its place."""
        patch = Result((self.store.copy(value),))
        patch.roots, patch.kernel = self.store.renew(("patch", name), patch.token), "patch"
        self.patches.setdefault(path, {})[name] = patch

    def finish(self) -> None:
        with np.errstate(all="ignore"), own_failures("running the model"):
            while self.frame.node is not None:
                self._step()

    def step(self, enter: bool = False) -> None:
        """Run the next node, or enter its subgraph. After a `RunError` it is still the next.

        A subgraph whose result is in the store is entered only if `enter` asks for it.
        """
        with np.errstate(all="ignore"):
            if self.frame.node is not None:
                self._step(enter)

    def recall(self, ids: Set[int]) -> None:
        """After a reset, take from the store those of these nodes that need no computing.

        The first node that is not among them becomes the next.
        """
        root = self.root
        for node in root.nodes:
            if node.id in ids:
                try:
                    binding, sources = self._prepare(node)
                    result = self.store.find(self._key(node, binding, sources)[0])
                except RunError:
                    result = self._supplied(node)
                if result is not None:
                    self._publish(node, result)
        while root.node is not None and root.node.id in root.results:
            root.position += 1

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
        return (result.values or self.store.restore(result, self.needed))[port]

    def own_copy(self, slot: Slot) -> Any:
        """The caller's own copy, in logical order."""
        return own_copy(self.store.context, self.value(slot))

    def tensor(self, name: str) -> Any:
        return self.own_copy(self.slot(name))

    def outputs(self) -> dict[str, Any]:
        return {name: self.tensor(name) for name in self.model.graph.outputs}

    def needed(self) -> Iterator[Result]:
        """The results that the store should not evict."""
        for frame in self.frame.stack():
            yield from frame.needed()

    def _step(self, enter: bool = False) -> None:
        frame, store = self.frame, self.store
        node = frame.nodes[frame.position]
        check_deadline(node)
        if frame.pending is not None:
            if (returned := self._resume(frame, frame.pending.empty_call)) is not None:
                self._complete(node, returned)
            return
        try:
            binding, sources = self._prepare(node)
            key, roots = self._key(node, binding, sources)
            result, op = store.find(key), binding.op
            if result is None or (enter and isinstance(op, ControlOp)):
                result = Result((), roots)
                result.key, result.node, result.binding = key, node, binding
                result.sources = sources
                self.computed_ids.add(node.id)
                if not isinstance(op, ControlOp):
                    self._compute(node, op, result)
                elif not self._begin(op, result):
                    return
        except RunError:
            if (result := self._supplied(node)) is None:
                raise
        self._complete(node, result)
        if store.nbytes > store.ceiling:
            store.shrink(self.needed())

    def _prepare(self, node: Node) -> tuple[Binding, list[Slot | None]]:
        slots, sources = self.frame.slots, []
        try:
            if node.id in self.options.faults:
                fault = self.options.faults[node.id]
                raise GraphError(fault) if isinstance(fault, str) else fault
            binding = self.binder.bind(node)
            for operand in binding.operands:
                if isinstance(operand, str):
                    sources.append((slots.get(operand) or self.slot(operand)) if operand else None)
                else:
                    sources.append((self.store.constant(operand), 0))
            if node.subgraphs:
                sources += [self.slot(name) for name in node.captures]
        except InternalError:
            raise
        except OpscopeError as error:
            raise RunError(node.label, str(error), isinstance(error, GraphError)) from error
        if binding.fallback:
            if not self.options.fallback:
                raise RunError(node.label, f"{node.type} needs the fallback, which is turned off")
            self.fallbacks[node.label] = None
        return binding, sources

    def _key(
        self, node: Node, binding: Binding, sources: Sequence[Slot | None]
    ) -> tuple[Hashable, int]:
        op, roots = binding.op, 0
        key: list[Hashable] = [binding.token]
        if op.reads_sizes_only:  # so that shape arithmetic survives a new feed of the same size
            return (*key, *(slot and slot[0].shape(slot[1]) for slot in sources)), 0
        for slot in sources:
            if slot is not None:
                key += slot[0].token, slot[1]
                roots |= slot[0].roots
        if not op.pure:
            key.append(self._seed(node))
            if (buffer := op.reads_state) is not None:
                contents = self.buffers.get(buffer)
                key.append(version := contents and contents.token)
                roots |= self.store.renew(("buffer", buffer), version)
        if op.limits_batch and self.options.batch_limit:
            key.append(self._token)
            roots |= self.store.renew("batch", self._token)
        elif isinstance(op, ControlOp):
            key += self.options.fallback, self.options.batch_limit
            inside = (*self.frame.path, node.id)
            for path, patches in self.patches.items():
                for patch in patches.values() if path[: len(inside)] == inside else ():
                    key.append(patch.token)
                    roots |= patch.roots
        return tuple(key), roots

    def _seed(self, node: Node) -> tuple[int, ...]:
        """Made of names, so that it is the same after an edit elsewhere and in another process."""
        callers = [frame.nodes[frame.position] for frame in self.frame.stack()[1:]]
        names = (each.label.encode(errors="replace") for each in (node, *callers))
        return (*map(zlib.crc32, names), *self.frame.path[1::2])

    def _compute(self, node: Node, op: Op, result: Result) -> None:
        ctx, limit = self.store.context, self.options.batch_limit
        operands = [slot and self.value(slot) for slot in result.ingredients]
        ctx.kernel, ctx.batch_limit = "", limit
        if op.limits_batch:
            ctx.previous = self.mutable_buffers.leftovers.get(node.id)
        elif not op.pure:
            ctx.seed, contents = self._seed(node), self.buffers.get(op.reads_state or "")
            ctx.previous = None if contents is None else contents.array
        start = perf_counter()
        compute(ctx, result, operands, self.ready.get(node.id))
        result.seconds, result.kernel = perf_counter() - start, ctx.kernel or "numpy"
        _check_outputs(node, result)
        result.follows_sizes = not result.roots and (
            op.reads_sizes_only or any(slot and slot[0].follows_sizes for slot in result.sources)
        )
        if op.reads_sizes_only:
            result.sources = ()  # it outlives its operands, and must not keep them alive
        else:
            result.redoable = op.pure and not (limit and op.limits_batch)
        self.computed += 1
        self.store.keep(result)

    def _supplied(self, node: Node) -> Result | None:
        """Stands for a node that cannot be computed, if patches give all that is read of it."""
        patches, graph = self.patches.get(self.frame.path, {}), self.frame.graph
        read = [n for n in node.outputs if n in graph.topology.readers or n in graph.outputs]
        if patches.keys().isdisjoint(node.outputs) or not all(name in patches for name in read):
            return None
        given = [self.value((patches[n], 0)) if n in patches else None for n in node.outputs]
        result = Result(given)
        result.node, result.kernel = node, "supplied"
        return result

    def _apply_patches(self, frame: Frame) -> None:
        for name, patch in self.patches.get(frame.path, {}).items():
            if name not in frame.graph.topology.producer:
                frame.slots[name] = patch, 0

    def _publish(self, node: Node, result: Result) -> None:
        frame = self.frame
        frame.results[node.id] = result
        for port, name in enumerate(node.outputs):
            frame.slots[name] = result, port
        if self.patches and (patches := self.patches.get(frame.path)):
            frame.slots.update((n, (patches[n], 0)) for n in node.outputs if n in patches)
        if result.binding is None:
            return
        op = result.binding.op
        if op.limits_batch:
            self.mutable_buffers.leftovers[node.id] = self.value((result, 0))
            frame.volatile |= self.options.batch_limit > 0
        elif not op.pure and (op.reads_state or op.writes_state) is not None:
            frame.volatile = True
            if op.writes_state is not None:
                # One that updates a state in place gives it after the node's own outputs.
                is_own = node.outputs and op.reads_state is None
                written = frame.slots[node.outputs[0]] if is_own else (result, len(node.outputs))
                self._writes[op.writes_state] = written

    def _complete(self, node: Node, result: Result) -> None:
        """Publish a node's result, then return from every subgraph that this finishes."""
        frame = self.frame
        self._publish(node, result)
        frame.position += 1
        if self.finished is not None:
            self.finished.append((frame, node))
        if frame.position < len(frame.nodes):
            return
        if (caller := frame.parent) is None:
            for buffer, slot in self._writes.items():
                self.mutable_buffers.write(self.model, buffer, Tensor.of(self.own_copy(slot)))
        elif (returned := self._resume(caller, frame)) is not None:
            self._complete(caller.nodes[caller.position], returned)

    def _begin(self, op: ControlOp, result: Result) -> bool:
        """Whether the node has finished at once, with no subgraph to step through."""
        ctx, slots = self.store.context, result.ingredients
        operands = [slot and plain(ctx, self.value(slot)) for slot in slots]
        known = {id(x): (x, slot) for x, slot in zip(operands, slots, strict=True) if slot}
        self.frame.pending = Pending(_calls(op, ctx, operands), result, known)
        return self._resume(self.frame, None) is not None

    def _resume(self, caller: Frame, done: Frame | None) -> Result | None:
        """Give a control node the outputs of its last call. It makes another, or has its result."""
        pending, ctx = caller.pending, self.store.context
        assert pending is not None
        result, self.frame = pending.result, caller
        slots: list[Slot] = []
        outputs: list[Any] = []
        while True:
            try:
                if done is None:
                    call = next(pending.calls)
                else:
                    result.inner = done.scope
                    result.seconds += sum(inner.seconds for inner in done.results.values())
                    pending.volatile |= done.volatile
                    slots = [self.slot(name, done) for name in done.graph.outputs]
                    outputs = [plain(ctx, self.value(slot)) for slot in slots]
                    call = pending.calls.send(list(outputs))
            except StopIteration as stop:
                result.values = tuple(stop.value)
                if list(map(id, result.values)) == list(map(id, outputs)) and outputs:
                    result.forwards, result.redoable = slots, True
                return self._return(caller, pending)
            except Exception as error:
                caller.pending = None
                assert result.node is not None and result.binding is not None
                operands = [slot and self.value(slot) for slot in result.ingredients]
                raise explain(result.node, result.binding, operands, error) from error
            if done is not None:
                self._discard(done)
            done = self._call(caller, pending, call)
            if done.nodes:
                self.frame = done
                return None
            if pending.calls_made > 1:  # a step each, or an endless loop could not be cancelled
                pending.empty_call = done
                return None

    def _call(self, caller: Frame, pending: Pending, call: Call) -> Frame:
        path = (*caller.path, caller.nodes[caller.position].id, pending.calls_made)
        frame = Frame(call.graph, caller, call.title, path)
        pending.calls_made += 1
        for name, value in zip(call.graph.inputs, call.inputs, strict=False):
            if id(value) in pending.operands:
                frame.slots[name] = pending.operands[id(value)][1]
            else:
                made = Result((value,), pending.result.roots | self.store.root_bit("call"))
                made.kernel = "argument"
                self.store.keep(made)
                frame.slots[name] = made, 0
        self._apply_patches(frame)
        return frame

    def _return(self, caller: Frame, pending: Pending) -> Result:
        node, result = caller.nodes[caller.position], pending.result
        assert result.binding is not None
        caller.pending, result.kernel = None, "subgraph"
        _check_outputs(node, result)
        result.key, result.roots = self._key(node, result.binding, result.sources)
        if pending.volatile:
            caller.volatile, result.key = True, (result.key, self._token)
            result.roots |= self.store.renew("volatile", self._token)
        if (earlier := self.store.results.get(result.key)) is not None:
            result.token = earlier.token  # it was only entered to be watched: what follows stands
        if not result.roots:
            mark_constants(self.store.context, result)
        self.store.keep(result)
        return result

    def _discard(self, done: Frame) -> None:
        """Keeping every iteration of a loop would grow without bound."""
        for scope in scopes_within(done.scope):
            for result in (*scope.results.values(), *(slot[0] for slot in scope.slots.values())):
                if result.token > done.token and (result.roots or done.volatile):
                    self.store.forget(result)


def _calls(op: ControlOp, ctx: Context, operands: Sequence[Any]) -> Calls:
    """Starts late, so that operands that do not fit its signature are explained like any fault."""
    return (yield from op.calls(ctx, *operands))


def _check_outputs(node: Node, result: Result) -> None:
    count = len(result.values or ())
    if count < len(node.outputs) and any(node.outputs[count:]):
        raise RunError(node.label, f"{node.type} gives only {count} outputs")


def own_copy(ctx: Context, value: Any) -> Any:
    if isinstance(value, Stored):
        value = plain(ctx, value)
    if isinstance(value, list):
        return [own_copy(ctx, item) for item in value]
    return value.copy() if isinstance(value, np.ndarray | dict) else value
