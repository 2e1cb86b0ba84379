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
    first_lanes,
    fmuladd,
    vector_pointer,
)

MR, MR_TAIL = 6, 2
# The stack memory that tells a tile how to finish: vectors of scales, of biases, and the bounds.
SCALES, BIASES, LOW, HIGH = 0, NR_MAX * W, 2 * NR_MAX * W, (2 * NR_MAX + 1) * W
FINISH_SIZE = HIGH + W


class _Emitter:
    """The arguments of `multiply_tile`, as LLVM values, and the code that uses them."""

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
        self.row, self.count, self.vectors, self.a_at, self.sums_at = where
        self.first_run, self.last_run, self.w_at, self.ahead, self.ahead_step = depth
        self.out_at, self.out_step, self.residual_at, self.residual_step, self.lanes = ending
        self.fresh, self.final, self.adds_residual, self.ragged = flags
        self.index = self.row.type

    def emit(self) -> None:
        b = self.b
        with b.if_else(b.icmp_signed(">", self.count, self.index(MR_TAIL))) as branches:
            for branch, height in zip(branches, (MR, MR_TAIL), strict=True):
                with branch:
                    for width in range(1, NR_MAX + 1):
                        with b.if_then(b.icmp_signed("==", self.vectors, self.index(width))):
                            self._tile(height, width)

    def _tile(self, height: int, width: int) -> None:
        b = self.b
        sums = [[cgutils.alloca_once(b, FLOATS) for _ in range(width)] for _ in range(height)]
        flat = [total for row in sums for total in row]
        start = b.gep(self.sums, [self.sums_at])
        slots = [vector_pointer(b, start, i * W) for i in range(len(flat))]
        for total in flat:
            b.store(FLOATS(None), total)
        with b.if_then(b.not_(self.fresh)):
            for total, slot in zip(flat, slots, strict=True):
                b.store(b.load(slot), total)
        self._accumulate(sums)
        with b.if_else(self.final) as (final, partial):
            with final:
                self._finish(sums)
            with partial:
                for total, slot in zip(flat, slots, strict=True):
                    b.store(b.load(total), slot)

    def _row_pointers(self, base: ir.Value, at: ir.Value, column: int, height: int) -> list[Any]:
        """Rows past the last repeat it."""
        b, index, pointers = self.b, self.index, []
        for r in range(height):
            inside = b.icmp_signed("<", index(r), self.count)
            row = b.add(self.row, b.select(inside, index(r), b.sub(self.count, index(1))))
            offset = b.load(b.gep(self.rows, [b.add(b.mul(row, index(3)), index(column))]))
            pointers.append(b.gep(base, [b.add(at, offset)]))
        return pointers

    def _accumulate(self, sums: list[list[Any]]) -> None:
        b, index, width = self.b, self.index, len(sums[0])
        rows = self._row_pointers(self.a, self.a_at, 0, len(sums))
        weights = cgutils.alloca_once_value(b, b.gep(self.w, [self.w_at]))
        ahead = cgutils.alloca_once_value(b, b.gep(self.w, [self.ahead]))
        with cgutils.for_range_slice(b, self.first_run, self.last_run, index(1)) as (run, _):
            entry = b.gep(self.runs, [b.mul(run, index(2))])
            begin, end = b.load(entry), b.load(b.gep(entry, [index(1)]))
            with cgutils.for_range_slice(b, begin, end, index(1)) as (k, _):
                here, later = b.load(weights), b.load(ahead)
                call_llvm(b, "llvm.prefetch.p0", ir.VoidType(), later, INT32(0), INT32(2), INT32(1))
                columns = [b.load(vector_pointer(b, here, c * W), align=4) for c in range(width)]
                for row, totals in zip(rows, sums, strict=True):
                    x = broadcast(b, b.load(b.gep(row, [k])))
                    for total, column in zip(totals, columns, strict=True):
                        b.store(fmuladd(b, x, column, b.load(total)), total)
                b.store(b.gep(here, [INT32(width * W)]), weights)
                b.store(b.gep(later, [self.ahead_step]), ahead)

    def _finish(self, sums: list[list[Any]]) -> None:
        b, height = self.b, len(sums)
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
            rows = self._row_pointers(self.residual, self.residual_at, 2, height)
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
        rows = self._row_pointers(self.out, self.out_at, 1, height)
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
def multiply_tile(
    _: Any, arrays: Any, sums: Any, finish: Any, where: Any, depth: Any, ending: Any, flags: Any
) -> Any:
    """One pass of one tile. `_Emitter.__init__` names the members of the tuples.

    The sums start at 0 if `fresh`, else from `sums`, and go to `out` if `final`, else back there.
    Each step prefetches weights from `ahead` on. The last vector has `lanes` real lanes, and the
    rest are left alone if `ragged`.
    """

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, values: Any) -> None:
        _Emitter(ctx, b, sig, values).emit()

    numbers = types.UniTuple(types.intp, 5)
    switches = types.UniTuple(types.boolean, 4)
    return types.void(arrays, sums, finish, numbers, numbers, numbers, switches), codegen
