"""Convolutions of uint8 pixels with int8 weights, channels last, rescaled as they are stored.

The kernel reads `source` at a pixel's offset plus a tap's, and up to `SLACK` bytes further.
`ending` has a column for each output channel: its bias, then what `Rounding` says. `limits` is the
output's zero point, lowest code and highest code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
import numpy.typing as npt
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from opscope.engine.kernels.arrays import aligned_empty, readable
from opscope.engine.kernels.integer_gemm import QUAD, add_quads
from opscope.engine.kernels.jit import kernel
from opscope.engine.kernels.simd import INT32, NR_MAX, W, broadcast, call_llvm, first_lanes

SLACK = 64
_ROWS, _PIXELS, _BAND = 6, 4, 96  # of a tile; of a depthwise step; of rows that stay in the cache
_INT64, _unpack = ir.IntType(64), cgutils.unpack_tuple
_SUMS, _BYTES = ir.VectorType(INT32, W), ir.VectorType(ir.IntType(8), W)
_PAIRS, _LONGS, _DOUBLES = (
    ir.VectorType(_INT64, W // 2),
    ir.VectorType(_INT64, W),
    ir.VectorType(ir.DoubleType(), W),
)


class Rounding(IntEnum):
    NONE = 0  # int32 sums are stored
    TWICE = 1  # a 31-bit fraction, a left shift and a right shift
    ONCE = 2  # the low and the high half of a float64 factor


def pack_panels(matrix: npt.NDArray[np.int8]) -> npt.NDArray[np.int32]:
    """(outputs, whole quads) as panels of up to NR_MAX vectors of outputs, quad by quad."""
    quads = np.pad(matrix, ((0, -len(matrix) % W), (0, 0))).copy().view(np.int32)
    packed = aligned_empty((quads.size,), np.int32)
    panels = np.split(quads, range(NR_MAX * W, len(quads), NR_MAX * W))
    return readable(np.concatenate([panel.T.ravel() for panel in panels], out=packed))


def _all(kind: Any, value: float) -> ir.Value:
    return kind([value] * kind.count)


def _rounded_twice(b: ir.IRBuilder, x: Any, fraction: Any, left: Any, right: Any) -> ir.Value:
    # Even and odd lanes in turn, which is one 32 x 32 -> 64 bit instruction each.
    up, products = _all(_PAIRS, 32), []
    factors = [b.bitcast(v, _PAIRS) for v in (b.shl(x, left), fraction)]
    for pair in ([b.shl(v, up) for v in factors], factors):
        products.append(b.add(b.mul(*(b.ashr(v, up) for v in pair)), _all(_PAIRS, 1 << 30)))
    even, odd = b.lshr(products[0], _all(_PAIRS, 31)), b.shl(products[1], _all(_PAIRS, 1))
    lanes = _SUMS([i + i % 2 * W for i in range(W)])
    y = b.shuffle_vector(b.bitcast(even, _SUMS), b.bitcast(odd, _SUMS), lanes)
    one = _all(_SUMS, 1)
    half = b.lshr(b.add(b.shl(one, right), b.ashr(y, _all(_SUMS, 31))), one)
    return b.ashr(b.add(y, half), right)


def _rounded_once(b: ir.IRBuilder, x: Any, low: Any, high: Any) -> ir.Value:
    bits = b.or_(b.zext(low, _LONGS), b.shl(b.zext(high, _LONGS), _all(_LONGS, 32)))
    real = b.fmul(b.sitofp(x, _DOUBLES), b.bitcast(bits, _DOUBLES))
    for name, bound in (("minnum", 2.0**30), ("maxnum", -(2.0**30))):
        real = call_llvm(b, f"llvm.{name}.v{W}f64", _DOUBLES, real, _all(_DOUBLES, bound))
    return b.fptosi(call_llvm(b, f"llvm.round.v{W}f64", _DOUBLES, real), _SUMS)


def _vector_at(b: ir.IRBuilder, data: ir.Value, index: ir.Value, kind: Any = _SUMS) -> ir.Value:
    return b.load(b.bitcast(b.gep(data, [index]), kind.as_pointer()), align=1)


class _Writer:
    """Emits a tile's end. `parts` are the kernel's `ending`, `limits`, `rounding` and `out`."""

    def __init__(self, ctx: Any, b: ir.IRBuilder, kinds: Any, parts: Any) -> None:
        ending, limits, self.rounding, out = cgutils.unpack_tuple(b, parts)
        self.b, self.limits = b, [broadcast(b, b.trunc(x, INT32)) for x in _unpack(b, limits)]
        self.ending, self.out = (
            ctx.make_array(kinds[i])(ctx, b, x) for i, x in ((0, ending), (3, out))
        )
        self.stride = _unpack(b, self.ending.shape)[1]
        self.rows, self.row_bytes = _unpack(b, self.out.shape)

    def setting(self, row: int, column: ir.Value) -> ir.Value:
        b = self.b
        return _vector_at(b, self.ending.data, b.add(b.mul(self.stride, _INT64(row)), column))

    def row(self, first: ir.Value, offset: int) -> ir.Value:
        """Rows past the end repeat the last."""
        b = self.b
        row, last = b.add(first, _INT64(offset)), b.sub(self.rows, _INT64(1))
        return b.select(b.icmp_signed("<", row, last), row, last)

    def write(self, first: ir.Value, column: ir.Value, sums: Sequence[ir.Value]) -> None:
        """`sums` point to one vector for each row from `first` on."""
        b = self.b
        for rounding in Rounding:
            with b.if_then(b.icmp_signed("==", self.rounding, _INT64(int(rounding)))):
                settings = [self.setting(row, column) for row in range(1, 4)]
                values = [self._ended(b.load(x), rounding, settings) for x in sums]
                self._store(first, column, values, 4 if rounding is Rounding.NONE else 1)

    def _ended(self, x: ir.Value, rounding: Rounding, settings: list[ir.Value]) -> ir.Value:
        b, (zero_point, low, high) = self.b, self.limits
        if rounding is Rounding.NONE:
            return x
        is_twice = rounding is Rounding.TWICE
        x = _rounded_twice(b, x, *settings) if is_twice else _rounded_once(b, x, *settings[:2])
        x = call_llvm(b, f"llvm.smax.v{W}i32", _SUMS, b.add(x, zero_point), low)
        return b.trunc(call_llvm(b, f"llvm.smin.v{W}i32", _SUMS, x, high), _BYTES)

    def _store(self, first: ir.Value, column: ir.Value, values: list[Any], size: int) -> None:
        b, kind = self.b, values[0].type
        start = b.mul(column, _INT64(size))
        rows = (b.mul(self.row(first, i), self.row_bytes) for i in range(len(values)))
        places = [
            b.bitcast(b.gep(self.out.data, [b.add(r, start)]), kind.as_pointer()) for r in rows
        ]
        left = b.sub(b.sdiv(self.row_bytes, _INT64(size)), column)
        with b.if_else(b.icmp_signed(">=", left, _INT64(W)), likely=True) as (whole, part):
            with whole:
                for value, place in zip(values, places, strict=True):
                    b.store(value, place, align=1)
            with part:
                name, mask = f"llvm.masked.store.v{W}i{8 * size}.p0", first_lanes(b, left)
                for value, place in zip(values, places, strict=True):
                    call_llvm(b, name, ir.VoidType(), value, place, INT32(1), mask)


def _step(emit: Callable[..., None]) -> Any:
    """An intrinsic that gives `emit` the writer, and the addresses of a few rows' pixels."""

    @intrinsic
    def step(_: Any, arrays: Any, first: Any, column: Any, quads: Any, parts: Any) -> Any:
        def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> None:
            source, pixels, taps, weights = (
                ctx.make_array(kind)(ctx, b, x)
                for kind, x in zip(arrays, _unpack(b, v[0]), strict=True)
            )
            writer = _Writer(ctx, b, parts, v[4])

            def start(offset: int) -> ir.Value:
                return b.gep(source.data, [b.load(b.gep(pixels.data, [writer.row(v[1], offset)]))])

            emit(b, writer, start, taps, weights.data, v[1], v[2], v[3])

        return types.void(arrays, types.intp, types.intp, types.intp, parts), codegen

    return step


def _tile(rows: int, vectors: int) -> Any:
    def emit(
        b: Any, writer: _Writer, start: Any, taps: Any, panels: Any, first: Any, column: Any, n: Any
    ) -> None:
        starts = [start(i) for i in range(rows)]
        columns = [b.add(column, _INT64(j * W)) for j in range(vectors)]
        sums = [[cgutils.alloca_once(b, _SUMS) for _ in starts] for _ in columns]
        for at, totals in zip(columns, sums, strict=True):
            for total in totals:
                b.store(writer.setting(0, at), total)
        panel = b.gep(panels, [b.mul(column, b.mul(taps.nitems, n))])
        with cgutils.for_range(b, taps.nitems) as tap, cgutils.for_range(b, n) as quad:
            offset = b.add(b.load(b.gep(taps.data, [tap.index])), b.mul(quad.index, _INT64(QUAD)))
            done = b.mul(b.add(b.mul(tap.index, n), quad.index), _INT64(vectors * W))
            weights = [_vector_at(b, panel, b.add(done, _INT64(j * W))) for j in range(vectors)]
            for i, pixel in enumerate(starts):
                spread = broadcast(b, _vector_at(b, pixel, offset, INT32))
                for totals, weight in zip(sums, weights, strict=True):
                    b.store(add_quads(b, b.load(totals[i]), spread, weight), totals[i])
        for at, totals in zip(columns, sums, strict=True):
            writer.write(first, at, totals)

    return _step(emit)


_NARROW, _DOUBLE, _TRIPLE, _FULL = (_tile(_ROWS, min(n, NR_MAX)) for n in (1, 2, 3, 4))


@_step
def _channels(
    b: Any, writer: _Writer, start: Any, taps: Any, weights: Any, first: Any, column: Any, _: Any
) -> None:
    starts = [b.gep(start(i), [column]) for i in range(_PIXELS)]
    sums = [cgutils.alloca_once(b, _SUMS) for _ in starts]
    for total in sums:
        b.store(writer.setting(0, column), total)
    with cgutils.for_range(b, taps.nitems) as tap:
        offset = b.load(b.gep(taps.data, [tap.index]))
        weight = _vector_at(b, weights, b.add(b.mul(tap.index, writer.stride), column))
        for pixel, total in zip(starts, sums, strict=True):
            codes = b.zext(_vector_at(b, pixel, offset, _BYTES), _SUMS)
            b.store(add_quads(b, b.load(total), codes, weight), total)
    writer.write(first, column, sums)


@kernel(bare=True)
def convolve(
    part: int,
    parts: int,
    source: Any,
    pixels: Any,
    taps: Any,
    weights: Any,
    quads: int,
    ending: Any,
    limits: Any,
    rounding: int,
    out: Any,
) -> None:
    """Each tap is `quads` quads of consecutive bytes, and the weights are `pack_panels`'.

    With 0 quads the convolution is depthwise, and weights are (taps, channels), one to an int32.
    `out` has a row of bytes for each pixel.
    """
    arrays, ends = (source, pixels, taps, weights), (ending, limits, rounding, out)
    count, width = len(pixels), ending.shape[1]
    for band in range(part * _BAND, count, parts * _BAND):
        end = min(band + _BAND, count)
        if not quads:
            for row in range(band, end, _PIXELS):
                for column in range(0, width, W):
                    _channels(arrays, row, column, quads, ends)
            continue
        for column in range(0, width, NR_MAX * W):
            vectors = min(NR_MAX, (width - column) // W)
            for row in range(band, end, _ROWS):
                if vectors == NR_MAX:
                    _FULL(arrays, row, column, quads, ends)
                elif vectors == 1:
                    _NARROW(arrays, row, column, quads, ends)
                elif vectors == 2:
                    _DOUBLE(arrays, row, column, quads, ends)
                else:
                    _TRIPLE(arrays, row, column, quads, ends)


@kernel(bare=True)
def lay_out(part: int, parts: int, x: Any, flip: int, fill: int, where: Any, source: Any) -> None:
    """Copies bytes of (batch, rows, row) to where `convolve` reads them, with `flip` xored in.

    `where` is the first row's offset, the steps between items and between rows, and a pixel's size
    and step. Unless `fill` is negative, it goes everywhere else.
    """
    first, item_step, row_step, size, step = where
    if fill >= 0:
        for i in range(len(source)):
            source[i] = fill
    length = x.shape[2] if size == step else size
    for item in range(x.shape[0]):
        for row in range(x.shape[1]):
            for run in range(x.shape[2] // length):
                given = x[item, row, run * length :]
                target = source[first + item * item_step + row * row_step + run * step :]
                for i in range(length):
                    target[i] = given[i] ^ flip
