"""What every operation on codes shares: its real-valued meaning, which is also its shape rule."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from opscope.engine import limits
from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.dims import Dim
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.scaling import Scaling
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core import cost
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import infer_op, run_op
from opscope.engine.ops.core.formula import FLOAT32, Formula
from opscope.engine.ops.core.traits import OUTPUT, Coding
from opscope.engine.ops.core.values import plain
from opscope.engine.ops.elementwise.activated import Activated
from opscope.engine.ops.quantised.quantize import Dequantize, Quantize

BYTES = (np.dtype(np.int8), np.dtype(np.uint8))


@dataclass(frozen=True, eq=False)
class Coded(Op):
    """It approximates `real` of the real values of its operands, coded as `output` says.

    `inputs` has the scaling of each operand that is codes. Without an `output`, results are those
    of `real`. This class computes just that, in float32; a subclass has the arithmetic of a device
    as its `compute`.
    """

    real: Op
    inputs: tuple[Scaling | None, ...]
    output: Scaling | None

    widens: ClassVar[bool] = False
    # Its arithmetic needs all of its first operands to be codes, and with one scale each.
    uniform_operands: ClassVar[int] = 0

    def __post_init__(self) -> None:
        for slot, scaling in enumerate(self.inputs[: self.uniform_operands]):
            if scaling is None:
                raise GraphError(
                    f"expected codes, but its input {slot} has no scale", [(slot, None)]
                )
        ends = (*self.inputs[: self.uniform_operands], self.output)
        if self.uniform_operands and not all(end is None or end.is_per_tensor for end in ends):
            raise UnsupportedError("a scale for each channel is not implemented for this operator")

    @property
    def wrapped(self) -> Op:
        return self.real

    @property
    def family(self) -> Family:  # type: ignore[override]
        return self.real.family

    @property
    def codings(self) -> tuple[Coding, ...]:
        ends = [*enumerate(self.inputs), (OUTPUT, self.output)]
        return tuple(Coding(at, None, None, s.axis, s.block_size) for at, s in ends if s)

    @property
    def core(self) -> Any:
        """`real` without its fused activation."""
        return self.real.op if isinstance(self.real, Activated) else self.real

    @property
    def given(self) -> Any:
        """`inputs`, where the scalings that are used are known to be there."""
        return self.inputs

    @property
    def wanted(self) -> Scaling:
        assert self.output is not None
        return self.output

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The codes that the fused activation leaves."""
        if not isinstance(self.real, Activated):
            return self.wanted.limits
        activation = self.real.activation
        if activation.function not in ("relu", "clamp"):
            raise UnsupportedError(f"a fused {activation.function} on codes is not implemented")
        high = math.inf if activation.function == "relu" else activation.beta
        lowest, highest = self.wanted.codes(np.array([activation.alpha, high])).tolist()
        return lowest, highest

    def finished(self, steps: Array) -> Array:
        """The output's codes for these numbers of steps from its zero point."""
        low, high = self.bounds
        codes = np.minimum(np.maximum(steps + self.wanted.zero_point, low), high)
        return np.asarray(codes).astype(self.wanted.dtype)

    def in_real_terms(self, f: Formula, *operands: Any, outputs: int = 1) -> Any:
        """Its meaning as dequantise, `real` and quantise, which can differ from it by a code."""
        reals = [
            f(Dequantize(s.axis, s.block_size), x, *_literals(s, x)) if s and x is not None else x
            for x, s in zip(operands, self.inputs, strict=False)
        ]
        y = f(self.real, *reals, outputs=outputs)
        if (s := self.output) is None:
            return y
        return f(Quantize(s.axis, s.block_size), y, *_literals(s, y))

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        if self.output is not None:
            return (self.output.dtype,)
        return self.real.result_types(*self._real_facts(facts))

    def infer(self, *facts: Fact | None) -> tuple[Fact, ...]:
        count = len(self.result_types(*facts))
        found = infer_op(self.real, self._real_facts(facts), count)
        if self.output is None:
            return tuple(Fact(fact.layout, reason=fact.reason) for fact in found)
        if (shape := found[0].layout.shape) is not None:
            self.output.shape_for(shape)
        return (Fact(found[0].layout._replace(dtype=self.output.dtype), reason=found[0].reason),)

    def multiply_adds(self, *facts: Fact | None) -> Dim:
        return cost.multiply_adds(self.real, self._real_facts(facts))

    def run(self, ctx: Context, *values: Any) -> Any:
        return self.compute(ctx, self._checked_shape(values), *values)

    def compute(self, ctx: Context, shape: tuple[int, ...], *values: Any) -> Any:
        """`shape` is that of the first output, and the operands have passed the shape rule."""
        reals = [
            ctx.derived(x, scaling, lambda x=x, s=scaling: s.real_values(x))  # type: ignore[misc]
            if scaling and x is not None
            else x
            for x, scaling in zip(values, self.inputs, strict=False)
        ]
        results = tuple(plain(ctx, y) for y in run_op(self.real, ctx, reals))
        return results if self.output is None else self.output.codes(results[0])

    @cached_property
    def _shapes(self) -> dict[Any, tuple[int, ...]]:
        return {}

    def _checked_shape(self, values: Sequence[Any]) -> tuple[int, ...]:
        """The rule takes longer than many a kernel, so its last answer is kept."""
        key = tuple(
            x if x is None else (x.shape, x.dtype, self.role(slot) == "setting" and x.tobytes())
            for slot, x in enumerate(values)
        )
        if (shape := self._shapes.get(key)) is None:
            found: Any = self.infer(*(x if x is None else Fact.of_value(x) for x in values))[
                0
            ].shape
            limits.MEMORY_BYTES.check(8 * math.prod(found), "its output")
            self._shapes.clear()
            shape = self._shapes[key] = found
        return shape

    def _real_facts(self, facts: Sequence[Fact | None]) -> list[Fact | None]:
        reals = list(facts)
        for slot, (fact, scaling) in enumerate(zip(facts, self.inputs, strict=False)):
            if fact is None or scaling is None:
                continue
            if fact.dtype is not None and fact.dtype != scaling.dtype:
                expected, found = type_name(scaling.dtype), fact.layout.type_name
                raise GraphError(f"expected {expected} codes, found {found}", [(slot, None)])
            if fact.layout.shape is not None:
                scaling.shape_for(fact.shape, slot)
            reals[slot] = Fact(fact.layout._replace(dtype=FLOAT32), reason=fact.reason)
        return reals


def _literals(scaling: Scaling, x: Any) -> tuple[Tensor, Tensor]:
    shape = scaling.shape_for(x.shape) if scaling.block_size else (-1,)
    shape = () if scaling.is_per_tensor else shape
    zero_points = scaling.zero_points.astype(scaling.dtype)
    return Tensor.of(scaling.scales.reshape(shape)), Tensor.of(zero_points.reshape(shape))


def centred(codes: Array, scaling: Scaling) -> Array:
    """Steps from the zero point, wide enough for any product."""
    return codes.astype(np.int64) - scaling.zero_point
