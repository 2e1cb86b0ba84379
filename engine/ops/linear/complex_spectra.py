"""Fourier transforms whose results have a complex type."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import (
    checked_shape,
    expect_fractions,
    expect_shape,
    integers,
    one_of,
    same_size,
)
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.traits import Role

_COMPLEX64 = np.dtype(np.complex64)


@dataclass(frozen=True)
class RealSpectrum2D(Op):
    """Operands: x, and the lengths that its last two axes are cut or padded to."""

    family: ClassVar[Family] = "arithmetic"
    kind: ClassVar[str] = "dft"
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (_COMPLEX64,)

    def infer(self, x: Fact, lengths: Fact) -> Fact:
        expect_fractions(x, 0)
        expect_shape(lengths, 1, "the lengths", (2,))
        rows, columns = sizes = lengths.sizes()
        if x.ndim < 2 or any(isinstance(size, int) and size < 1 for size in sizes):
            message = f"cannot transform {format_shape(x.shape)} over {format_shape(sizes)}"
            raise GraphError(message, [(0, None), (1, None)])
        return Fact.of(_COMPLEX64, (*x.shape[:-2], rows, columns // 2 + 1))

    def run(self, ctx: Context, x: Array, lengths: Array) -> Array:
        checked_shape(self, x, lengths)
        return np.fft.rfft2(x.astype(np.float64), integers(lengths), (-2, -1)).astype(_COMPLEX64)


@dataclass(frozen=True)
class ComplexPart(Op):
    """`function` is abs, real or imag."""

    function: str

    family: ClassVar[Family] = "arithmetic"

    def __post_init__(self) -> None:
        one_of(self.function, ("abs", "real", "imag"), "a part")

    def infer(self, x: Fact) -> Fact:
        if x.dtype is not None and x.dtype.kind != "c":
            raise GraphError(f"expected complex numbers, found {x.layout.type_name}", [(0, None)])
        return same_size(x, None if x.dtype is None else np.finfo(x.dtype).dtype)

    def run(self, ctx: Context, x: Array) -> Array:
        return np.array(getattr(np, self.function)(x))
