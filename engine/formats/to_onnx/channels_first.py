"""Keeps images with their channels first from layer to layer, where a file has them last.

Each layer's result is still transposed back, but what reads it takes the image from before that
Transpose if it can. A Transpose that nothing reads is left out, and hands its name to that image.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.formats.to_onnx.builder import Body, Traced, Wire
from opscope.engine.formats.to_onnx.codes import CodesBuilder, order_of
from opscope.engine.graph.model import Model
from opscope.engine.ops.convolution.channels_last import TO_FIRST, TO_LAST
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.evaluate import infer_op
from opscope.engine.ops.core.formula import ints, known
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.elementwise.binary import Binary, Where
from opscope.engine.ops.elementwise.cast import Cast
from opscope.engine.ops.elementwise.unary import Unary
from opscope.engine.ops.norm.softmax import Softmax
from opscope.engine.ops.quantised.quantize import Dequantize, Quantize
from opscope.engine.ops.reduction.reduce import Reduce
from opscope.engine.ops.shape.gather import Gather
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.rearranging import SqueezeOnes
from opscope.engine.ops.shape.shaping import Reshape, ShapeOf, Squeeze, Transpose, Unsqueeze
from opscope.engine.ops.shape.slicing import Concat, Slice, Split


class ChannelsFirstBuilder(CodesBuilder):
    def __init__(self, target: Model, reserved: set[str]) -> None:
        super().__init__(target, reserved)
        self._made_from: dict[Wire, Traced] = {}  # for an image that was transposed back
        self._orders: dict[Wire, tuple[Traced, tuple[int, ...]]] = {}  # for any transposed tensor
        self._turned: dict[Wire, Traced] = {}  # for one that had to be transposed for a layer

    @contextmanager
    def body(self) -> Iterator[Body]:
        outer = dict(self._turned)
        try:
            with super().body() as body:
                yield body
        finally:
            self._turned = outer

    def _apply_op(self, op: Op, *operands: Any, outputs: int = 1) -> Any:
        given = self._traced(operands)
        order = order_of(op, given)
        if order and not self._is_fixed(given[0]) and given[0].wire not in self._decoded:
            if order in (TO_FIRST, TO_LAST):
                return self._first(given[0]) if order == TO_FIRST else self._last(given[0])
            return self._transposed(given[0], order)
        found = None
        if given and given[0] and given[0].wire in self._orders:
            found = self._before_transpose(op, *given)
        if found is None and any(x and x.wire in self._made_from for x in given):
            found = self._on_first(op, given, outputs)
        return super()._apply_op(op, *given, outputs=outputs) if found is None else found

    def _is_fixed(self, x: Any) -> bool:
        return x.wire.tensor is not None or x.wire in self._weights

    def _first(self, x: Any) -> Any:
        if self._is_fixed(x):
            return self._aligned(x, TO_FIRST)
        if x.wire in self._decoded and x.wire not in self._made_from:
            return self.transpose(x, *TO_FIRST)
        if x.wire not in self._made_from and x.wire not in self._turned:
            self._turned[x.wire] = self._transposed(x, TO_FIRST)
        return self._made_from.get(x.wire) or self._turned[x.wire]

    def _last(self, x: Any) -> Any:
        y = self._transposed(x, TO_LAST)
        if self._orders.get(y.wire, (None,))[0] is x:
            self._note_transposed(y, x, TO_LAST, True)
        return y

    def _note_transposed(self, y: Any, x: Any, order: tuple[int, ...], is_image: bool) -> None:
        self._orders[y.wire] = x, order
        if is_image:
            self._made_from[y.wire] = x
            self.heirs.append((y.wire, x.wire))

    def _before_transpose(self, op: Op, x: Any, *rest: Any) -> Any:
        """Works on what x was transposed from, at any rank. None if the operation cannot."""
        source, order = self._orders[x.wire]
        if isinstance(op, Reshape | Squeeze | SqueezeOnes | Unsqueeze):
            return None if x.wire in self._decoded else self._with_other_ones(op, x, *rest)
        if isinstance(op, Binary) and self._is_fixed(rest[0]) and rest[0].ndim <= len(order):
            rest = (self._aligned(rest[0], tuple(np.argsort(order).tolist())),)
        elif isinstance(op, Quantize | Dequantize):
            if rest[0].ndim:
                return None
        elif not isinstance(op, Activation | Unary | Cast) or any(rest):
            return None
        early = self(op, source, *rest)
        if not isinstance(op, Dequantize):
            return self._last(early) if order == TO_LAST else self._transposed(early, order)
        y = super()._apply_op(op, x, *rest)  # if the Transpose is needed after all, it moves codes
        self._note_transposed(y, early, order, order == TO_LAST)
        return y

    def _with_other_ones(self, op: Op, x: Any, *rest: Any) -> Any:
        """A layer in one dimension is written as one in two, between changes of rank."""
        (source, order), (result,) = self._orders[x.wire], infer_op(op, [x, *rest], 1)
        if x.layout.shape is None or result.layout.shape is None:
            return None
        old, new = ([a for a, size in enumerate(y.shape) if size != 1] for y in (x, result))
        if [x.shape[a] for a in old] != [result.shape[a] for a in new]:
            return None
        places = sorted(order[axis] for axis in old)
        if places == [order[axis] for axis in old]:
            return None  # nothing has moved, so there is no Transpose to put off
        core = self.squeeze(source, *(a for a in range(len(order)) if a not in places))
        ones = [axis for axis in range(result.ndim) if axis not in new]
        turned = list(range(result.ndim))
        for axis, earlier in zip(new, old, strict=True):
            turned[axis] = new[places.index(order[earlier])]
        return self._transposed(self.unsqueeze(core, *ones), tuple(turned))

    def _aligned(self, constant: Any, order: tuple[int, ...]) -> Any:
        if constant.layout.element_count == 1:
            return constant
        return self.transpose(self.unsqueeze(constant, *range(len(order) - constant.ndim)), *order)

    def _transposed(self, x: Any, order: tuple[int, ...]) -> Any:
        """Two in a row make one, and that is a Reshape if only axes of size 1 move."""
        if x.wire in self._orders:
            x, earlier = self._orders[x.wire]
            order = tuple(earlier[axis] for axis in order)
        if order == tuple(range(len(order))):
            return x
        sizes = [x.shape[axis] for axis in order] if x.layout.shape else [None] * len(order)
        fixed = [size if isinstance(size, int) and size else -1 for size in sizes]
        moved = [axis for axis, size in zip(order, fixed, strict=True) if size != 1]
        if moved == sorted(moved) and fixed.count(-1) < 2:
            y = self.node("Reshape", x, ints(fixed))
        else:
            y = self.node("Transpose", x, perm=order)
        y = Traced(infer_op(Transpose(order), [x], 1)[0], y.wire)
        self._note_transposed(y, x, order, False)
        return y

    def _on_first(self, op: Op, given: list[Any], outputs: int) -> Any:
        """The results, computed with the channels first. None if the operation cannot be."""
        x, *rest = given
        if isinstance(op, Binary | Where | Concat):
            if not all(y.layout.shape is not None and self._can_turn(y) for y in given):
                return None
            op = replace(op, axis=TO_LAST[op.axis]) if isinstance(op, Concat) else op
            return self._last(self(op, *(self._first(y) if y.ndim else y for y in given)))
        if x.wire not in self._made_from or not all(y is None or y.is_numeric for y in rest):
            return None
        source, rest = self._made_from[x.wire], [*rest, None, None, None, None]
        match op:
            case Softmax():
                return self._last(self(replace(op, axis=TO_LAST[op.axis]), source))
            case Gather() if rest[0].ndim == 1 and not op.batch_dims:
                return self._last(self(replace(op, axis=TO_LAST[op.axis]), source, rest[0]))
            case Split() if outputs > 1:
                op = replace(op, axis=TO_LAST[op.axis])
                return tuple(map(self._last, self(op, source, rest[0], outputs=outputs)))
            case Slice():
                axes = rest[2].numbers() if rest[2] else range(known(rest[0].shape[0]))
                moved = ints([TO_LAST[axis] for axis in axes])
                return self._last(self(op, source, *rest[:2], moved, rest[3]))
            case Pad() if rest[2] is None and any(amounts := rest[0].numbers()):
                pads = ints([amounts[side + axis] for side in (0, 4) for axis in TO_FIRST])
                return self._last(self(op, source, pads, rest[1]))
            case Reduce() if rest[0] and (reduced := {a % 4 for a in rest[0].numbers()}):
                if op.keep_dims or 3 in reduced or reduced >= {1, 2}:
                    y = self(op, source, ints(sorted(TO_LAST[axis] for axis in reduced)))
                    return self._last(y) if op.keep_dims else y
            case ShapeOf():
                sizes = self.take(self.sizes(source), list(TO_LAST[op.start : op.end]))
                return self.cast(sizes, op.dtype)
        return None

    def _can_turn(self, x: Any) -> bool:
        return x.ndim in (0, 4) or (x.ndim < 4 and self._is_fixed(x))
