"""The words in which an operation says what its operands are."""

from __future__ import annotations

from typing import Literal, NamedTuple

# A setting says how to treat the data: sizes, axes, bounds.
Role = Literal["data", "weights", "bias", "scale", "zero point", "indices", "setting"]

# The kinds of operation that turn real values into codes, or back, or both at once.
QUANTISERS = frozenset(("quantise", "dequantise", "fakequantise", "dynamicquantise"))

OUTPUT = 1 << 20


class Coding(NamedTuple):
    """Where an operation finds the meaning of one tensor's codes.

    `codes`, `scale` and `zero_point` are positions among its operands followed, from
    `OUTPUT`, by its outputs. An operation lists these as `codings`. One that leaves the
    scaling to later nodes has no `scale`. One whose tensors state their own scales, in
    `Graph.quantisation`, has no `zero_point` either.
    """

    codes: int
    scale: int | None
    zero_point: int | None
    axis: int = 1
    block_size: int = 0
