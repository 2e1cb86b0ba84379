"""Elementwise layers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import differ, product
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import axis_index
from opscope.engine.ops.core.formula import (
    FLOAT32,
    INT64,
    Derived,
    Formula,
)


@dataclass(frozen=True)
class Eltwise(Derived):
    """A binary function folded over the operands, each first scaled by its coefficient.

    The result has the first operand's type, even that of a comparison.
    """

    function: str
    coefficients: tuple[float, ...] = ()

    family: ClassVar[Family] = "arithmetic"

    def formula(self, f: Formula, *operands: Any) -> Any:
        factors = self.coefficients or (1,) * len(operands)
        if len(factors) != len(operands):
            raise GraphError(f"expected {len(operands)} coefficients, found {len(factors)}")
        dtype = operands[0].dtype
        working = bool if self.function in ("and", "or", "xor") else dtype
        total, *rest = (
            f.cast(x if factor == 1 else f.mul(x, factor), working)
            for x, factor in zip(operands, factors, strict=True)
        )
        for x in rest:
            if self.function == "squared_diff":
                total = f(SquaredDifference(), total, x)
            else:
                total = f.cast(f.binary(self.function, total, x), working)
        return f.cast(total, dtype)


@dataclass(frozen=True)
class SquaredDifference(Derived):
    family: ClassVar[Family] = "arithmetic"

    def formula(self, f: Formula, a: Any, b: Any) -> Any:
        difference = f.sub(a, b)
        return f.mul(difference, difference)


@dataclass(frozen=True)
class Divide(Derived):
    """Whole numbers are rounded down."""

    family: ClassVar[Family] = "arithmetic"
    kind: ClassVar[str] = "div"

    def formula(self, f: Formula, a: Any, b: Any) -> Any:
        return f.binary("floor_div" if a.dtype is not None and a.dtype.kind == "i" else "div", a, b)


@dataclass(frozen=True)
class ScaleShift(Derived):
    """x * scale + shift, each with a value for every channel or one for all."""

    family: ClassVar[Family] = "arithmetic"

    def formula(self, f: Formula, x: Any, scale: Any = None, shift: Any = None) -> Any:
        for slot, (function, values) in enumerate((("mul", scale), ("add", shift)), 1):
            if values is not None:
                expect_per_channel(values, slot, x)
                x = f.binary(function, x, f.per_channel(values, x))
        return x


def expect_per_channel(values: Any, slot: int, x: Any) -> None:
    count, channels = product(values.shape), x.shape[axis_index(1, x.ndim)]
    if count != 1 and differ(count, channels):
        message = f"expected a value for each of {channels} channels, found {count}"
        raise GraphError(message, [(0, 1), (slot, 0)])


@dataclass(frozen=True)
class SubtractMean(Derived):
    """(x - mean) / scale for each channel. Further operands are mean images, one to a channel."""

    mean: tuple[float, ...]
    scale: tuple[float, ...]

    family: ClassVar[Family] = "arithmetic"

    def formula(self, f: Formula, x: Any, *images: Any) -> Any:
        if images:
            x = f.sub(x, f.concat(0, *(f.unsqueeze(image, 0) for image in images)))
        scale = 1 / np.array(self.scale or 1, FLOAT32)
        shift = -np.array(self.mean or 0, FLOAT32) * scale
        return f(ScaleShift(), x, Tensor.of(scale), Tensor.of(shift))


@dataclass(frozen=True)
class Casting(Derived):
    """`op`, with the operands in `slots` converted first, and its results converted afterwards."""

    op: Op
    slots: tuple[int, ...] = ()
    operand_type: Any = INT64
    results: tuple[Any, ...] = (None,)

    family: ClassVar[Family] = "arithmetic"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        own = (*self.op.result_types(*facts), *[None] * len(self.results))
        return tuple(own[i] if given is None else given for i, given in enumerate(self.results))

    @property
    def wrapped(self) -> Op:
        return self.op

    def formula(self, f: Formula, *operands: Any) -> Any:
        converted = [
            f.cast(x, self.operand_type) if slot in self.slots and x is not None else x
            for slot, x in enumerate(operands)
        ]
        found = f(self.op, *converted, outputs=len(self.results))
        if len(self.results) == 1:
            return f.cast(found, self.results[0])
        return tuple(map(f.cast, found, self.results))


@dataclass(frozen=True)
class Aligned(Derived):
    """Broadcasts by matching the second operand's axes with the first's from `axis` on."""

    op: Op
    axis: int

    family: ClassVar[Family] = "arithmetic"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return self.op.result_types(*facts)

    @property
    def wrapped(self) -> Op:
        return self.op

    def formula(self, f: Formula, a: Any, b: Any) -> Any:
        missing = a.ndim - axis_index(self.axis, a.ndim) - b.ndim
        if missing > 0:
            b = f.unsqueeze(b, *range(b.ndim, b.ndim + missing))
        return f(self.op, a, b)
