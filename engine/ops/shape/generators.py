"""Operations that make a tensor from a few numbers, or mask one by position or by chance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, Expr, Unknown, format_shape, maximum
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.ops.core import size_arithmetic
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import (
    axis_index,
    common_type,
    expect_rank,
    expect_shape,
    integers,
    not_negative,
    same_size,
    single,
)
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.core.values import plain
from opscope.engine.ops.shape.shaping import Moving


@dataclass(frozen=True)
class Range(Op):
    """Operands: start, limit and step."""

    family: ClassVar[Family] = "shape"

    def _count(self, *operands: Any) -> Dim:
        start, limit, step = (
            single(values, "a bound or step", slot) for slot, values in enumerate(operands)
        )
        if step == 0:
            raise GraphError("the step must not be 0", [(2, None)])
        if any(isinstance(x, Expr | Unknown) for x in (start, limit, step)):
            binary = size_arithmetic.BINARY
            backwards = binary["div"](binary["sub"](start, limit), step)
            return maximum(-size_arithmetic.floor(backwards), 0)
        if isinstance(step, int):
            return max(-((start - limit) // step), 0)
        if not math.isfinite(count := (limit - start) / step):
            raise GraphError(f"the range from {start} to {limit} by {step} has no end")
        return max(math.ceil(count), 0)

    def infer(self, start: Fact, limit: Fact, step: Fact) -> Fact:
        facts = start, limit, step
        values = [f.sizes() if f.content is None else f.content.ravel().tolist() for f in facts]
        return Fact.of(common_type(*facts), [self._count(*values)])

    def run(self, ctx: Context, start: Array, limit: Array, step: Array) -> Array:
        count: Any = self._count(*(x.ravel().tolist() for x in (start, limit, step)))
        out = ctx.empty([count], start.dtype)
        out[...] = start.item() + np.arange(count) * step.item()
        return out


@dataclass(frozen=True)
class ConstantOfShape(Moving):
    """Operands: the shape, and the one value that fills it."""

    roles: ClassVar[tuple[Role, ...]] = ("setting", "data")

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[1].dtype,)

    def infer(self, shape: Fact, value: Fact) -> Fact:
        not_negative(sizes := shape.sizes(), "sizes", 0)
        return Fact.of(value.dtype, sizes)

    def run(self, ctx: Context, shape: Array, value: Array) -> Array:
        not_negative(sizes := integers(shape), "sizes", 0)
        out = ctx.empty(sizes, value.dtype)
        out[...] = single(value.ravel(), "the filling", 1)
        return out


@dataclass(frozen=True)
class EyeLike(Op):
    """A matrix of the operand's size with ones on the diagonal `k` above the main one."""

    k: int = 0
    dtype: np.dtype[Any] | None = None

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[0].dtype if self.dtype is None else self.dtype,)

    def infer(self, x: Fact) -> Fact:
        expect_rank(x, 0, "an input", 2)
        return same_size(x, self.dtype)

    def run(self, ctx: Context, x: Array) -> Array:
        rows, columns = x.shape
        return np.eye(rows, columns, self.k, *self.result_types(x))


@dataclass(frozen=True)
class OneHot(Op):
    """Operands: indices, depth, and the pair (off, on).

    With `wraps`, a negative index counts from the end; otherwise it selects nothing.
    """

    axis: int = -1
    wraps: bool = True

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[2].dtype,)

    def _shape(self, indices: Any, depths: Any, values: Any) -> Any:
        not_negative(depths, "a depth", 1)
        expect_shape(values, 2, "the off and on values", [2])
        axis = axis_index(self.axis, indices.ndim + 1)
        return *indices.shape[:axis], single(depths, "the depth", 1), *indices.shape[axis:]

    def infer(self, indices: Fact, depth: Fact, values: Fact) -> Fact:
        return Fact.of(values.dtype, self._shape(indices, depth.sizes(), values))

    def run(self, ctx: Context, indices: Array, depth: Array, values: Array) -> Array:
        out = ctx.empty(self._shape(indices, integers(depth), values), values.dtype)
        out[...] = values[0]
        rows, count = np.moveaxis(out, self.axis, -1), out.shape[self.axis]
        hot = indices.astype(np.int64)
        valid = (hot < count) & (hot >= (-count if self.wraps else 0))
        rows[valid, hot[valid]] = values[1]
        return out


@dataclass(frozen=True)
class Trilu(Op):
    """Operands: matrices, and optionally the last diagonal to keep, counted above the main one."""

    upper: bool = True

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False

    def infer(self, x: Fact, k: Fact | None = None) -> Fact:
        if x.ndim < 2:
            found = format_shape(x.shape)
            raise GraphError(f"expected a tensor of rank 2 or more, found {found}", [(0, None)])
        return same_size(x)

    def run(self, ctx: Context, x: Array, k: Array | None = None) -> Array:
        rows, columns = x.shape[-2:]
        diagonal = 0 if k is None else single(integers(k), "the diagonal", 1)
        above = np.arange(columns) - np.arange(rows)[:, None]
        out = ctx.empty(x.shape, x.dtype)
        out[...] = "" if x.dtype == object else 0
        np.copyto(out, x, where=above >= diagonal if self.upper else above <= diagonal)
        return out


@dataclass(frozen=True)
class Dropout(Op):
    """Operands: x and optionally the ratio and whether to train. Gives the result and the mask.

    Outside training it drops nothing. Without `bool_mask`, the mask has the type of x.
    """

    seed: int | None = None
    bool_mask: bool = True

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False
    takes_stored: ClassVar[bool] = True
    pure: ClassVar[bool] = False

    def is_repeatable(self, operands: Sequence[Fact | None]) -> bool:
        training = operands[2] if len(operands) > 2 else None
        return training is None or (training.is_numeric and not any(training.numbers()))

    def _mask_type(self, x: Any) -> Any:
        return np.dtype(bool) if self.bool_mask else x.dtype

    def infer(self, x: Fact, ratio: Any = None, training: Any = None) -> tuple[Fact, ...]:
        return same_size(x), same_size(x, self._mask_type(x))

    def run(self, ctx: Context, x: Array | Stored, ratio: Any = None, training: Any = None) -> Any:
        if training is None or not training.item():
            return x, np.ones(x.shape, self._mask_type(x))
        share = 0.5 if ratio is None else float(ratio.item())
        if not 0 <= share < 1:
            raise GraphError(f"expected a ratio from 0 to below 1, found {share}", [(1, None)])
        # A seed means the Mersenne Twister, whose draws the standard's own examples hold.
        source = ctx.random() if self.seed is None else np.random.RandomState(self.seed % 2**32)
        kept = source.random(x.shape) >= share
        return (plain(ctx, x) * (kept / (1 - share))).astype(x.dtype), kept
