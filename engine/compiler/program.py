"""Runs a compilation's last stage in the memory that its plan gives."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from opscope.engine.compiler.memory import bytes_of
from opscope.engine.compiler.stages import Compilation
from opscope.engine.errors import CancelledError, GraphError, InternalError, RunError
from opscope.engine.failures import own_failure, own_failures
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import Node
from opscope.engine.graph.stored import Array, Stored, memory_of
from opscope.engine.graph.tensor import Tensor
from opscope.engine.kernels.arrays import lasting_empty
from opscope.engine.kernels.call_table import CallTable
from opscope.engine.ops.core.base import Call, ControlOp
from opscope.engine.ops.core.checks import check_fits
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.image_grids import value_in
from opscope.engine.ops.core.values import plain
from opscope.engine.runtime.deadline import check_deadline
from opscope.engine.runtime.execute import explain
from opscope.engine.runtime.machine import Machine, RunOptions
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.replay import Calls, Recorder
from opscope.engine.runtime.store import Store

# Given a call, and the constants and other tensors that it reads from around it: its outputs.
RunBody = Callable[[Call, Mapping[str, Tensor], Mapping[str, Any], RunOptions], list[Any]]


class _Step:
    """`calls` does the node's work again, once it is known; a view needs none."""

    def __init__(self, node: Node, binding: Any) -> None:
        self.node, self.binding = node, binding
        self.calls: Calls | None = None
        self.constant = False
        self.wanted: list[str] = []  # its outputs, but for those that nothing reads
        self.targets: list[Any] = []  # their planned memory
        self.is_fixed = False  # its operands and results keep their addresses
        self.has_plain_bodies = False


class _HeldStates(MutableBuffers):
    """Readers see what the run before stored, so writes wait until this one has ended."""

    def __init__(self, mutable_buffers: MutableBuffers) -> None:
        self._mutable_buffers, self.leftovers = mutable_buffers, mutable_buffers.leftovers
        self._writes: list[Any] = []

    def contents(self, model: Any) -> dict[str, Tensor]:
        return self._mutable_buffers.contents(model)

    def write(self, *written: Any) -> None:
        self._writes.append(written)

    def commit(self) -> None:
        for written in self._writes:
            self._mutable_buffers.write(*written)


class Program:
    """Planned tensors have one address for all runs, so a kernel's checked call can be kept.

    Subgraphs go to `run_body`, if there is one. Nodes that need more than their operands (state,
    seeds, the fallback) go to a `Machine` of their own, on `store`.
    """

    def __init__(
        self, compilation: Compilation, ctx: Recorder, store: Store, run_body: RunBody | None = None
    ) -> None:
        self.compilation, self._ctx, self._store = compilation, ctx, store
        self._run_body = run_body
        self._analysis, plan = compilation.last.analysis, compilation.plan
        self._graph = self._analysis.graph
        self._values: dict[str, Any] = {"": None}
        self.memory: dict[str, Array] = {}
        check_fits((plan.size,), np.uint8, "the pool")
        self.pool = lasting_empty((plan.size,), np.uint8)
        for buffer in plan.buffers:
            if buffer.offset is None:
                check_fits((buffer.size,), np.uint8, f"'{buffer.name}'")
                memory = lasting_empty((buffer.size,), np.uint8)
            else:
                memory = self.pool[buffer.offset : buffer.offset + buffer.size]
            for name, start in buffer.tensors.items():
                layout: Any = self._layout(name)
                self.memory[name] = memory[start : start + bytes_of(layout)].view(layout.dtype)
                self._values[name] = value_in(self.memory[name], layout)
        stepped, self._outputs = set(plan.order), set(self._graph.outputs)
        self._constants = set(self._graph.constants)
        self._steps = [self._step(n, n.label not in stepped) for n in self._graph.sorted_nodes()]
        self._table: CallTable | None = None  # of all steps, once each has run
        self._held, self._options = _HeldStates(MutableBuffers()), RunOptions()
        self._readers = [
            (step.binding.op.reads_state, step.node.outputs[0])
            for step in self._steps
            if step.binding and step.binding.op.reads_state and not step.binding.op.writes_state
            if step.node.outputs[0] in self.memory
        ]

    def fits(self, mutable_buffers: MutableBuffers) -> bool:
        """A mutable buffer may have grown since the sizes were worked out."""
        contents = mutable_buffers.contents(self._analysis.model) if self._readers else {}
        return all(
            buffer not in contents or contents[buffer].shape == self._layout(name).shape
            for buffer, name in self._readers
        )

    def run(
        self,
        feeds: Mapping[str, Any],
        mutable_buffers: MutableBuffers,
        options: RunOptions,
        seconds: dict[str, float] | None = None,
    ) -> dict[str, Any]:
        """The caller's own copies of the outputs. If given, `seconds` gets each node's time."""
        for name, value in feeds.items():
            if name in self.memory:
                np.copyto(self._values[name], value)
            else:
                self._values[name] = value
        self._held, self._options = _HeldStates(mutable_buffers), options
        with np.errstate(all="ignore"), own_failures("running the optimised graph"):
            if self._table is None or seconds is not None:
                self._run_steps({} if seconds is None else seconds)
            else:
                self._table()
        self._held.commit()
        return {name: self._output(name) for name in self._graph.outputs}

    def _run_steps(self, seconds: dict[str, float]) -> None:
        for step in self._steps:
            start = perf_counter()
            for call in self._calls_of(step):
                call()
            seconds[step.node.label] = perf_counter() - start
        self._steps = [step for step in self._steps if step.calls != []]  # views and constants
        self._table = CallTable(call for step in self._steps for call in self._calls_of(step))

    def _calls_of(self, step: _Step) -> Calls:
        # A weak reference, so that a program that is dropped frees its pool at once.
        execute = partial(Program._execute, weakref.proxy(self), step)
        return [execute] if step.calls is None else step.calls

    def _output(self, name: str) -> Any:
        return _copy(plain(self._ctx, self._value(name)))

    def _in_source_terms(self, node: Node, error: RunError) -> RunError:
        if error.node != node.label:  # it lies within a subgraph, which no pass has touched
            return error
        first = self.compilation.last.sources[node.id][0]
        label = self.compilation.stages[0].model.graph.nodes[first].label
        if isinstance(error, InternalError):
            return own_failure(error.__cause__ or error, "computing it", label)
        return RunError(label, error.cause, error.is_finding)

    def _layout(self, name: str) -> Layout:
        return self._analysis.facts[name].layout

    def _step(self, node: Node, constant: bool) -> _Step:
        step = _Step(node, self._analysis.binder.try_bind(node))
        if constant:
            step.constant = True
            self._constants.update(node.outputs)
        elif node.label in self.compilation.plan.views:
            step.calls = []
        read = self._graph.topology.readers
        step.wanted = [x if x in read or x in self._outputs else "" for x in node.outputs]
        while step.wanted[1:] and not step.wanted[-1]:
            step.wanted.pop()
        step.targets = [self._values[x] if x in self.memory else None for x in step.wanted]
        steady = (x in self.memory or x in self._constants for x in node.inputs if x)
        step.is_fixed = all(steady) and all(x in self.memory for x in step.wanted if x)
        if self._run_body and step.binding and isinstance(step.binding.op, ControlOp):
            step.has_plain_bodies = self._has_plain_bodies(node)
        return step

    def _has_plain_bodies(self, node: Node) -> bool:
        """Whether nothing that it may run is random, keeps state or needs the fallback."""
        functions = (function.body for function in self._analysis.model.functions.values())
        for graph in (*node.subgraphs.values(), *functions):
            for _, inner in graph.walk():
                binding = self._analysis.binder.try_bind(inner)
                if binding and (binding.fallback or not binding.op.pure or binding.op.limits_batch):
                    return False
        return True

    def _value(self, operand: str | Tensor) -> Any:
        if isinstance(operand, str) and operand in self._values:
            return self._values[operand]
        array = (self._graph.constants[operand] if isinstance(operand, str) else operand).array
        self._ctx.mark_constant(array)
        return array

    def _execute(self, step: _Step) -> None:
        try:
            self._compute(step)
        except RunError as error:
            raise self._in_source_terms(step.node, error) from error

    def _compute(self, step: _Step) -> None:
        node, binding, operands = step.node, step.binding, []
        check_deadline(node)
        op = binding and binding.op
        ordinary = op and op.pure and not (binding.fallback or isinstance(op, ControlOp))
        ordinary = ordinary and not (op.limits_batch and self._options.batch_limit)
        results = () if ordinary else self._by_programs(step) or self._on_machine(node)
        targets = step.targets
        try:
            if ordinary:
                operands = [self._value(operand) for operand in binding.operands]
                results, calls = self._ctx.run_into(op, operands, targets, step.is_fixed)
            if any(node.outputs[len(results) :]):
                raise GraphError(f"{node.type} gives only {len(results)} outputs")
            for name, value, target in zip(step.wanted, results, targets, strict=False):
                if name and target is None:
                    self._values[name] = self._detached(value)
                elif target is not None and not ordinary:
                    self._ctx.deliver(value, target)
        except CancelledError:
            raise
        except Exception as error:
            raise explain(node, binding, operands, error) from error
        step.is_fixed = False  # what could not be recorded now never can
        if ordinary:
            step.calls = [] if step.constant else calls
        for value in results if step.constant else ():
            self._ctx.mark_constant(value)

    def _by_programs(self, step: _Step) -> tuple[Any, ...]:
        """A control node's results. With none, the machine runs it, and explains any fault."""
        if not step.has_plain_bodies or self._run_body is None:
            return ()
        node, constants, ctx = step.node, self._graph.constants, self._ctx
        try:
            operands = [plain(ctx, self._value(operand)) for operand in step.binding.operands]
            fixed = {name: constants[name] for name in node.captures if name in constants}
            around = {n: plain(ctx, self._value(n)) for n in node.captures if n not in fixed}
            calls, outputs = step.binding.op.calls(Context(), *operands), None
            while True:
                check_deadline(node)
                outputs = self._run_body(calls.send(outputs), fixed, around, self._options)
        except StopIteration as stop:
            return tuple(stop.value)
        except (CancelledError, InternalError):
            raise
        except Exception:
            step.has_plain_bodies = False
            return ()

    def _on_machine(self, node: Node) -> tuple[Any, ...]:
        reads = dict.fromkeys(filter(None, node.reads))
        constants = {n: self._graph.constants[n] for n in reads if n in self._graph.constants}
        known = [n for n in reads if n in self._values and n not in constants]
        feeds = {n: plain(self._ctx, self._values[n]) for n in known}
        model = replace(self._analysis.model, graph=Graph({node.id: node}, constants=constants))
        machine = Machine(
            model, self._analysis.binder, self._store, self._held, feeds, self._options
        )
        machine.finish()
        return tuple(machine.value(machine.slot(name)) if name else None for name in node.outputs)

    def _detached(self, value: Any) -> Any:
        """An unplanned tensor may outlive the buffer that it is a view of."""
        if isinstance(value, list):
            return [self._detached(item) for item in value]
        memory = memory_of(value)
        if not isinstance(memory, np.ndarray) or not np.may_share_memory(memory, self.pool):
            return value
        return Stored(memory.copy(), value.layout) if isinstance(value, Stored) else memory.copy()


def _copy(value: Any) -> Any:
    if isinstance(value, list):
        return [_copy(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray | dict) else value
