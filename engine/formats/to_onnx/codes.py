"""Exports operations on codes as QDQ: DequantizeLinear, the float operator, QuantizeLinear."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.errors import UnsupportedError
from opscope.engine.formats.to_onnx.builder import Body, Builder, Traced, Wire, emit, needed
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.ops.convolution.channels_last import ImageConv
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.evaluate import infer_op
from opscope.engine.ops.core.formula import FLOAT32, INT32
from opscope.engine.ops.elementwise.binary import Binary, Where
from opscope.engine.ops.integer.coded import BYTES, Coded
from opscope.engine.ops.integer.layers import BlockLayer, DynamicLayer, DynamicMatMul
from opscope.engine.ops.linear.dense import Dense
from opscope.engine.ops.linear.matmul import MatMul
from opscope.engine.ops.quantised.quantize import Dequantize, Quantize
from opscope.engine.ops.shape.shaping import Reshape, Transpose
from opscope.engine.ops.vision.resize import Resize

_TINY = 1e-30  # the step of a row of zeros
# From opset 21, ONNX Runtime fails to load many int8 models once it has moved their quantisers.
BYTES_OPSET = 20


def has_only_bytes(model: Model) -> bool:
    """Whether it has codes, and none of 16 or 4 bits or in blocks, which came with opset 21."""
    graphs = {graph for graph, _ in model.walk()}
    scalings = [scaling for graph in graphs for scaling in graph.quantisation.values()]
    return bool(scalings) and all(s.dtype in (*BYTES, INT32) and not s.block_size for s in scalings)


@emit.register
def _linear(op: Quantize | Dequantize, f: Builder, x: Any, scale: Any, zero_point: Any) -> Any:
    return f.node(
        f"{type(op).__name__}Linear",
        *(x, scale, zero_point),
        axis=op.axis if scale.ndim else None,
        block_size=op.block_size or None,
    )


def order_of(op: Op, operands: list[Any]) -> tuple[int, ...]:
    """Empty unless it is a Transpose whose order is known."""
    if not isinstance(op, Transpose):
        return ()
    given = operands[1].numbers() if operands[1:] and operands[1] and operands[1].is_numeric else ()
    return tuple(axis % len(op.perm or given) for axis in op.perm or given)


def _rounded(op: Coded, f: Builder, x: Any, *others: Any) -> Any:
    """A dynamic-range layer first rounds each image or row to 8 bits of its own range."""
    if not isinstance(op, DynamicLayer | DynamicMatMul | BlockLayer):
        return x
    layer, asymmetric = op.core, isinstance(op, BlockLayer) or op.asymmetric
    axes = [-2 if isinstance(layer, MatMul) and layer.transpose_a else -1]
    if isinstance(layer, Dense):
        inputs = others[0].shape[1]
        x = x if x.shape[-1] == inputs else f.reshape(x, -1, inputs)
    elif not isinstance(layer, MatMul):
        axes = [1, 2, 3]
        asymmetric |= isinstance(layer, ImageConv) and layer.groups(x, others[0]) > 1
    if not asymmetric:
        step = f.binary("max", f.div(f.reduce("max", f.unary("abs", x), axes), 127), _TINY)
        return f.mul(f.unary("round", f.div(x, step)), step)
    low, high = (f.binary(end, f.reduce(end, x, axes), 0) for end in ("min", "max"))
    step = f.binary("max", f.div(f.sub(high, low), 255), _TINY)
    lowest = f.unary("round", f.div(low, step))
    steps = f.binary("max", f.unary("round", f.div(x, step)), lowest)
    return f.mul(f.binary("min", steps, f.add(lowest, 255)), step)


def _is_short(x: Traced | None) -> bool:
    return x is not None and x.dtype == np.int16


class CodesBuilder(Builder):
    """Codes are moved as codes, since runtimes look for a DequantizeLinear right before a layer."""

    def __init__(self, target: Model, reserved: set[str]) -> None:
        super().__init__(target, reserved)
        self._weights: dict[Wire, tuple[Dequantize, list[Any]]] = {}
        self._decoded: dict[Wire, tuple[Dequantize, list[Any]]] = {}  # computed, with one scale
        # The second of each pair takes the name of the first, if that is left out.
        self.heirs: list[tuple[Wire, Wire]] = []

    def finish(self, body: Body, name: str) -> Graph:
        wanted: set[Wire | None] = set()
        needed(body, wanted)
        for wire, heir in self.heirs:
            if wire.named and wire not in wanted and not heir.named:
                heir.name, heir.named = wire.name, True
                wanted.add(wire)
        return super().finish(body, name)

    def _apply_op(self, op: Op, *operands: Any, outputs: int = 1) -> Any:
        given = self._traced(operands)
        if isinstance(op, Coded):
            return op.in_real_terms(self, _rounded(op, self, *given), *given[1:], outputs=outputs)
        if isinstance(op, Binary | Where | Resize) and any(map(_is_short, given)):
            # Few runtimes have these for int16.
            wide = FLOAT32 if isinstance(op, Resize) else INT32
            y = self(op, *(self.cast(x, wide) if _is_short(x) else x for x in given))
            return self.cast(y, np.int16) if y.dtype == wide else y
        if isinstance(op, Dequantize) and given[0].wire.tensor is not None:
            return self._dequantised(op, given)
        if (order := order_of(op, given)) and given[0].wire in self._weights:
            op, (codes, *scales) = self._weights[given[0].wire]
            if op.block_size:
                scales = [self.transpose(x, *order) for x in scales]
            op = replace(op, axis=order.index(op.axis % len(order)))
            return self._dequantised(op, [self.transpose(codes, *order), *scales])
        if (order or isinstance(op, Reshape)) and given[0].wire in self._decoded:
            decoder, (codes, *scales) = self._decoded[given[0].wire]
            return self(decoder, self(op, codes, *given[1:]), *scales)
        y = super()._apply_op(op, *given, outputs=outputs)
        if isinstance(op, Dequantize) and not given[1].ndim:
            self._decoded[y.wire] = op, given
        if order and given[0].wire.tensor is not None:
            self.heirs.append((given[0].wire, y.wire))
        return y

    def _dequantised(self, op: Dequantize, given: list[Any]) -> Traced:
        try:
            (y,) = self._emitted(op, given, infer_op(op, given, 1))
        except UnsupportedError:  # ONNX has no such codes, as for a bias of 64 bits
            return super()._apply_op(op, *given)
        self._weights[y.wire] = op, given
        return y
