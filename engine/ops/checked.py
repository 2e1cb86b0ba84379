"""Applies an operation's shape rule to real operands, so that a run repeats none of its checks."""

from __future__ import annotations

import math
from typing import Any

from opscope.engine import limits
from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.ops.base import Op


def checked_shape(op: Op, *values: Any) -> tuple[Any, ...]:
    """The first output's shape, which is within the limits."""
    try:
        found = op.infer(*(None if value is None else Fact.of_value(value) for value in values))
        fact = found[0] if isinstance(found, tuple) else found
        shape = fact.shape
    except Undecidable as error:
        raise GraphError(f"an input is not of the kind that it takes: {error}") from error
    sizes = [size for size in shape if isinstance(size, int)]
    if min(sizes, default=0) < 0:
        raise GraphError(f"its output would be {format_shape(shape)}")
    limits.TENSOR_BYTES.check(math.prod(sizes) * fact.dtype.itemsize, "its output")
    return shape
