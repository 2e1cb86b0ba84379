"""Matrix products."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opscope.engine import limits
from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, Shape, differ, format_shape, product
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import lasting_empty, readable
from opscope.engine.kernels.copying import Copy
from opscope.engine.kernels.finish import NOTHING, Finish
from opscope.engine.kernels.grid import Offsets, outer_sum, table
from opscope.engine.kernels.product import Product, packing, padded_columns
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import broadcast, common_type
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.image_grids import FLOAT32
from opscope.engine.ops.core.traits import Role

Sizes = tuple[int, ...]


def product_shape(a: Shape, b: Shape, turned: tuple[bool, bool] = (False, False)) -> Shape:
    """numpy's rule. An operand that is `turned` has its last two axes swapped first."""
    for slot, shape in enumerate((a, b)):
        if not shape:
            raise GraphError("expected a vector or a matrix, found a scalar", [(slot, None)])
    a_axis = max(len(a) - 1 - turned[0], 0)
    b_axis = max(len(b) - 2 + turned[1], 0)
    if differ(a[a_axis], b[b_axis]):
        raise GraphError(
            f"cannot multiply {format_shape(a)} by {format_shape(b)}: "
            f"the inner sizes are {a[a_axis]} and {b[b_axis]}",
            [(0, a_axis), (1, b_axis)],
        )
    rows = (a[-2 + turned[0]],) if len(a) > 1 else ()
    columns = (b[-1 - turned[1]],) if len(b) > 1 else ()
    return (*broadcast(a[:-2], b[:-2]), *rows, *columns)


def matmul(
    ctx: Context, a: Array, b: Array, bias: Array | None = None, transpose_b: bool = False
) -> Array:
    """`a @ b + bias`, with one bias for each column. It reads strided views without copying them.

    A constant `b` is packed once; say `transpose_b` instead of passing a new view of it.
    """
    shape = checked_shape(a.shape, b.shape, transpose_b)
    turned = b.swapaxes(-1, -2) if transpose_b and b.ndim > 1 else b
    if not _suits_kernel(ctx, a, b) or (bias is not None and bias.dtype != FLOAT32):
        result = np.asarray(a @ turned)
        return result if bias is None else result + bias
    out = ctx.empty(shape)
    turned = turned[:, None] if b.ndim == 1 else turned
    packed = packed_constant(ctx, b, transpose_b) if ctx.is_constant(b) else None
    packed = pack_matrices(ctx, turned) if packed is None else packed
    finish = Finish() if bias is None else Finish(bias=readable(bias))
    multiply_packed(ctx, a, packed, turned.shape, out, finish)
    return out


def _suits_kernel(ctx: Context, a: Any, b: Any) -> bool:
    sizes = math.prod(a.shape), math.prod(b.shape)
    return a.dtype == b.dtype == FLOAT32 and min(sizes) > 0 and max(sizes) > ctx.small


def packed_constant(ctx: Context, b: Array, transpose: bool) -> Array:
    matrices = b[:, None] if b.ndim == 1 else b.swapaxes(-1, -2) if transpose else b
    return ctx.derived(b, ("packed", transpose), lambda: pack_constant(matrices))


def pack_constant(b: Array) -> Array:
    return pack_matrices(Context(lasting_empty), b)


def pack_matrices(ctx: Context, b: Array) -> Array:
    """Float32 matrices in the panels that `multiply_packed` reads."""
    flat, steps = _strided(b, (-1, -2))
    packed = ctx.empty((math.prod(b.shape[:-1]) * padded_columns(b.shape[-1]),))
    ctx.launch(_packing(b.shape, steps).bind(flat, packed))
    return readable(packed)


def multiply_packed(
    ctx: Context,
    a: Array,
    packed: Array,
    b_shape: Sizes,
    out: Array,
    finish: Finish,
    residual: Array | None = None,
    out_order: Sizes = (),
) -> None:
    """Writes `a @ b` to the contiguous `out`, with its axes in `out_order` if that is given."""
    flat, steps = _strided(a, (-1,))
    tables = _product(a.shape, steps, b_shape, out_order)
    added = NOTHING if residual is None else readable(residual)
    ctx.launch(tables.bind(flat, packed, out.reshape(-1), finish, added))
    ctx.kernel = "packed product"


@lru_cache(maxsize=1024)
def checked_shape(a: Sizes, b: Sizes, transpose_b: bool) -> Sizes:
    shape: Any = product_shape(a, b, (False, transpose_b))
    limits.TENSOR_BYTES.check(4 * math.prod(shape), "its output")
    return shape


@lru_cache(maxsize=1024)
def _row_major_steps(shape: Sizes) -> Sizes:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _strided(x: Array, unit_axes: Sizes) -> tuple[Array, Sizes]:
    """The memory under a view, and its steps. It is copied unless one of these axes has step 1."""
    usable = not x.flags.c_contiguous and x.flags.aligned and min(x.strides) >= 0
    if not usable or all(x.strides[axis] != x.itemsize for axis in unit_axes):
        return readable(x), _row_major_steps(x.shape)
    steps = tuple(stride // x.itemsize for stride in x.strides)
    span = 1 + sum((size - 1) * step for size, step in zip(x.shape, steps, strict=True))
    return as_strided(x, (span,), (x.itemsize,), writeable=False), steps


def _offsets(batch: Sizes, shape: Sizes, steps: Sizes) -> Offsets:
    """Where each member of `batch` starts in a tensor whose leading axes broadcast to it."""
    own = [step * (size > 1) for size, step in zip(shape, steps, strict=False)]
    own = [0] * (len(batch) - len(own)) + own
    return outer_sum(np.arange(size) * step for size, step in zip(batch, own, strict=True))


@lru_cache(maxsize=512)
def _packing(shape: Sizes, steps: Sizes) -> Copy:
    return packing(_offsets(shape[:-2], shape[:-2], steps), *shape[-2:], *steps[-2:])


@lru_cache(maxsize=512)
def _product(a: Sizes, a_steps: Sizes, b: Sizes, out_order: Sizes) -> Product:
    if len(a) == 1:
        a, a_steps = (1, *a), (0, *a_steps)
    shape: Any = product_shape(a, b)
    depth, columns = b[-2:]
    order = out_order or tuple(range(len(shape)))
    stored_steps = _row_major_steps(tuple(shape[axis] for axis in order))
    out_steps = tuple(stored_steps[order.index(axis)] for axis in range(len(shape)))
    # One matrix serves every row, so then the whole batch is one tall product.
    batch = shape[:-2] if math.prod(b[:-2]) > 1 else ()
    tall = shape[len(batch) : -1]
    in_a = _offsets(tall, a[:-1][-len(tall) :], a_steps[:-1][-len(tall) :])
    in_out = _offsets(tall, tall, out_steps[len(batch) :])
    if batch:
        b_steps = _row_major_steps((*b[:-2], depth * padded_columns(columns)))
        targets = _offsets(batch, batch, out_steps)
        sources = _offsets(batch, a[:-2], a_steps), _offsets(batch, b[:-2], b_steps)
        items = table(*sources, targets, targets, 0)
    else:
        items = table(0, 0, 0, 0, 0)
    return Product(table(in_a, in_out, in_out), (np.array([0]), np.array([depth])), columns, items)


@dataclass(frozen=True)
class MatMul(Op):
    """numpy's product: leading axes broadcast, and a vector is never transposed."""

    transpose_a: bool = False
    transpose_b: bool = False

    family: ClassVar[Family] = "matrix"
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights")

    def infer(self, a: Fact, b: Fact) -> Fact:
        turned = self.transpose_a, self.transpose_b
        return Fact.of(common_type(a, b), product_shape(a.shape, b.shape, turned))

    def multiply_adds(self, a: Fact, b: Fact) -> Dim:
        depth = a.shape[-2 if self.transpose_a and a.ndim > 1 else -1]
        return product(self.infer(a, b).shape) * depth

    def run(self, ctx: Context, a: Array, b: Array) -> Array:
        common_type(a, b)
        a = a.swapaxes(-1, -2) if self.transpose_a and a.ndim > 1 else a
        return matmul(ctx, a, b, None, self.transpose_b)

    def replays(self, ctx: Context, a: Any, b: Any) -> bool:
        return not self.transpose_a and _suits_kernel(ctx, a, b)


@dataclass(frozen=True)
class Gemm(Op):
    """alpha * a @ b + beta * c, where b is a matrix. The optional c broadcasts to the result."""

    alpha: float = 1.0
    beta: float = 1.0
    transpose_a: bool = False
    transpose_b: bool = False
    matrices_only: bool = False  # a must be a matrix too

    family: ClassVar[Family] = "matrix"
    kind: ClassVar[str] = "matmul"
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights", "bias")

    def infer(self, a: Any, b: Any, c: Any = None) -> Fact:
        dtype = common_type(a, b, c)
        if self.matrices_only and a.ndim != 2:
            raise GraphError(f"expected a matrix, found {format_shape(a.shape)}", [(0, None)])
        if b.ndim != 2:
            raise GraphError(f"expected a matrix, found {format_shape(b.shape)}", [(1, None)])
        shape = product_shape(a.shape, b.shape, (self.transpose_a, self.transpose_b))
        if c is not None:
            pairs = zip(c.shape[::-1], shape[::-1], strict=False)
            if c.ndim > len(shape) or any(differ(n, 1) and differ(n, full) for n, full in pairs):
                raise GraphError(
                    f"cannot add {format_shape(c.shape)} to a product of {format_shape(shape)}",
                    [(2, c.ndim - 1), (1, int(not self.transpose_b))],
                )
        return Fact.of(dtype, shape)

    def multiply_adds(self, a: Fact, b: Fact, c: Fact | None = None) -> Dim:
        depth = a.shape[-2 if self.transpose_a and a.ndim > 1 else -1]
        return product(self.infer(a, b).shape) * depth

    def _is_one_product(self, b: Any, c: Any) -> bool:
        columns = b.shape[int(not self.transpose_b)]
        is_bias = c is None or (self.beta == 1 and c.shape in ((columns,), (1, columns)))
        return self.alpha == 1 and is_bias

    def replays(self, ctx: Context, a: Any, b: Any, c: Any = None) -> bool:
        is_plain = not self.transpose_a and b.ndim == 2 and self._is_one_product(b, c)
        return is_plain and _suits_kernel(ctx, a, b)

    def run(self, ctx: Context, a: Array, b: Array, c: Array | None = None) -> Array:
        self.infer(a, b, c)
        a = a.swapaxes(-1, -2) if self.transpose_a and a.ndim > 1 else a
        c = c if self.beta else None
        if self._is_one_product(b, c):
            return matmul(ctx, a, b, c, self.transpose_b)
        result = matmul(ctx, a, b, None, self.transpose_b)
        result = result if self.alpha == 1 else result * self.alpha
        if c is not None:
            result = result + (c if self.beta == 1 else c * self.beta)
        return result.astype(a.dtype, copy=False)
