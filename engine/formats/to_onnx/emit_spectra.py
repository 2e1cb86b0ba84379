"""Standard forms of spectra in complex numbers, which ONNX keeps as pairs of real ones."""

from __future__ import annotations

from typing import Any

from opscope.engine.formats.to_onnx.builder import Builder, Traced, emit, emit_complex, numbers
from opscope.engine.graph.fact import Fact
from opscope.engine.ops.core.formula import FLOAT32, ints
from opscope.engine.ops.linear.complex_spectra import ComplexPart, RealSpectrum2D
from opscope.engine.ops.shape.shaping import Reshape


def _pairs(x: Any) -> Traced:
    return Traced(Fact.of(FLOAT32, (*x.shape, 2)), x.wire)


@emit.register
def _spectrum(op: RealSpectrum2D, f: Builder, x: Any, lengths: Any) -> Any:
    rows, columns = numbers(lengths, "its lengths")
    y = f.node("DFT", f.unsqueeze(x, -1), ints(columns), ints(x.ndim - 1), onesided=True)
    return y if rows == x.shape[-2] == 1 else f.node("DFT", y, ints(rows), ints(x.ndim - 2))


@emit_complex.register
def _reshape(op: Reshape, f: Builder, x: Any, target: Any) -> Any:
    return f(op, _pairs(x), f.listed(f.index_list(target), 2))


@emit_complex.register
def _part(op: ComplexPart, f: Builder, x: Any) -> Any:
    if op.function == "abs":
        return f.reduce("l2", _pairs(x), [-1], keep=False)
    return f.take(_pairs(x), ints(int(op.function == "imag")), -1)
