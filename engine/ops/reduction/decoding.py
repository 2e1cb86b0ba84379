"""Layers that pick the best classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.checks import expect_rank, expect_shape
from opscope.engine.ops.core.formula import (
    INT64,
    Derived,
    Formula,
    ints,
)
from opscope.engine.ops.reduction.reduce import ArgExtreme, Cumulative
from opscope.engine.ops.reduction.selection import TopK
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.scatter import ScatterElements
from opscope.engine.ops.shape.slicing import Expand


@dataclass(frozen=True)
class GreedyDecode(Derived):
    """Operands: scores (batch, steps, classes), lengths, and the blank class, by default the last.

    It gives the best class of each step, without blanks and filled up with -1, and their number.
    """

    merge_repeated: bool

    family: ClassVar[Family] = "reduction"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return INT64, INT64

    def formula(self, f: Formula, scores: Any, lengths: Any, blank: Any = None) -> Any:
        expect_rank(scores, 0, "scores", 3)
        expect_shape(lengths, 1, "the lengths", scores.shape[:1], {0: (0, 0)})
        best, steps = f(ArgExtreme(axis=2, keep_dims=False), scores), f.size(scores, 1)
        blank = f.sub(f.size(scores, 2), 1) if blank is None else f.cast(blank)
        within = f.binary("less", f.positions(steps), f.unsqueeze(f.cast(lengths), 1))
        kept = f.binary("and", within, f.binary("not_equal", best, blank))
        if self.merge_repeated:
            previous = f.cut(f(Pad(), best, ints([0, 1, 0, 0]), ints(-1)), 1, 0, -1)
            kept = f.binary("and", kept, f.binary("not_equal", best, previous))
        # What is not kept goes to a spare first column.
        places = f.where(kept, f(Cumulative(), f.cast(kept), ints(1)), 0)
        rows = f(Expand(), ints(-1), f.listed(f.size(scores, 0), f.add(steps, 1)))
        rows = f(ScatterElements(axis=1), rows, places, best)
        return f.cut(rows, 1, 1), f.reduce("sum", f.cast(kept), [1], keep=False)


@dataclass(frozen=True)
class MaskedGreedyDecode(Derived):
    """Operands: scores (steps, batch, classes), and a mask whose first 0 ends each item.

    The first `unmasked` steps always count. It gives (batch, steps, 1, 1) in the scores' type.
    """

    merge_repeated: bool
    unmasked: int = 0

    family: ClassVar[Family] = "reduction"

    def formula(self, f: Formula, scores: Any, mask: Any) -> Any:
        expect_shape(mask, 1, "the mask", scores.shape[:2], {0: (0, 0), 1: (0, 1)})
        lengths = f.reduce(
            "sum", before_first(f, f.cut(mask, 0, self.unmasked), 0), [0], keep=False
        )
        operands = f.transpose(scores, 1, 0, 2), f.add(lengths, self.unmasked)
        rows, _ = f(GreedyDecode(self.merge_repeated), *operands, outputs=2)
        return f.unsqueeze(f.cast(rows, scores.dtype), 2, 3)


def before_first(f: Formula, x: Any, marker: int) -> Any:
    """1 along the first axis until the marker is met, then 0."""
    met = f(Cumulative(), f.cast(f.binary("equal", x, marker)), ints(0))
    return f.cast(f.binary("equal", met, 0))


@dataclass(frozen=True)
class BestClasses(Derived):
    """The indices of the `count` largest elements along `axis`, as floats, or else their `values`.

    With no axis it ranks each whole item, and the values come after the indices.
    """

    count: int
    axis: int | None
    values: bool

    family: ClassVar[Family] = "reduction"

    def formula(self, f: Formula, x: Any) -> Any:
        ranked, axis = (f.reshape(x, 0, 1, -1), 2) if self.axis is None else (x, self.axis)
        if self.count == 1 and not self.values:
            values, indices = None, f(ArgExtreme(axis=axis), ranked)
        else:
            values, indices = f(TopK(axis), ranked, ints([self.count]), outputs=2)
        indices = f.cast(indices, x.dtype)
        if self.axis is not None:
            return values if self.values else indices
        both = f.concat(1, indices, values) if self.values else indices
        return f.unsqueeze(both, *range(3, x.ndim))


@dataclass(frozen=True)
class Bucketize(Derived):
    """Operands: x and rising bounds. An element on a bound counts below it if `closed_above`."""

    closed_above: bool
    dtype: Any

    family: ClassVar[Family] = "reduction"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (self.dtype,)

    def formula(self, f: Formula, x: Any, bounds: Any) -> Any:
        test = "greater" if self.closed_above else "greater_equal"
        passed = f.binary(test, f.unsqueeze(x, -1), f.cast(bounds, x.dtype))
        return f.reduce("sum", f.cast(passed, self.dtype), [-1], keep=False)
