"""Reductions over axes, and running totals along one."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Shape, Unknown
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels import normalize
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.elementwise import DIV
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.core import size_arithmetic
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.channel_blocks import from_blocks, lanes_of
from opscope.engine.ops.core.checks import axis_index, integers, one_of, same_size, single
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.core.values import plain
from opscope.engine.ops.core.vectorised import map_binary, suits_kernel

_NO_CENTRES = readable(np.empty(0, np.float32))


def _sums_in_kernel(x: Array, axes: Sequence[int]) -> bool:
    return bool(axes) and axes[-1] - axes[0] < len(axes) and suits_kernel(x)


def sum_over(ctx: Context, x: Array, axes: Sequence[int], centres: Array | None = None) -> Array:
    """The sums, with the sorted axes kept; with `centres`, of the squared distances from them."""
    if not _sums_in_kernel(x, axes):
        terms = x if centres is None else np.square(x - centres)
        return np.asarray(np.add.reduce(terms, tuple(axes), x.dtype, keepdims=True), x.dtype)
    first, last = axes[0], axes[-1] + 1
    out = ctx.empty((*x.shape[:first], *[1] * len(axes), *x.shape[last:]))
    around = _NO_CENTRES if centres is None else readable(np.broadcast_to(centres, out.shape))
    sizes = math.prod(x.shape[first:last]), math.prod(x.shape[last:])
    arguments = readable(x), around, out.reshape(-1), *sizes
    ctx.launch(Launch(normalize.sums, 2 * x.size, arguments))
    ctx.kernel = "simd sum"
    return out


def mean_over(ctx: Context, x: Array, axes: Sequence[int], centres: Array | None = None) -> Array:
    """As `sum_over`; with the means as `centres`, the variances."""
    sums = sum_over(ctx, x, axes, centres)
    count = x.size // max(sums.size, 1)
    if _sums_in_kernel(x, axes):
        return map_binary(ctx, DIV, sums, np.array(count, np.float32), sums)
    sums /= count
    return sums


def _sum_of_squares(ctx: Context, x: Array, axes: tuple[int, ...]) -> Array:
    return sum_over(ctx, x, axes, np.zeros((), x.dtype))


def _extreme(x: Array, axes: tuple[int, ...], largest: bool) -> Array:
    """Over nothing, it is the value that any other would beat."""
    if x.dtype.kind in "iu":
        start: Any = np.iinfo(x.dtype).min if largest else np.iinfo(x.dtype).max
    else:
        start = not largest if x.dtype == bool else -math.inf if largest else math.inf
    return (np.max if largest else np.min)(x, axes, keepdims=True, initial=start)


def _log_sum_exp(ctx: Context, x: Array, axes: tuple[int, ...]) -> Array:
    peak = _extreme(x, axes, largest=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.log(sum_over(ctx, np.exp(x - peak), axes)) + peak


_REDUCTIONS: dict[str, Callable[[Context, Array, tuple[int, ...]], Any]] = {
    "sum": sum_over,
    "mean": mean_over,
    "max": lambda ctx, x, axes: _extreme(x, axes, largest=True),
    "min": lambda ctx, x, axes: _extreme(x, axes, largest=False),
    "prod": lambda ctx, x, axes: np.prod(x, axes, x.dtype, keepdims=True),
    "l1": lambda ctx, x, axes: sum_over(ctx, np.abs(x), axes),
    "l2": lambda ctx, x, axes: np.sqrt(_sum_of_squares(ctx, x, axes)),
    "sum_square": _sum_of_squares,
    "log_sum": lambda ctx, x, axes: np.log(sum_over(ctx, x, axes)),
    "log_sum_exp": _log_sum_exp,
}
_ON_SIZES = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}
_THROUGH_FLOATS = frozenset(["mean", "l2", "log_sum", "log_sum_exp"])


@functools.lru_cache(maxsize=1024)
def _reduced(shape: Shape, axes: tuple[int, ...], keep: bool) -> Any:
    return tuple(1 if at in axes else n for at, n in enumerate(shape) if keep or at not in axes)


@dataclass(frozen=True)
class Reduce(Op):
    """Operands: x and the axes. No axes means all of them, or with `noop_if_empty` none."""

    function: str
    keep_dims: bool = True
    noop_if_empty: bool = False

    family: ClassVar[Family] = "reduction"
    takes_stored: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def __post_init__(self) -> None:
        one_of(self.function, _REDUCTIONS, "a reduction")

    def _axes(self, rank: int, given: Sequence[int]) -> tuple[int, ...]:
        if not given and not self.noop_if_empty:
            return tuple(range(rank))
        return tuple(sorted({axis_index(axis, rank) for axis in given}))

    def infer(self, x: Fact, axes: Fact | None = None) -> Fact:
        given = axes.sizes() if axes else []
        if axes and given and not axes.is_numeric:
            rank = x.ndim if self.keep_dims else x.ndim - len(given)
            return Fact.of(x.dtype, [Unknown("the axes are known only in a run")] * rank)
        chosen = self._axes(x.ndim, axes.numbers() if axes and given else ())
        result = Fact.of(x.dtype, _reduced(x.shape, chosen, self.keep_dims))
        if (
            x.content is None
            or x.is_numeric
            or self.function not in _ON_SIZES
            or len(chosen) < x.ndim
        ):
            return result
        total = np.empty([1] * result.ndim, object)
        total[...] = functools.reduce(
            size_arithmetic.BINARY[_ON_SIZES[self.function]], x.content.flat
        )
        return Fact.holding(x.dtype, total)

    def replays(self, ctx: Context, x: Any, axes: Any = None) -> bool:
        if self.function not in ("sum", "mean") or axes is None or not ctx.is_constant(axes):
            return False
        return _sums_in_kernel(x, self._axes(x.ndim, integers(plain(ctx, axes))))

    @property
    def kind(self) -> str:
        return f"reduce{super().kind}"

    def run(self, ctx: Context, x: Array | Stored, axes: Any = None) -> Array | Stored:
        chosen = self._axes(x.ndim, () if axes is None else integers(plain(ctx, axes)))
        shape, reduce = _reduced(x.shape, chosen, self.keep_dims), _REDUCTIONS[self.function]
        if isinstance(x, Stored) and lanes_of(x) and x.dtype.kind == "f" and chosen[:1] > (1,):
            kept = from_blocks(ctx, reduce(ctx, x.buffer, chosen), _reduced(x.shape, chosen, True))
            return kept if self.keep_dims else plain(ctx, kept).reshape(shape)
        values = plain(ctx, x)
        if x.dtype.kind in "iu" and self.function in _THROUGH_FLOATS:
            values = values.astype(np.float64)
        return np.asarray(reduce(ctx, values, chosen), x.dtype).reshape(shape)


@dataclass(frozen=True)
class ArgExtreme(Op):
    """The index of the largest or smallest value: among equals the first, or with `last` that."""

    largest: bool = True
    axis: int = 0
    keep_dims: bool = True
    last: bool = False

    family: ClassVar[Family] = "reduction"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (np.int64,)

    def infer(self, x: Fact) -> Fact:
        axis = axis_index(self.axis, x.ndim)
        if x.shape[axis] == 0:
            raise GraphError(f"expected at least one value on axis {axis}, found 0", [(0, axis)])
        return Fact.of(np.int64, _reduced(x.shape, (axis,), self.keep_dims))

    def run(self, ctx: Context, x: Array) -> Array:
        find = np.argmax if self.largest else np.argmin
        found = find(np.flip(x, self.axis) if self.last else x, self.axis, keepdims=self.keep_dims)
        return np.asarray(x.shape[self.axis] - 1 - found if self.last else found, np.int64)


_RUNNING = {"sum": np.add, "prod": np.multiply, "log_sum_exp": np.logaddexp}
_WIDE = 128  # numpy accumulates one line at a time; slices this long go faster side by side


@dataclass(frozen=True)
class Cumulative(Op):
    """Operands: x and the axis. With `exclusive`, an element is not part of its own total."""

    function: str = "sum"
    exclusive: bool = False
    reverse: bool = False

    family: ClassVar[Family] = "reduction"

    def infer(self, x: Fact, axis: Fact) -> Fact:
        if axis.is_numeric:
            axis_index(single(axis.numbers(), "the axis", 1), x.ndim)
        return same_size(x)

    def run(self, ctx: Context, x: Array, axis: Array) -> Array:
        along = axis_index(single(integers(axis), "the axis", 1), x.ndim)
        out, function = ctx.empty(x.shape, x.dtype), _RUNNING[self.function]
        terms, totals = (np.moveaxis(a, along, 0)[:: -1 if self.reverse else 1] for a in (x, out))
        if self.exclusive:
            totals[:1] = function.identity
            terms, totals = terms[:-1], totals[1:]
        if not len(terms) or math.prod(x.shape[along + 1 :]) < _WIDE:
            function.accumulate(terms, 0, x.dtype, totals)
            return out
        totals[0] = terms[0]
        for step in range(1, len(terms)):
            function(totals[step - 1], terms[step], out=totals[step])
        return out
