"""Short names for the steps of a composite operation."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opscope.engine.graph.dims import Dim
from opscope.engine.graph.fact import Undecidable
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Apply, Composite, Op
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.elementwise.binary import Binary, Where
from opscope.engine.ops.elementwise.cast import Cast
from opscope.engine.ops.elementwise.unary import Unary
from opscope.engine.ops.reduction.reduce import Reduce
from opscope.engine.ops.shape.gather import Gather
from opscope.engine.ops.shape.generators import Range
from opscope.engine.ops.shape.shaping import Reshape, ShapeOf, Squeeze, Transpose, Unsqueeze
from opscope.engine.ops.shape.slicing import Concat, Slice

END = 2**63 - 1  # as a bound of a slice
FLOAT32, INT32, INT64 = map(np.dtype, ("float32", "int32", "int64"))


def ints(values: Any) -> Tensor:
    return Tensor.of(values, INT64)


def known(size: Dim) -> int:
    if not isinstance(size, int):
        raise Undecidable(f"it needs a size that is known only in a run ({size})")
    return size


def values_of(x: Any) -> list[Any]:
    """The elements of a small operand that decides which steps a formula takes."""
    return x.ravel().tolist() if isinstance(x, np.ndarray) else x.numbers()


def _typed(*operands: Any) -> list[Any]:
    """Python's numbers and lists take the type of the tensor beside them."""
    plain = (int, float, list, tuple)
    dtype = next((x.dtype for x in operands if not isinstance(x, plain)), INT64)
    return [Tensor.of(x, dtype or FLOAT32) if isinstance(x, plain) else x for x in operands]


class Formula:
    """Call it as an `Apply`. Sizes stay tensors, so that a formula holds for any of them."""

    def __init__(self, apply: Apply) -> None:
        self._apply = apply

    def __call__(self, op: Op, *operands: Any, outputs: int = 1) -> Any:
        return self._apply(op, *operands, outputs=outputs)

    def unary(self, function: str, x: Any) -> Any:
        return self(Unary(function), x)

    def binary(self, function: str, a: Any, b: Any) -> Any:
        return self(Binary(function), *_typed(a, b))

    def add(self, a: Any, b: Any) -> Any:
        return self.binary("add", a, b)

    def total(self, first: Any, *others: Any) -> Any:
        """The sum of those that are given."""
        for other in others:
            first = first if other is None else self.add(first, other)
        return first

    def sub(self, a: Any, b: Any) -> Any:
        return self.binary("sub", a, b)

    def mul(self, a: Any, b: Any) -> Any:
        return self.binary("mul", a, b)

    def div(self, a: Any, b: Any) -> Any:
        return self.binary("div", a, b)

    def clamp(self, x: Any, low: float, high: float) -> Any:
        return self(Activation("clamp", low, high), x)

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return self(Where(), condition, *_typed(a, b))

    def cast(self, x: Any, dtype: Any = INT64) -> Any:
        return x if dtype is None or x.dtype == dtype else self(Cast(np.dtype(dtype)), x)

    def reduce(self, function: str, x: Any, axes: Iterable[int], keep: bool = True) -> Any:
        return self(Reduce(function, keep, noop_if_empty=True), x, ints(list(axes)))

    def sizes(self, x: Any, start: int = 0, end: int | None = None) -> Any:
        return self(ShapeOf(start, end), x)

    def size(self, x: Any, axis: int) -> Any:
        """As a list of one."""
        return self.sizes(x, axis, axis + 1 or None)

    def positions(self, count: Any) -> Any:
        return self(Range(), ints(0), self.reshape(count), ints(1))

    def concat(self, axis: int, *parts: Any) -> Any:
        return self(Concat(axis), *_typed(*parts))

    def listed(self, *parts: Any) -> Any:
        """Whole numbers and lists of them, as one list."""
        lists = [[part] if isinstance(part, int) else part for part in parts]
        if all(isinstance(part, list | tuple) for part in lists):
            return ints([size for part in lists for size in part])
        return self.concat(0, *lists)

    def reshape(self, x: Any, *sizes: Any) -> Any:
        """A size of 0 copies the input's, and -1 takes what is left."""
        return self(Reshape(), x, self.listed(*sizes))

    def per_channel(self, values: Any, x: Any) -> Any:
        return self.reshape(values, -1, [1] * (x.ndim - 2))

    def transpose(self, x: Any, *order: int) -> Any:
        return self(Transpose(order), x)

    def squeeze(self, x: Any, *axes: int) -> Any:
        return self(Squeeze(), x, ints(axes)) if axes else x

    def unsqueeze(self, x: Any, *axes: int) -> Any:
        return self(Unsqueeze(), x, ints(axes)) if axes else x

    def cut(self, x: Any, axis: int, start: Any, end: Any = END, step: int = 1) -> Any:
        return self(Slice(), x, self.listed(start), self.listed(end), ints([axis]), ints([step]))

    def take(self, x: Any, indices: Any, axis: int = 0) -> Any:
        return self(Gather(axis), x, *_typed(indices))


@dataclass(frozen=True)
class Derived(Composite):
    """The way to write a composite: as `formula(f, *operands)`, in the steps of a `Formula`."""

    def expand(self, apply: Apply, *operands: Any) -> Any:
        return self.formula(Formula(apply), *operands)

    def formula(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError
