"""A portable SIMD vector type for numba. The intrinsics check no bounds."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model


def cpu_features() -> set[str]:
    """Those of the CPU that numba compiles for, as LLVM spells them: "+avx2"."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return set(features.split(","))


def _target() -> tuple[int, int]:
    """Return (float32 lanes, vectors per tile row)."""
    flags = cpu_features()
    if "+avx512f" in flags:
        return 16, 4  # 32 registers: 6 x 4 accumulators
    if "+avx" in flags:
        return 8, 2  # 16 registers: 6 x 2 accumulators
    return 4, (4 if binding.get_process_triple().startswith(("aarch64", "arm64")) else 2)


W, NR_MAX = _target()

INT32, _FLOAT = ir.IntType(32), ir.FloatType()
FLOATS, _VI, _VB = (ir.VectorType(t, W) for t in (_FLOAT, INT32, ir.IntType(1)))


class VecType(types.Type):
    """W float32 lanes held in one SIMD register."""

    def __init__(self) -> None:
        super().__init__(name=f"f32x{W}")


vec = VecType()


@register_model(VecType)
class _VecModel(models.PrimitiveModel):
    def __init__(self, dmm: Any, fe_type: VecType) -> None:
        super().__init__(dmm, fe_type, FLOATS)


def call_llvm(b: ir.IRBuilder, name: str, ret: ir.Type, *args: ir.Value) -> ir.Value:
    fn_type = ir.FunctionType(ret, [a.type for a in args])
    return b.call(cgutils.get_or_insert_function(b.module, fn_type, name), args)


def broadcast(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
    empty = ir.Constant(ir.VectorType(x.type, W), ir.Undefined)
    return b.shuffle_vector(b.insert_element(empty, x, INT32(0)), empty, ir.Constant(_VI, None))


def _as_vec(ctx: Any, b: ir.IRBuilder, ty: types.Type, x: ir.Value) -> ir.Value:
    """Scalars become float32 here, so a Python literal never widens the maths to float64."""
    return x if ty == vec else broadcast(b, ctx.cast(b, x, ty, types.float32))


def address(ctx: Any, b: ir.IRBuilder, ty: types.Type, buf: ir.Value, i: ir.Value) -> ir.Value:
    if ty.dtype != types.float32 or getattr(ty, "layout", "C") != "C":
        raise numba.TypingError(f"expected contiguous float32 memory, got {ty}")
    return b.gep(ctx.make_array(ty)(ctx, b, buf).data if isinstance(ty, types.Array) else buf, [i])


def vector_pointer(b: ir.IRBuilder, p: ir.Value, offset: int = 0) -> ir.Value:
    return b.bitcast(b.gep(p, [INT32(offset)]), FLOATS.as_pointer())


def first_lanes(b: ir.IRBuilder, n: ir.Value) -> ir.Value:
    n = b.select(b.icmp_signed("<", n, n.type(W)), n, n.type(W))  # so that it fits in 32 bits
    return b.icmp_signed("<", ir.Constant(_VI, list(range(W))), broadcast(b, b.trunc(n, INT32)))


def fmuladd(b: ir.IRBuilder, x: ir.Value, y: ir.Value, z: ir.Value) -> ir.Value:
    # Not llvm.fma, which becomes a libm call per lane on CPUs without FMA.
    return call_llvm(b, f"llvm.fmuladd.v{W}f32", FLOATS, x, y, z)


def _lanewise(emit: Callable[..., ir.Value], ret: types.Type, *args: types.Type) -> Any:
    """Signature and code generator of an operation whose operands are vectors or scalars."""

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, values: Sequence[ir.Value]) -> ir.Value:
        return emit(b, *(_as_vec(ctx, b, t, v) for t, v in zip(sig.args, values, strict=True)))

    return ret(*args), codegen


@intrinsic
def splat(_: Any, x: Any) -> Any:
    """x in every lane."""
    return _lanewise(lambda b, v: v, vec, x)


@intrinsic
def fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """x * y + z."""
    return _lanewise(fmuladd, vec, x, y, z)


@intrinsic
def if_less(_: Any, x: Any, y: Any, then: Any, other: Any) -> Any:
    """`then` where x < y, else `other`; a NaN in x or y gives `other`."""
    return _lanewise(
        lambda b, p, q, t, o: b.select(b.fcmp_ordered("<", p, q), t, o), vec, x, y, then, other
    )


@intrinsic
def vmax(_: Any, x: Any, y: Any) -> Any:
    """Maximum that returns NaN if either operand is NaN."""
    return _lanewise(lambda b, p, q: call_llvm(b, f"llvm.maximum.v{W}f32", FLOATS, p, q), vec, x, y)


@intrinsic
def copysign(_: Any, x: Any, y: Any) -> Any:
    """The magnitude of x with the sign of y."""
    return _lanewise(
        lambda b, p, q: call_llvm(b, f"llvm.copysign.v{W}f32", FLOATS, p, q), vec, x, y
    )


@intrinsic
def low_bits_to_exponent(_: Any, x: Any) -> Any:
    shift = ir.Constant(_VI, [23] * W)
    return _lanewise(lambda b, v: b.bitcast(b.shl(b.bitcast(v, _VI), shift), FLOATS), vec, x)


@intrinsic
def power_of_two_below(_: Any, x: Any) -> Any:
    """The largest power of two that is not above the magnitude of a normal number."""
    mask = ir.Constant(_VI, [0xFF << 23] * W)
    return _lanewise(lambda b, v: b.bitcast(b.and_(b.bitcast(v, _VI), mask), FLOATS), vec, x)


def _fold(b: ir.IRBuilder, v: ir.Value, op: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
    for step in (s for s in (8, 4, 2, 1) if s < W):
        v = op(v, b.shuffle_vector(v, v, ir.Constant(_VI, [i ^ step for i in range(W)])))
    return v


@intrinsic
def sum_lanes(_: Any, x: Any) -> Any:
    """The sum of all lanes, in every lane."""
    return _lanewise(lambda b, v: _fold(b, v, b.fadd), vec, x)


@intrinsic
def max_lanes(_: Any, x: Any) -> Any:
    """The largest lane, in every lane; NaN if any lane is NaN."""
    name = f"llvm.maximum.v{W}f32"
    return _lanewise(
        lambda b, v: _fold(b, v, lambda p, q: call_llvm(b, name, FLOATS, p, q)), vec, x
    )


def _define_operator(ops: Sequence[Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, x: Any, y: Any) -> Any:
        return _lanewise(lambda b, p, q: getattr(b, instruction)(p, q), vec, x, y)

    # Unannotated, because numba compares this signature with the lambda's.
    def resolve(x, y):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (lambda x, y: apply(x, y)) if vec in (x, y) else None

    for op in ops:
        overload(op)(resolve)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv, operator.itruediv), "fdiv")


@intrinsic
def load(_: Any, buf: Any, i: Any) -> Any:
    """buf.flat[i : i + W]."""

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> ir.Value:
        return b.load(vector_pointer(b, address(ctx, b, buf, v[0], v[1])), align=4)

    return vec(buf, types.intp), codegen


@intrinsic
def store(_: Any, buf: Any, i: Any, x: Any) -> Any:
    """buf.flat[i : i + W] = x."""

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> None:
        b.store(v[2], vector_pointer(b, address(ctx, b, buf, v[0], v[1])), align=4)

    return types.void(buf, types.intp, vec), codegen


@intrinsic
def load_n(_: Any, buf: Any, i: Any, n: Any, fill: Any) -> Any:
    """Like load, but lanes from n on are `fill` and their memory is not touched."""

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> ir.Value:
        p, rest = vector_pointer(b, address(ctx, b, buf, v[0], v[1])), _as_vec(ctx, b, fill, v[3])
        return call_llvm(
            b, f"llvm.masked.load.v{W}f32.p0", FLOATS, p, INT32(4), first_lanes(b, v[2]), rest
        )

    return vec(buf, types.intp, types.intp, fill), codegen


@intrinsic
def store_n(_: Any, buf: Any, i: Any, n: Any, x: Any) -> Any:
    """Like store, but writes only the first n lanes."""

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> None:
        p = vector_pointer(b, address(ctx, b, buf, v[0], v[1]))
        with b.if_else(b.icmp_signed(">=", v[2], v[2].type(W)), likely=True) as (whole, part):
            with whole:
                b.store(v[3], p, align=4)
            with part:
                mask = first_lanes(b, v[2])
                call_llvm(
                    b, f"llvm.masked.store.v{W}f32.p0", ir.VoidType(), v[3], p, INT32(4), mask
                )

    return types.void(buf, types.intp, types.intp, vec), codegen


def emit_prefetch(b: ir.IRBuilder, p: ir.Value, locality: int = 2) -> None:
    call_llvm(b, "llvm.prefetch.p0", ir.VoidType(), p, INT32(0), INT32(locality), INT32(1))


def _prefetcher(locality: int) -> Any:
    @intrinsic
    def fetch(_: Any, buf: Any, i: Any) -> Any:
        def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> None:
            emit_prefetch(b, address(ctx, b, buf, v[0], v[1]), locality)

        return types.void(buf, types.intp), codegen

    return fetch


# They ask for buf.flat[i] in the second cache, and in the first. Past the end of buf is harmless.
prefetch, prefetch_near = _prefetcher(2), _prefetcher(3)


@intrinsic
def transpose(_: Any, src: Any, i: Any, src_step: Any, dst: Any, j: Any, dst_step: Any) -> Any:
    """Transpose W rows of W values. The two squares may be the same."""

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> None:
        def row(ty: Any, buf: ir.Value, start: ir.Value, step: ir.Value, r: int) -> ir.Value:
            at = b.add(start, b.mul(step, step.type(r)))
            return vector_pointer(b, address(ctx, b, ty, buf, at))

        half = W // 2
        zips = [[first + k // 2 + k % 2 * W for k in range(W)] for first in (0, half)]
        rows = [b.load(row(src, v[0], v[1], v[2], r), align=4) for r in range(W)]
        for _ in range(W.bit_length() - 1):
            pairs = list(zip(rows[:half], rows[half:], strict=True))
            rows = [b.shuffle_vector(x, y, ir.Constant(_VI, z)) for x, y in pairs for z in zips]
        for r, values in enumerate(rows):
            b.store(values, row(dst, v[3], v[4], v[5], r), align=4)

    return types.void(src, types.intp, types.intp, dst, types.intp, types.intp), codegen


@intrinsic
def keep_lanes(_: Any, x: Any, n: Any) -> Any:
    """x with 0 in the lanes from n on."""

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> ir.Value:
        return b.select(first_lanes(b, v[1]), v[0], FLOATS(None))

    return vec(vec, types.intp), codegen


@intrinsic(prefer_literal=True)
def stack_floats(_: Any, n: Any) -> Any:
    """Cache-line-aligned scratch memory on the stack; n must be a constant."""
    if not isinstance(n, types.IntegerLiteral):
        return None

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> ir.Value:
        with b.goto_entry_block():
            p = b.alloca(_FLOAT, n.literal_value)
        p.align = 64
        return p

    return types.CPointer(types.float32)(n), codegen


@intrinsic
def horner(_: Any, coefficients: Any, x: Any) -> Any:
    """Evaluate a polynomial given as a tuple, highest power first."""

    def codegen(ctx: Any, b: ir.IRBuilder, sig: Any, v: Any) -> ir.Value:
        y, *rest = (_as_vec(ctx, b, coefficients.dtype, c) for c in cgutils.unpack_tuple(b, v[0]))
        for c in rest:
            y = fmuladd(b, y, v[1], c)
        return y

    return vec(coefficients, vec), codegen


# Functions that take or return a Vec cannot be called from Python, so they need no wrapper.
vector_function = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)
