"""The micro-kernel of depthwise convolution: one line of one block of channels.

A tile of neighbouring pixels is summed in registers. For the usual widths and strides, each input
is loaded once for all the pixels that it reaches.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from opscope.engine.kernels.simd import FLOATS, W, first_lanes, fmuladd, vec, vector_pointer

# (kernel width, stride) without dilation. Variant 0 is any window, taken a tap at a time.
UNROLLED = ((3, 1), (3, 2), (5, 1), (5, 2))
_TILES = (8, 4, 1)


class _Emitter:
    def __init__(self, ctx: Any, b: ir.IRBuilder, sig: Any, values: Any) -> None:
        self.b = b
        arrays = zip(sig.args[0], cgutils.unpack_tuple(b, values[0]), strict=True)
        x, w, out, taps = (ctx.make_array(ty)(ctx, b, value) for ty, value in arrays)
        where, line, finish = (cgutils.unpack_tuple(b, value) for value in values[1:])
        self.x, self.w, self.out = (
            b.gep(array.data, [at]) for array, at in zip((x, w, out), where, strict=False)
        )
        self.taps, self.tap_count, self.mask = taps.data, taps.nitems, first_lanes(b, where[3])
        self.count, self.x_step, self.out_step, self.variant = line
        self.scale, self.bias, self.low, self.high = finish
        self.index = self.count.type

    def emit(self) -> None:
        """The widest tile that fits. The last one moves back to end with the line."""
        b, index = self.b, self.index
        for size, limit in zip(_TILES, (2**62, *_TILES), strict=False):
            fits = b.icmp_unsigned("<", b.sub(self.count, index(size)), index(limit - size))
            with b.if_then(fits):
                if size == 1:
                    self._line(size, 1, 0)
                    continue
                for variant, (width, stride) in enumerate(((1, 0), *UNROLLED)):
                    with b.if_then(b.icmp_signed("==", self.variant, index(variant))):
                        self._line(size, width, stride)

    def _line(self, size: int, width: int, stride: int) -> None:
        b, index = self.b, self.index
        last = b.sub(self.count, index(size))
        with cgutils.for_range_slice(b, index(0), self.count, index(size)) as (wanted, _):
            first = b.select(b.icmp_signed("<", wanted, last), wanted, last)
            sums = [cgutils.alloca_once_value(b, FLOATS(None)) for _ in range(size)]
            corner = b.gep(self.x, [b.mul(first, self.x_step)])
            with cgutils.for_range_slice(b, index(0), self.tap_count, index(width)) as (tap, _):
                row = b.gep(corner, [b.load(b.gep(self.taps, [tap]))])
                self._weigh(row, b.gep(self.w, [b.mul(tap, index(W))]), sums, width, stride)
            for pixel, total in enumerate(sums):
                value = fmuladd(b, b.load(total), self.scale, self.bias)
                value = b.select(b.fcmp_ordered("<", value, self.low), self.low, value)
                value = b.select(b.fcmp_ordered("<", self.high, value), self.high, value)
                target = b.gep(self.out, [b.mul(b.add(first, index(pixel)), self.out_step)])
                b.store(
                    b.select(self.mask, value, FLOATS(None)), vector_pointer(b, target), align=4
                )

    def _weigh(self, row: Any, weights: Any, sums: list[Any], width: int, stride: int) -> None:
        """Adds one row of the window. A stride of 0 stands for one known only at run time."""
        b = self.b
        factors = [b.load(vector_pointer(b, weights, tap * W), align=4) for tap in range(width)]
        loaded: dict[int, ir.Value] = {}
        for pixel, total in enumerate(sums):
            for tap, factor in enumerate(factors):
                if not stride:
                    at = b.gep(row, [b.mul(self.x_step, self.index(pixel))])
                    value = b.load(vector_pointer(b, at), align=4)
                elif (value := loaded.get(place := pixel * stride + tap)) is None:
                    value = loaded[place] = b.load(vector_pointer(b, row, place * W), align=4)
                b.store(fmuladd(b, value, factor, b.load(total)), total)


@intrinsic
def weigh_line(_: Any, arrays: Any, where: Any, line: Any, finish: Any) -> Any:
    """`arrays` is (x, w, out, taps), and `where` the offsets in the first three and the real lanes.

    `line` is (pixels, step in x, step in out, variant), and `finish` (scale, bias, low, high).
    """

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, values: Any) -> None:
        _Emitter(ctx, b, sig, values).emit()

    numbers = types.UniTuple(types.intp, 4)
    return types.void(arrays, numbers, numbers, types.UniTuple(vec, 4)), codegen
