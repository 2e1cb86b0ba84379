"""LSTM, GRU and the plain recurrent layer."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, best_known, product
from opscope.engine.graph.fact import SMALL, Fact
from opscope.engine.graph.stored import Array
from opscope.engine.kernels import recurrent as kernels
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import common_type, expect_rank, expect_shape, filled
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.linear.matmul import matmul
from opscope.engine.ops.shape.shaping import compact

_REVERSED = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class Activation(NamedTuple):
    """`name` is one of `kernels.recurrent.ACTIVATIONS`."""

    name: str
    alpha: float = 0.0
    beta: float = 0.0


_SIGMOID, _TANH = Activation("sigmoid"), Activation("tanh")


@dataclass(frozen=True)
class Recurrent(Op):
    """Operands, of which all but three are optional, with D directions, G gates and H units:

    x (steps, batch, inputs), w (D, G*H, inputs), r (D, G*H, H), bias (D, 2*G*H), lengths (batch),
    h and c (D, batch, H), peepholes (D, 3*H). It gives y (steps, D, batch, H) and the last states.
    `batch_first` moves the batch axis of x, y and the states to the front. `activations` holds
    one direction's or each direction's.
    """

    direction: str = "forward"
    hidden_size: int | None = None
    activations: tuple[Activation, ...] = ()
    clip: float = math.inf
    batch_first: bool = False

    family: ClassVar[Family] = "recurrent"
    replayed_results: ClassVar[int] = 3
    cell: ClassVar[int]
    gates: ClassVar[int]
    usual_activations: ClassVar[tuple[Activation, ...]]
    roles: ClassVar[tuple[Role, ...]] = (
        "data",
        "weights",
        "weights",
        "bias",
        "setting",
        "data",
        "data",
        "weights",
    )

    def __post_init__(self) -> None:
        if self.direction not in _REVERSED:
            raise GraphError(
                f"expected the direction {', '.join(_REVERSED)}, found '{self.direction}'"
            )
        for activation in self.activations:
            if activation.name not in kernels.ACTIVATIONS:
                raise GraphError(f"'{activation.name}' is not an activation of a recurrent layer")
        each = len(self.usual_activations)
        if len(self.activations) not in (0, each, 2 * each):
            raise GraphError(
                f"expected {each} activations for each direction, found {len(self.activations)}"
            )

    @property
    def _variant(self) -> bool:
        return False

    @property
    def _quantises_state(self) -> bool:
        return False

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[0].dtype,) * 3

    def _sizes(
        self,
        x: Any,
        w: Any,
        r: Any,
        bias: Any = None,
        lengths: Any = None,
        h: Any = None,
        c: Any = None,
        peepholes: Any = None,
    ) -> tuple[Dim, Dim, Dim]:
        """The steps, batch and units, after checking every operand against them."""
        common_type(x, w, r, bias, None, h, c, peepholes)
        expect_rank(x, 0, "an input", 3)
        batch_axis, count = (0 if self.batch_first else 1), len(_REVERSED[self.direction])
        steps, batch = x.shape[1 - batch_axis], x.shape[batch_axis]
        size: Dim | None = self.hidden_size
        if size is None:
            expect_rank(r, 2, "recurrence weights", 3)
            size = r.shape[2]
        width = self.gates * size
        expect_shape(w, 1, "the weights", (count, width, x.shape[2]), {2: (0, 2)})
        expect_shape(r, 2, "the recurrence weights", (count, width, size))
        expect_shape(bias, 3, "the bias", (count, 2 * width))
        expect_shape(lengths, 4, "the sequence lengths", (batch,), {0: (0, batch_axis)})
        state = (batch, count, size) if self.batch_first else (count, batch, size)
        expect_shape(h, 5, "the initial state", state, {batch_axis: (0, batch_axis)})
        expect_shape(c, 6, "the initial cell state", state, {batch_axis: (0, batch_axis)})
        expect_shape(peepholes, 7, "the peephole weights", (count, 3 * size))
        if isinstance(h, Fact) and h.layout.shape is not None:
            batch = best_known(batch, h.shape[batch_axis])
        return steps, batch, size

    def infer(self, x: Fact, *others: Fact | None) -> tuple[Fact, ...]:
        steps, batch, size = self._sizes(x, *others)
        count = len(_REVERSED[self.direction])
        y = (batch, steps, count, size) if self.batch_first else (steps, count, batch, size)
        state = Fact.of(x.dtype, (batch, count, size) if self.batch_first else y[1:])
        return Fact.of(x.dtype, y), state, state

    def multiply_adds(self, x: Fact, w: Fact, r: Fact, *others: Any) -> Dim:
        return product(x.shape[:2]) * (product(w.shape) + product(r.shape))

    def replays(self, ctx: Context, x: Any, w: Any, r: Any, *others: Any) -> bool:
        bias, lengths, _, _, peepholes = filled(others, 5)
        return (
            ctx.all_constant(w, r, bias, lengths, peepholes)
            and x.size > 0
            and w.size > SMALL * len(w)
        )

    def run(self, ctx: Context, x: Array, w: Array, r: Array, *others: Any) -> tuple[Array, ...]:
        self._sizes(x, w, r, *others)
        if x.dtype not in (np.float32, np.float64):
            raise GraphError(f"expected a floating-point input, found {x.dtype}", [(0, None)])
        bias, lengths, first_h, first_c, peepholes = filled(others, 5)
        x = compact(ctx, x.swapaxes(0, 1)) if self.batch_first else x
        (steps, batch, _), (count, width, size) = x.shape, r.shape
        lengths = np.full(batch, steps) if lengths is None else lengths.astype(np.int64)
        if ((lengths < 0) | (lengths > steps)).any():
            raise GraphError(f"a sequence length is not between 0 and {steps}", [(4, None)])
        h, c = (
            self._first_state(ctx, s, (count, batch, size), x.dtype) for s in (first_h, first_c)
        )
        bias = np.zeros((count, 2 * width), x.dtype) if bias is None else bias
        peepholes = np.zeros((count, 0), x.dtype) if peepholes is None else peepholes
        y = ctx.empty((count, steps, batch, size), x.dtype)
        if (lengths < steps).any():
            ctx.launch(partial(y.fill, 0))
        for d, reverse in enumerate(_REVERSED[self.direction] if y.size else ()):
            arguments = (
                self.cell,
                matmul(ctx, x, _transposed(ctx, w, d), bias[d, :width]),
                _transposed(ctx, r, d),
                bias[d, width:].copy(),
                peepholes[d].copy(),
                lengths,
                self._functions(d),
                float(self.clip),
                self._variant,
                reverse,
                self._quantises_state,
                h[d],
                c[d],
                y[d],
            )
            ctx.launch(Launch(kernels.run_direction, 0, arguments))
        for item in np.flatnonzero(lengths == 0):
            for state in (h, c):
                ctx.launch(partial(state[:, item].fill, 0))
        ctx.kernel = "recurrent"
        if self.batch_first:
            outputs = y.transpose(2, 1, 0, 3), h.swapaxes(0, 1), c.swapaxes(0, 1)
            return tuple(compact(ctx, output) for output in outputs)
        return compact(ctx, y.swapaxes(0, 1)), h, c

    def _first_state(self, ctx: Context, given: Any, shape: tuple[int, ...], dtype: Any) -> Array:
        state = ctx.empty(shape, dtype)
        if given is None:
            given = np.zeros(shape, dtype)
        elif self.batch_first:
            given = given.swapaxes(0, 1)
        ctx.launch(partial(np.copyto, state, given))
        return state

    def _functions(self, direction: int) -> Array:
        each = len(self.usual_activations)
        both = (self.activations or self.usual_activations) * 2
        return np.array(
            [
                (kernels.ACTIVATIONS.index(name), alpha, beta)
                for name, alpha, beta in both[direction * each : (direction + 1) * each]
            ],
            np.float64,
        )


def _transposed(ctx: Context, weights: Array, direction: int) -> Array:
    return ctx.derived(weights, ("transposed", direction), lambda: weights[direction].T.copy())


@dataclass(frozen=True)
class RNN(Recurrent):
    cell = kernels.RNN_CELL
    gates = 1
    usual_activations = (_TANH,)


@dataclass(frozen=True)
class GRU(Recurrent):
    """The gates are in the order update, reset, candidate."""

    linear_before_reset: bool = False

    cell = kernels.GRU_CELL
    gates = 3
    usual_activations = (_SIGMOID, _TANH)

    @property
    def _variant(self) -> bool:
        return self.linear_before_reset


@dataclass(frozen=True)
class LSTM(Recurrent):
    """The gates are in the order input, output, forget, candidate.

    `byte_state` rounds the state to 256 levels before each product, as a quantised LSTM does.
    """

    input_forget: bool = False
    byte_state: bool = False

    cell = kernels.LSTM_CELL
    gates = 4
    usual_activations = (_SIGMOID, _TANH, _TANH)

    @property
    def _variant(self) -> bool:
        return self.input_forget

    @property
    def _quantises_state(self) -> bool:
        return self.byte_state
