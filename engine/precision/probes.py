"""Runs the float model with a few nodes rounding as they would if narrow.

Only what follows them is computed again: in place if the run can be replayed, or else by a machine
that finds the rest in the store.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from opscope.engine.dialects.base import Binding, Operand
from opscope.engine.dialects.registry import Binder
from opscope.engine.errors import InternalError, RunError
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.graph.tensor import Tensor, new_token
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.calibration import round_to_steps
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_op
from opscope.engine.ops.core.values import convert_float
from opscope.engine.precision.conversion import Conversion
from opscope.engine.precision.layers import Layer, bias_name
from opscope.engine.precision.ranges import STEPS, Range
from opscope.engine.precision.replaying import Replay, operand_values
from opscope.engine.precision.types import FLOAT32, FLOATS, with_small_masks
from opscope.engine.runtime.machine import Machine, RunOptions
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.store import Store

Rounding = Callable[[Context, Array], Array]


@dataclass(frozen=True, eq=False)
class _Rounded(Op):
    """An operation with some of its operands and results rounded, by position."""

    inner: Op
    operands: Mapping[int, Rounding]
    results: Mapping[int, Rounding]

    takes_stored: ClassVar[bool] = True
    widens: ClassVar[bool] = False

    def replays(self, ctx: Context, *values: Any) -> bool:
        roundings = (*self.operands.values(), *self.results.values())
        if not all(isinstance(rounding, _ToSteps) for rounding in roundings):
            return False
        is_fed = not any(ctx.is_constant(values[slot]) for slot in self.operands)
        return is_fed and self.inner.replays(ctx, *values)

    def run(self, ctx: Context, *values: Any) -> Any:
        outputs = run_op(self.inner, ctx, _rounded(ctx, values, self.operands))
        return tuple(_rounded(ctx, outputs, self.results))


def _rounded(ctx: Context, values: Sequence[Any], roundings: Mapping[int, Rounding]) -> list[Any]:
    found = list(values)
    for slot, rounding in roundings.items():
        if isinstance(value := values[slot], Stored):
            found[slot] = Stored(rounding(ctx, value.buffer), value.layout)
        elif value is not None:
            found[slot] = rounding(ctx, value)
    return found


def _to_float(dtype: np.dtype[Any], _: Context, x: Array) -> Array:
    fresh = Context()  # the run's own would keep a rounded copy of every weight
    narrow = convert_float(fresh, with_small_masks(x, dtype), dtype)
    return np.asarray(convert_float(fresh, narrow, FLOAT32))


@dataclass(frozen=True)
class _ToSteps:
    steps: Range

    def __call__(self, ctx: Context, x: Array) -> Array:
        (step, zero), y = self.steps, ctx.empty(x.shape)
        ctx.launch(
            partial(round_to_steps, readable(x), step, -1.0 * zero, 1.0 * STEPS - zero, y.ravel())
        )
        return y


class _Rebinder(Binder):
    def __init__(self, binder: Binder, changed: Mapping[int, Binding]) -> None:
        self._binder, self._changed = binder, changed

    def bind(self, node: Node) -> Binding:
        if binding := self._changed.get(node.id):
            return binding
        binding = self._binder.bind(node)
        # What the store has for a node with subgraphs may be from before a change inside them.
        return (
            Binding(binding.op, binding.operands, binding.fallback) if node.subgraphs else binding
        )


class Prober:
    """`start` begins a float run, and each `outputs_with` repeats what some nodes affect of it."""

    def __init__(self, conversion: Conversion) -> None:
        self._conversion, self._prepared = conversion, conversion.prepared
        self._binder, self._store = self._prepared.analysis.binder, Store()
        self._bindings: dict[str, Binding] = {}
        self._replay: Replay | None = None
        self._may_replay = True

    def machine(self, feeds: Mapping[str, Any]) -> Machine:
        """A float run that computes everything, paused at its start."""
        self._replay = None
        self._store.forget_runs()
        return machine_for(self._prepared.model, self._binder, self._store, feeds)

    def float_run(self, feeds: Mapping[str, Any]) -> Machine:
        """It is finished, and holds until the next call of any method."""
        self.start(feeds)
        if self._replay:
            self._replayed(self._replay.restore)
        return self._float

    def start(self, feeds: Mapping[str, Any]) -> None:
        self._feeds = feeds
        if self._replay and self._replay.suits(feeds):
            self._replay.feed(feeds)
        else:
            self._float = self.machine(feeds)
            self._float.finish()
            self._replay = Replay.of(self._float) if self._may_replay else None

    def outputs_with(self, labels: Iterable[str]) -> dict[str, Any] | None:
        """None if the run then fails, as when a rounded value is used as a size."""
        nodes = self._conversion.candidates
        changed = {nodes[label].id: self._binding(label) for label in labels}
        if self._replay and self._replay.can_change(changed):
            self._replayed(partial(self._replay.run, changed))
            if self._replay:
                return self._float.outputs()
        elif self._replay:
            self._replayed(self._replay.restore)
        outputs = self._outputs_by_machine(changed)
        if self._replay and not self._replay.is_intact:
            self._replay = None
        return outputs

    def _replayed(self, action: Callable[[], None]) -> None:
        """A replay fails where sizes follow values. It then gives way to a new float run."""
        try:
            with np.errstate(all="ignore"):
                action()
        except Exception:  # the machine meets it again, and says whose fault it is
            self._may_replay, self._replay = False, None
            self.start(self._feeds)

    def _outputs_by_machine(self, changed: Mapping[int, Binding]) -> dict[str, Any] | None:
        machine, store = self._float, self._store
        since, graph = new_token(), machine.model.graph
        probe = machine_for(machine.model, _Rebinder(self._binder, changed), store, {})
        # Up to the first change, it is the float run.
        first = min(graph.topology.rank.get(node_id, 0) for node_id in changed)
        probe.root.slots, probe.root.position = dict(machine.root.slots), first
        try:
            probe.finish()
            return probe.outputs()
        except InternalError:
            raise
        except RunError:
            return None
        finally:
            for result in [each for each in store.results.values() if each.token > since]:
                store.forget(result)

    def parts(self, layer: Layer) -> dict[str, float]:
        """The squared error at a layer's result from rounding each tensor; "" is its weights."""
        ctx, values = self._store.context, partial(operand_values, self._float)
        if self._replay:
            self._replayed(partial(self._replay.restore, layer.node.id))
        binding = self._binding(layer.node.label)
        op = binding.op
        assert isinstance(op, _Rounded)

        def distance(a: Any, b: Any) -> float:
            x, y = (each.buffer if isinstance(each, Stored) else each for each in (a, b))
            if layer.output and layer.output != layer.node.outputs[0]:
                steps = self._conversion.calibration.ranges[layer.output]
                x, y = (np.clip(each, steps.low, steps.high) for each in (x, y))
            difference = (x - y).reshape(-1)
            return float(difference @ difference)

        exact, wide = values(layer.node.outputs)[0], values(layer.node.inputs)
        found = {"": distance(run_op(layer.op, ctx, values(binding.operands))[0], exact)}
        for slot, name in enumerate(layer.inputs):
            rounded = _rounded(ctx, wide, {slot: op.operands[slot]})
            found[name] = distance(run_op(layer.op, ctx, rounded)[0], exact)
        if layer.output:
            found[layer.output] = distance(_rounded(ctx, [exact], op.results)[0], exact)
        return found

    def _binding(self, label: str) -> Binding:
        if label not in self._bindings:
            conversion = self._conversion
            if conversion.sides:
                node = conversion.candidates[label]
                taken, given = conversion.sides.ports[node.id]
                binding = self._binder.bind(node)
                names = {node.inputs[slot] for slot in taken}
                slots = [slot for slot, name in enumerate(binding.operands) if name in names]
                rounding = partial(_to_float, FLOATS[conversion.to])
                op = _Rounded(binding.op, *(dict.fromkeys(x, rounding) for x in (slots, given)))
                self._bindings[label] = Binding(op, binding.operands)
            else:
                self._bindings[label] = self._integer(conversion.layers[label])
        return self._bindings[label]

    def _integer(self, layer: Layer) -> Binding:
        calibration, op = self._conversion.calibration, layer.op
        operands: list[Operand] = list(layer.node.inputs)
        taken = {i: _ToSteps(calibration.ranges[x]) for i, x in enumerate(layer.inputs)}
        given: dict[int, Rounding] = {}
        if layer.output:
            given[0] = _ToSteps(calibration.ranges[layer.output])
        if layer.weights is not None:
            coded, bias = calibration.parameters(self._prepared, layer)
            operands[1] = Tensor.of(coded.real)
            if bias is not None and layer.bias and layer.bias[0] is layer.node:
                operands[2:] = [Tensor.of(bias)]
            elif bias is not None:
                change = bias - self._prepared.model.graph.constants[bias_name(layer)].array
                given[0] = lambda _, x: x + change
        return Binding(_Rounded(op, taken, given), operands)


def machine_for(model: Model, binder: Binder, store: Store, feeds: Mapping[str, Any]) -> Machine:
    return Machine(model, binder, store, MutableBuffers(), feeds, RunOptions())
