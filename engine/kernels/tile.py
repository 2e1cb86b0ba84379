"""The micro-kernel of every product and dense convolution, written in LLVM's own terms.

A tile is up to `MR` rows by `NR_MAX` vectors of sums, held in registers. Python loops here unroll
it, once for each shape that a tile can take.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from opscope.engine.kernels.simd import (
    FLOATS,
    INT32,
    NR_MAX,
    W,
    broadcast,
    call_llvm,
    emit_prefetch,
    first_lanes,
    fmuladd,
    vector_pointer,
)

MR = 6
_HEIGHTS = (MR, 4, 2)
_LINE = 16  # floats in a cache line
_ROWS_AHEAD = 2 * MR  # how far ahead the left operand is prefetched
# The stack memory that tells a tile how to finish: vectors of scales, of biases, and the bounds.
SCALES, BIASES, LOW, HIGH = 0, NR_MAX * W, 2 * NR_MAX * W, (2 * NR_MAX + 1) * W
STARTS = HIGH + W  # after them, what the sums start at
FINISH_SIZE = STARTS + NR_MAX * W


class _Emitter:
    """The arguments of `multiply_rows`, as LLVM values, and the code that uses them."""

    def __init__(self, ctx: Any, b: ir.IRBuilder, sig: Any, values: Any) -> None:
        def pointer(ty: Any, value: ir.Value) -> ir.Value:
            return ctx.make_array(ty)(ctx, b, value).data

        self.b = b
        arrays = zip(sig.args[0], cgutils.unpack_tuple(b, values[0]), strict=True)
        self.a, self.w, self.residual, self.out, self.rows, self.runs = (
            pointer(*array) for array in arrays
        )
        self.sums, self.finish = values[1:3]
        where, depth, ending, flags = (cgutils.unpack_tuple(b, v) for v in values[3:])
        self.first, self.last, self.vectors, self.a_at, self.most = where
        self.first_run, self.last_run, self.w_at, self.steps, self.ahead_step = depth
        self.out_at, self.out_step, self.residual_at, self.residual_step, self.lanes = ending
        self.fresh, self.final, self.adds_residual, self.ragged = flags
        self.index = self.first.type

    def emit(self) -> None:
        b, index = self.b, self.index
        tail = b.sub(self.last, b.urem(b.sub(self.last, self.first), index(MR)))
        # What is left over takes the smallest tile that holds it; five rows take a whole one.
        left = b.sub(self.last, tail)
        edges = [
            b.select(b.icmp_signed(">", left, index(h)), self.last, tail) for h in _HEIGHTS[1:]
        ]
        edges = [self.first, *edges, self.last]
        for width in range(1, NR_MAX + 1):
            with b.if_then(b.icmp_signed("==", self.vectors, index(width))):
                # The next pass's weights follow this one's, and are fetched a little at each step.
                start = b.add(self.w_at, b.mul(self.steps, index(width * W)))
                ahead = cgutils.alloca_once_value(b, b.gep(self.w, [start]))
                for begin, end, height in zip(edges, edges[1:], _HEIGHTS, strict=False):
                    with cgutils.for_range_slice(b, begin, end, index(height)) as (row, _):
                        self._tile(row, height, width, ahead)

    def _tile(self, row: ir.Value, height: int, width: int, ahead: ir.Value) -> None:
        b, index = self.b, self.index
        rows = [b.add(row, index(r)) for r in range(height)]
        rows[-1] = self._least(rows[-1], b.sub(self.last, index(1)))  # an odd one out goes twice
        sums = [[cgutils.alloca_once(b, FLOATS) for _ in range(width)] for _ in rows]
        flat = [total for totals in sums for total in totals]
        start = b.gep(self.sums, [b.mul(b.sub(row, self.first), index(width * W))])
        slots = [vector_pointer(b, start, i * W) for i in range(len(flat))]
        for i, total in enumerate(flat):
            b.store(b.load(vector_pointer(b, self.finish, STARTS + i % width * W)), total)
        with b.if_then(b.not_(self.fresh)):
            for total, slot in zip(flat, slots, strict=True):
                b.store(b.load(slot), total)
        if width > 1:
            with b.if_then(self.final):
                self._prefetch_ends(rows, width)
        self._accumulate(rows, sums, ahead)
        with b.if_else(self.final) as (final, partial):
            with final:
                self._finish(rows, sums)
            with partial:
                for total, slot in zip(flat, slots, strict=True):
                    b.store(b.load(total), slot)

    def _least(self, x: ir.Value, y: ir.Value) -> ir.Value:
        return self.b.select(self.b.icmp_signed("<", x, y), x, y)

    def _pointers(self, base: ir.Value, at: ir.Value, column: int, rows: list[Any]) -> list[Any]:
        b, index, start = self.b, self.index, self.b.gep(base, [at])
        entries = (b.gep(self.rows, [b.add(b.mul(row, index(3)), index(column))]) for row in rows)
        return [b.gep(start, [b.load(entry)]) for entry in entries]

    def _prefetch_ends(self, rows: list[Any], width: int) -> None:
        """A tile touches more streams of memory than the processor can follow by itself."""

        def fetch(pointers: list[Any], step: ir.Value) -> None:
            for c in range(width):
                for pointer in pointers:
                    emit_prefetch(self.b, self.b.gep(pointer, [self.b.mul(step, self.index(c))]))

        with self.b.if_then(self.adds_residual):
            fetch(self._pointers(self.residual, self.residual_at, 2, rows), self.residual_step)
        fetch(self._pointers(self.out, self.out_at, 1, rows), self.out_step)

    def _accumulate(self, numbers: list[Any], sums: list[list[Any]], ahead: ir.Value) -> None:
        b, index, width = self.b, self.index, len(sums[0])
        rows = self._pointers(self.a, self.a_at, 0, numbers)
        later_row = self._least(b.add(numbers[0], index(_ROWS_AHEAD)), self.most)
        (later_a,) = self._pointers(self.a, self.a_at, 0, [later_row])
        distance = b.sub(b.ptrtoint(later_a, index), b.ptrtoint(rows[0], index))
        distance = b.ashr(distance, index(2))
        weights = cgutils.alloca_once_value(b, b.gep(self.w, [self.w_at]))
        with cgutils.for_range_slice(b, self.first_run, self.last_run, index(1)) as (run, _):
            entry = b.gep(self.runs, [b.mul(run, index(2))])
            begin, end = b.load(entry), b.load(b.gep(entry, [index(1)]))
            for row in rows if width > 1 else ():
                emit_prefetch(b, b.gep(row, [b.add(begin, distance)]))
            with cgutils.for_range_slice(b, begin, end, index(1)) as (k, _):
                here, later = b.load(weights), b.load(ahead)
                emit_prefetch(b, later)
                if width * W > 2 * _LINE:  # with few rows, a line in each step would skip some
                    emit_prefetch(b, b.gep(later, [INT32(_LINE)]))
                columns = [b.load(vector_pointer(b, here, c * W), align=4) for c in range(width)]
                for row, totals in zip(rows, sums, strict=True):
                    x = broadcast(b, b.load(b.gep(row, [k])))
                    for total, column in zip(totals, columns, strict=True):
                        b.store(fmuladd(b, x, column, b.load(total)), total)
                b.store(b.gep(here, [INT32(width * W)]), weights)
                b.store(b.gep(later, [self.ahead_step]), ahead)

    def _finish(self, numbers: list[Any], sums: list[list[Any]]) -> None:
        b = self.b
        columns = list(zip(*sums, strict=True))
        mask = first_lanes(b, self.lanes)

        def setting(at: int) -> ir.Value:
            return b.load(vector_pointer(b, self.finish, at))

        def place(row: ir.Value, step: ir.Value, c: int) -> ir.Value:
            return vector_pointer(b, b.gep(row, [b.mul(step, self.index(c))]))

        for c, totals in enumerate(columns):
            scale, bias = setting(SCALES + c * W), setting(BIASES + c * W)
            for total in totals:
                b.store(fmuladd(b, b.load(total), scale, bias), total)
        with b.if_then(self.adds_residual):
            rows = self._pointers(self.residual, self.residual_at, 2, numbers)
            for c, totals in enumerate(columns):
                for row, total in zip(rows, totals, strict=True):
                    at = place(row, self.residual_step, c)
                    if c + 1 < len(columns):
                        other = b.load(at, align=4)
                    else:
                        name = f"llvm.masked.load.v{W}f32.p0"
                        other = call_llvm(b, name, FLOATS, at, INT32(4), mask, FLOATS(None))
                    b.store(b.fadd(b.load(total), other), total)
        low, high = setting(LOW), setting(HIGH)
        rows = self._pointers(self.out, self.out_at, 1, numbers)
        for c, totals in enumerate(columns):
            results = []
            for row, total in zip(rows, totals, strict=True):
                x = b.load(total)
                x = b.select(b.fcmp_ordered("<", x, low), low, x)
                x = b.select(b.fcmp_ordered("<", high, x), high, x)
                results.append((x, place(row, self.out_step, c)))
            if c + 1 < len(columns):
                for x, at in results:
                    b.store(x, at, align=4)
            else:
                self._store_last(results, mask)

    def _store_last(self, results: list[tuple[Any, Any]], mask: ir.Value) -> None:
        """Spare lanes get 0 and never a sum: Inf times a zero weight would leave NaN there."""
        b = self.b
        with b.if_else(self.ragged) as (ragged, whole):
            with ragged:
                for x, at in results:
                    name = f"llvm.masked.store.v{W}f32.p0"
                    call_llvm(b, name, ir.VoidType(), x, at, INT32(4), mask)
            with whole:
                for x, at in results:
                    b.store(b.select(mask, x, FLOATS(None)), at, align=4)


@intrinsic
def multiply_rows(
    _: Any, arrays: Any, sums: Any, finish: Any, where: Any, depth: Any, ending: Any, flags: Any
) -> Any:
    """One pass over some rows, a tile at a time. `_Emitter` names the members of the tuples.

    The sums start anew if `fresh`, else from `sums`, and go to `out` if `final`, else back there.
    The last vector has `lanes` real lanes, and the rest are left alone if `ragged`. `most` is the
    last row of the table.
    """

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, values: Any) -> None:
        _Emitter(ctx, b, sig, values).emit()

    numbers = types.UniTuple(types.intp, 5)
    switches = types.UniTuple(types.boolean, 4)
    return types.void(arrays, sums, finish, numbers, numbers, numbers, switches), codegen
