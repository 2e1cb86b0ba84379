"""Recurrent layers that keep their state in a mutable buffer, in floats or in codes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.dims import Dim, product
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.scaling import Scaling
from opscope.engine.graph.stored import Array
from opscope.engine.kernels import clipped_lstm
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.simd import W
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import (
    checked_shape,
    expect_rank,
    expect_shape,
    filled,
    split_evenly,
)
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_plain
from opscope.engine.ops.core.traits import OUTPUT, Coding, Role
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.integer.fixed_point import (
    Multiplier,
    divided,
    halved,
    inverse_root,
    logistic16,
    saturated,
    tanh16,
    wrapped,
)
from opscope.engine.ops.integer.layers import quantised_rows
from opscope.engine.ops.linear.matmul import matmul


@dataclass(frozen=True, eq=False)
class _Stateful(Op):
    """The operands in `states` are what a first run starts from. `output` is None for floats.

    Floats meet integer weights by quantising each row, which `asymmetric` gives a zero point.
    """

    buffer: str
    activation: Activation | None
    inputs: tuple[Scaling | None, ...]
    output: Scaling | None
    asymmetric: bool

    family: ClassVar[Family] = "recurrent"
    widens: ClassVar[bool] = False
    pure: ClassVar[bool] = False
    states: ClassVar[tuple[int, ...]]

    @property
    def reads_state(self) -> str:
        return self.buffer

    @property
    def writes_state(self) -> str:
        return self.buffer

    @property
    def codings(self) -> tuple[Coding, ...]:
        ends = [*enumerate(self.inputs), (OUTPUT, self.output)]
        return tuple(Coding(at, None, None, scaling.axis) for at, scaling in ends if scaling)

    def run(self, ctx: Context, *values: Any) -> tuple[Array, Array]:
        """The result, and then the states side by side."""
        if (sizes := [x if x is None else (x.shape, x.dtype) for x in values]) != self._checked:
            checked_shape(self, *values)
            self._checked[:] = sizes
        states = [values[slot].reshape(len(values[slot]), -1) for slot in self.states]
        held, joined = ctx.previous, np.hstack(states)
        if isinstance(held, np.ndarray) and (held.shape, held.dtype) == (
            joined.shape,
            joined.dtype,
        ):
            states = np.split(
                held, np.cumsum([state.shape[1] for state in states[:-1]], dtype=int), 1
            )
        y, *states = self.advance(ctx, values, *states)
        return np.ascontiguousarray(y), np.hstack(states).astype(joined.dtype)

    @cached_property
    def _checked(self) -> list[Any]:
        """The operands' layouts that last passed the shape rule, which is slow beside a step."""
        return []

    def advance(self, *args: Any) -> tuple[Array, ...]:
        raise NotImplementedError

    def check_types(self, facts: Sequence[Fact | None]) -> None:
        for slot, (fact, scaling) in enumerate(zip(facts, self.inputs, strict=False)):
            if fact is None or fact.dtype is None:
                continue
            if scaling and not scaling.is_per_tensor:
                raise UnsupportedError("a scale for each channel is not implemented here")
            if not scaling and self.output and self.role(slot) != "bias":
                raise GraphError(
                    f"expected codes, but its input {slot} has no scale", [(slot, None)]
                )
            expected = scaling.dtype if scaling else np.dtype("i4" if self.output else "f4")
            if fact.dtype != expected:
                raise GraphError(f"expected {expected}, found {fact.dtype}", [(slot, None)])

    def scaling(self, slot: int) -> Any:
        return self.inputs[slot]

    def real(self, values: Sequence[Any], slot: int) -> Array:
        return self.scaling(slot).real_values(values[slot]) if self.inputs[slot] else values[slot]

    def weighed(self, ctx: Context, x: Array, values: Sequence[Any], slot: int) -> Array:
        """Rows of floats times a matrix of (outputs, inputs)."""
        if self.inputs[slot] is None:
            return matmul(ctx, np.ascontiguousarray(x), values[slot], transpose_b=True)
        codes, scales, zeros = quantised_rows(x, self.asymmetric)
        sums = _sums(ctx, codes - zeros, values[slot])
        return sums.astype(np.float32) * (scales * self.scaling(slot).scale)

    def activated(self, ctx: Context, x: Array) -> Array:
        return x if self.activation is None else run_plain(self.activation, ctx, x)


def _ratio(first: Scaling, second: Scaling, result: Scaling) -> float:
    return float(first.scale) * float(second.scale) / float(result.scale)


def _sums(ctx: Context, steps: Array, weights: Array) -> Array:
    """Exact: float64 holds them all."""
    columns = ctx.derived(weights, "float64 columns", lambda: weights.T.astype(np.float64))
    return (steps.astype(np.float64) @ columns).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Svdf(_Stateful):
    """Filters a frame, remembers the last few results, and weighs those over time.

    Operands: x, (filters, inputs) and (filters, memory) weights, a bias, and the state.
    """

    rank: int = 1

    states: ClassVar[tuple[int, ...]] = (4,)
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights", "weights", "bias", "data")

    def infer(self, x: Fact, features: Fact, times: Fact, bias: Fact | None, state: Fact) -> Fact:
        self.check_types((x, features, times, bias, state))
        expect_rank(x, 0, "an input", 2)
        expect_shape(features, 1, "the feature weights", (None, x.shape[1]), {1: (0, 1)})
        expect_shape(times, 2, "the time weights", (features.shape[0], None), {0: (1, 0)})
        units = split_evenly(features.shape[0], self.rank, "ranks", (1, 0))
        expect_shape(bias, 3, "the bias", (units,))
        expect_shape(state, 4, "the state", (x.shape[0], product(times.shape)), {0: (0, 0)})
        return Fact.of(self.output.dtype if self.output else x.dtype, (x.shape[0], units))

    def multiply_adds(self, x: Fact, features: Fact, times: Fact, *others: Any) -> Dim:
        return x.shape[0] * (product(features.shape) + product(times.shape))

    def advance(self, ctx: Context, values: Sequence[Any], state: Array) -> tuple[Array, ...]:
        x, features, times, bias, _ = values
        if self.output:
            own, weights, timing, _, held = map(self.scaling, range(5))
            steps = _sums(ctx, x.astype(np.int64) - own.zero_point, features)
            latest = np.clip(Multiplier.of(_ratio(own, weights, held))(steps), *held.limits)
        else:
            latest, times = self.weighed(ctx, x, values, 1), self.real(values, 2)
        older = state.reshape(len(x), *times.shape)[..., 1:]
        memory = np.concatenate([older, latest[..., None]], 2)
        y = (memory * times).reshape(len(x), len(times) // self.rank, -1).sum(2)
        y = y if bias is None else y + bias
        if self.output:  # which ignores the activation: the scale is meant to clamp
            y = Multiplier.of(_ratio(held, timing, self.output))(y)
            y = np.clip(y + self.output.zero_point, *self.output.limits).astype(self.output.dtype)
        return y if self.output else self.activated(ctx, y), memory.reshape(len(x), -1)


# Where each gate's operands are: the input, forget, cell and output gate, in that order.
_WEIGHTS, _RECURRENT, _BIASES, _NORMS = range(1, 5), range(5, 9), range(12, 16), range(20, 24)
_PEEPHOLES = (9, 10, None, 11)
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL = range(16, 20)
_SIGMOID = Activation("sigmoid")


@cache
def _table(whole: int | None) -> Array:
    """Of tanh for 16-bit numbers with so many integer bits, or of the logistic function."""
    every = np.arange(1 << 16).astype(np.int16).astype(np.int64)
    return logistic16(every) if whole is None else tanh16(every, whole)


@dataclass(frozen=True, eq=False)
class SequenceLstm(_Stateful):
    """Its 24 operands are those of TensorFlow Lite. With no input gate, that is 1 - forget.

    `inner` has the scale and zero point of each gate before its norm, then of the hidden value.
    """

    time_major: bool = False
    cell_clip: float = 0.0
    projection_clip: float = 0.0
    inner: tuple[tuple[float, int], ...] = ()

    kind: ClassVar[str] = "lstm"
    states: ClassVar[tuple[int, ...]] = (_HIDDEN, _CELL)
    roles: ClassVar[tuple[Role, ...]] = (
        "data", *("weights",) * 11, *("bias",) * 4, "weights", "bias", "data", "data", "weights"
    )  # fmt: skip

    def infer(self, *operands: Fact | None) -> Fact:
        facts = filled(operands, 24)
        self.check_types(facts)
        x, forget, recurrent = facts[0], facts[2], facts[6]
        expect_rank(x, 0, "an input", 3)
        expect_rank(forget, 2, "weights", 2)
        expect_rank(recurrent, 6, "recurrent weights", 2)
        cells, batch = forget.shape[0], x.shape[self.time_major]
        size = cells if facts[_PROJECTION] is None else recurrent.shape[1]
        if (facts[1] is None) != (facts[5] is None):
            raise GraphError("its input gate has only one of its two matrices")
        for slots, name, shape in (
            (_WEIGHTS, "the weights", (cells, x.shape[2])),
            (_RECURRENT, "the recurrent weights", (cells, size)),
            ((9, 10, 11, *_BIASES, *_NORMS), "a gate's vector", (cells,)),
            ((_PROJECTION,), "the projection", (size, cells)),
            ((_PROJECTION_BIAS,), "the projection's bias", (size,)),
            ((_HIDDEN,), "the output state", (batch, size)),
            ((_CELL,), "the cell state", (batch, cells)),
        ):
            for slot in slots:
                expect_shape(facts[slot], slot, name, shape, {1: (0, 2)} if slot < 5 else None)
        if self.output and (len(self.inner) != 5 or x.dtype not in (None, np.dtype(np.int8))):
            raise UnsupportedError("in codes, only int8 with five intermediates is implemented")
        return Fact.of(x.dtype, (*x.shape[:2], size))

    def multiply_adds(self, *operands: Fact | None) -> Dim:
        facts = filled(operands, 24)
        matrices = (facts[slot] for slot in (*_WEIGHTS, *_RECURRENT, _PROJECTION))
        return product(facts[0].shape[:2]) * sum(product(x.shape) for x in matrices if x)

    def advance(self, ctx: Context, given: Any, hidden: Array, cell: Array) -> tuple[Array, ...]:
        values = filled(given, 24)
        x = values[0] if self.time_major else values[0].swapaxes(0, 1)
        steps = self._in_codes if self.output else self._in_floats
        extras = (values[slot] for slot in (9, 10, 11, _PROJECTION, *_NORMS))
        is_usual = (
            values[1] is not None and values[12] is not None and all(v is None for v in extras)
        )
        if is_usual and self.activation == Activation("tanh") and not any(self.inputs):
            steps = self._on_kernel
        y = np.empty((*x.shape[:2], hidden.shape[1]), x.dtype)
        if y.size:
            hidden, cell = steps(ctx, values, x.reshape(-1, x.shape[2]), y, hidden, cell)
        return y if self.time_major else y.swapaxes(0, 1), hidden, cell

    def _on_kernel(self, ctx: Context, values: Any, x: Array, y: Array, h: Array, c: Array) -> Any:
        parts = [values[slot] for slot in (*_WEIGHTS, *_RECURRENT, *_BIASES)]

        def pack() -> tuple[Any, ...]:
            packed = _interleaved(parts[:4]), _interleaved(parts[4:8]), _interleaved(parts[8:])
            if is_constant:
                ctx.mark_constant(packed[0])
            return *packed, parts[1:]  # they must outlive the key, which holds their ids

        is_constant = ctx.all_constant(*parts)
        key = ("gates", *map(id, parts))
        weights, recurrent, bias, _ = ctx.derived(parts[0], key, pack) if is_constant else pack()
        given, c = matmul(ctx, np.ascontiguousarray(x), weights, bias[0]), c.copy()
        limit = self.cell_clip if self.cell_clip > 0 else math.inf
        clipped_lstm.advance(readable(given), readable(recurrent), limit, h.copy(), c, y)
        ctx.kernel = "recurrent"
        return y[-1], c

    def _in_floats(self, ctx: Context, values: Any, x: Array, y: Array, h: Array, c: Array) -> Any:
        fed = {
            gate: self.weighed(ctx, x, values, slot).reshape(*y.shape[:2], -1)
            for gate, slot in enumerate(_WEIGHTS)
            if values[slot] is not None
        }

        def opened(gate: int) -> Array:
            total = fed[gate][step] + self.weighed(ctx, h, values, _RECURRENT[gate])
            if (slot := _PEEPHOLES[gate]) and values[slot] is not None:
                total += self.real(values, slot) * c
            if values[_NORMS[gate]] is not None:
                total -= total.mean(1, keepdims=True)
                total *= values[_NORMS[gate]] / np.sqrt((total**2).mean(1, keepdims=True) + 1e-8)
            total += 0 if values[_BIASES[gate]] is None else values[_BIASES[gate]]
            return self.activated(ctx, total) if gate == 2 else run_plain(_SIGMOID, ctx, total)

        for step in range(len(y)):
            forget = opened(1)
            c = _within(
                forget * c + (opened(0) if 0 in fed else 1 - forget) * opened(2), self.cell_clip
            )
            latest = opened(3) * self.activated(ctx, c)
            if values[_PROJECTION] is not None:
                latest = self.weighed(ctx, latest, values, _PROJECTION)
                latest += 0 if values[_PROJECTION_BIAS] is None else values[_PROJECTION_BIAS]
                latest = _within(latest, self.projection_clip)
            y[step] = h = latest
        return h, c

    def _in_codes(self, ctx: Context, values: Any, x: Array, y: Array, h: Array, c: Array) -> Any:
        """Gates are 16-bit numbers with three integer bits. The cell's scale is a power of 2."""
        own, state, held = map(self.scaling, (0, _HIDDEN, _CELL))
        power, is_normed = round(math.log2(held.scale)), values[_NORMS[1]] is not None
        if not -15 <= power <= -9:
            raise GraphError(f"expected a cell scale from 2^-15 to 2^-9, found {held.scale}")
        units = [np.float32(scale if is_normed else 2**-12) for scale, _ in self.inner]
        hidden_scale, hidden_zero = np.float32(self.inner[4][0]), self.inner[4][1]
        h, c = h.astype(np.int64), c.astype(np.int64)

        def rescaling(slot: int | None, source: Any, target: Any) -> Any:
            if slot is None or values[slot] is None:
                return None
            return Multiplier.of(self.scaling(slot).scale * source / target)

        def bias(slot: int) -> Any:
            return 0 if values[slot] is None else values[slot].astype(np.int64)

        fed, back, peeps = {}, {}, {}
        for gate, slot in enumerate(_WEIGHTS):
            if unit := rescaling(slot, own.scale, units[gate]):
                sums = _sums(ctx, x.astype(np.int64) - own.zero_point, values[slot])
                sums += 0 if is_normed else bias(_BIASES[gate])
                fed[gate] = saturated(unit(sums), 16).reshape(*y.shape[:2], -1)
                back[gate] = rescaling(_RECURRENT[gate], state.scale, units[gate])
                peeps[gate] = rescaling(_PEEPHOLES[gate], np.float32(2.0**power), units[gate])

        def opened(gate: int) -> Array:
            sums = _sums(ctx, h - state.zero_point, values[_RECURRENT[gate]])
            total = saturated(fed[gate][step] + back[gate](sums), 16)
            if peeps[gate]:
                total = saturated(total + peeps[gate](values[_PEEPHOLES[gate]] * c), 16)
            if values[slot := _NORMS[gate]] is not None:
                total = _normed(total, values[slot], bias(_BIASES[gate]), self.scaling(slot).scale)
            return _table(3 if gate == 2 else None)[total]

        to_hidden = Multiplier.of(np.float32(2.0**-30 / float(hidden_scale)))
        projected = rescaling(_PROJECTION, hidden_scale, state.scale)
        for step in range(len(y)):
            forget = opened(1)
            added = halved((opened(0) if 0 in fed else 32767 - forget) * opened(2), 30 + power)
            c = saturated(wrapped(halved(forget * c, 15), 16) + wrapped(added, 16), 16)
            c = _within(c, int(min(np.float32(self.cell_clip) / held.scale, 32767)))
            latest = to_hidden(opened(3) * _table(15 + power)[c])
            if projected:
                steps = saturated(latest - hidden_zero, 8) + hidden_zero
                sums = _sums(ctx, steps, values[_PROJECTION]) + bias(_PROJECTION_BIAS)
                clip = int(min(np.float32(self.projection_clip) / state.scale, 127))
                y[step] = h = _within(saturated(projected(sums) + state.zero_point, 8), clip)
            else:
                y[step] = h = saturated(latest + hidden_zero, 8)
        return h, c


def _interleaved(gates: Sequence[Array]) -> Array:
    """Four of (cells, inputs) or (cells), as the kernel's columns."""
    stacked = np.stack([gate.reshape(len(gate), -1) for gate in gates])
    padded = np.pad(stacked, ((0, 0), (0, -stacked.shape[1] % W), (0, 0)))
    blocks = padded.reshape(4, -1, W, stacked.shape[2]).transpose(3, 1, 0, 2)
    return blocks.reshape(len(blocks), -1).copy()


def _within(x: Array, limit: float) -> Array:
    return np.clip(x, -limit, limit) if limit > 0 else x


def _normed(x: Array, weights: Array, bias: Any, scale: np.float32) -> Array:
    """Layer normalisation, with the mean in 1024ths."""
    count = x.shape[1]
    mean = divided(x.sum(1, keepdims=True) << 10, count)
    variance = divided((x * x).sum(1, keepdims=True) * ((1 << 20) // count) - mean * mean, 1 << 20)
    variance = np.where(variance < 1, max(1, int(10000 * scale)), variance)
    y, unit = (
        halved(inverse_root(variance)((x << 10) - mean) * weights + bias, 10),
        Multiplier.of(scale),
    )
    return saturated(Multiplier(unit.fraction, unit.exponent + 12)(y), 16)
