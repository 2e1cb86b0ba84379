"""The five engine primitives: Power, Fill, MutableData, WeightsReorder and Reorder."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine import limits
from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Shape, ceil_div, differ, format_shape, product
from opscope.engine.graph.fact import SMALL, Fact
from opscope.engine.graph.layout import NO_PADDING, Layout, Padding, type_name
from opscope.engine.graph.memory_format import FORMATS, PLAIN, PLAIN_FORMATS
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels import primitives as kernels
from opscope.engine.kernels.arrays import readable
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.values import NARROW_FLOATS, plain

FILLERS = ("no_fill", "zero", "one", "xavier")
_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)


def _expect_float32(x: Any, what: str) -> None:
    if x.dtype is not None and x.dtype != _FLOAT32 and x.dtype not in NARROW_FLOATS:
        raise GraphError(f"expected float32 {what}, found {type_name(x.dtype)}", [(0, None)])


@dataclass(frozen=True)
class Power(Op):
    """(x * scale + shift) ** power, in the format of x."""

    power: float = 1.0
    scale: float = 1.0
    shift: float = 0.0

    family: ClassVar[Family] = "primitive"
    takes_stored: ClassVar[bool] = True
    limits_batch: ClassVar[bool] = True

    def infer(self, x: Fact) -> Fact:
        _expect_float32(x, "input")
        return Fact(x.layout, reason=x.reason)

    def run(self, ctx: Context, x: Array | Stored) -> Array | Stored:
        _expect_float32(x, "input")
        if not isinstance(x, Stored):
            return self._items(ctx, x, plain(ctx, ctx.previous) if ctx.batch_limit else None)
        layout, spec = x.layout.without_padding(), FORMATS[x.layout.format]
        if spec.order != "bFyxf" or x.layout.padding:
            return Stored.from_logical(self.run(ctx, x.logical()), layout)  # type: ignore[arg-type]
        before = ctx.previous
        same = isinstance(before, Stored) and before.layout == layout
        out = self._items(ctx, x.buffer, before.buffer if same else None)  # type: ignore[union-attr]
        if used := (*x.shape, 1, 1)[1] % spec.block:
            out[:, -1, :, :, used:] = 0
        return Stored(out, layout)

    def _items(self, ctx: Context, x: Array, before: Array | None) -> Array:
        """Transform the first `batch_limit` items. The rest keep what they held before."""
        out = done = ctx.empty(x.shape)
        if x.ndim and 0 < (limit := ctx.batch_limit) < len(x):
            out[limit:] = before[limit:] if before is not None and before.shape == x.shape else 0
            x, done = x[:limit], out[:limit]
        settings = map(np.float32, (self.power, self.scale, self.shift))
        kernels.power(readable(x), done.reshape(-1), *settings)
        ctx.kernel = "power"
        return out


@dataclass(frozen=True)
class Fill(Op):
    """A tensor of the sizes `dims` holding `value`. `declared` is the output port of an IR file."""

    declared: Layout | None = None

    family: ClassVar[Family] = "primitive"
    widens: ClassVar[bool] = False

    def infer(self, dims: Fact, value: Fact) -> Fact:
        return Fact.of(value.dtype, self._shape(dims, value))

    def result_types(self, dims: Fact, value: Fact) -> tuple[Any, ...]:
        return (value.dtype,)

    def run(self, ctx: Context, dims: Array, value: Array) -> Array:
        shape: Any = self._shape(Fact.of_value(dims), Fact.of_value(value))
        out = ctx.empty(shape, value.dtype)
        if out.size <= SMALL:  # folded during analysis, which should not wait for a compiler
            out[...] = value.flat[0]
        else:
            kernels.fill(out.reshape(-1).view(np.int32), value.reshape(1).view(np.int32)[0])
            ctx.kernel = "fill"
        return out

    def _shape(self, dims: Fact, value: Fact) -> Shape:
        in_dims, in_value = [(0, None)], [(1, None)]
        if dims.ndim != 1:
            raise GraphError(f"expected dims of rank 1, found rank {dims.ndim}", in_dims)
        if dims.dtype is not None and dims.dtype != _INT32:
            raise GraphError(f"expected int32 dims, found {type_name(dims.dtype)}", in_dims)
        if value.ndim > 1:
            raise GraphError(f"expected a value of rank 0 or 1, found rank {value.ndim}", in_value)
        if value.dtype is not None and value.dtype not in (_FLOAT32, _INT32):
            found = type_name(value.dtype)
            raise GraphError(f"expected a float32 or int32 value, found {found}", in_value)
        shape = tuple(dims.sizes())
        if self.declared is not None:
            self._check_declared(self.declared, shape, value)
        if differ(count := product(value.shape), 1):
            raise GraphError(f"expected a value with 1 element, found {count}", in_value)
        known = [size for size in shape if isinstance(size, int)]
        if min(known, default=1) < 1:
            raise GraphError(f"expected sizes of at least 1, found {format_shape(shape)}", in_dims)
        if len(shape) > limits.RANK.most or 4 * math.prod(known) > limits.TENSOR_BYTES.most:
            raise GraphError(
                f"{format_shape(shape)} is too large: a tensor may have {limits.RANK.most} axes "
                f"and {limits.TENSOR_BYTES.most:,} bytes",
                in_dims,
            )
        return shape

    @staticmethod
    def _check_declared(port: Layout, shape: Shape, value: Fact) -> None:
        if port.dtype is not None and value.dtype is not None and port.dtype != value.dtype:
            raise GraphError(
                f"its output is {port.type_name}, but its value is {type_name(value.dtype)}",
                [(1, None)],
            )
        if port.shape is None:
            return
        if len(port.shape) != len(shape):
            message = f"its output has rank {len(port.shape)}, but dims has {len(shape)} entries"
            raise GraphError(message, [(0, None)])
        if any(map(differ, port.shape, shape)):
            message = f"its output is {format_shape(port.shape)}, but dims is {format_shape(shape)}"
            raise GraphError(message, [(0, None)])


def filled(filler: str, shape: tuple[int, ...], dtype: np.dtype[Any] = _FLOAT32) -> Array:
    """A new array holding a filler's values."""
    out = np.ones(shape, dtype) if filler == "one" else np.zeros(shape, dtype)
    if filler == "xavier" and out.size:
        per_item = np.float32(out.size // (shape[0] if shape else 1))
        kernels.xavier(out.reshape(-1), np.sqrt(np.float32(3) / per_item))
    return out


@dataclass(frozen=True)
class MutableData(Op):
    """One end of a buffer that persists between runs. A `shape` of None follows the operand."""

    buffer: str
    shape: tuple[int, ...] | None = None
    dtype: np.dtype[Any] = _FLOAT32
    filler: str = "no_fill"

    family: ClassVar[Family] = "primitive"
    widens: ClassVar[bool] = False
    pure: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.filler not in FILLERS:
            raise GraphError(f"expected a filler among {', '.join(FILLERS)}, found '{self.filler}'")
        if self.filler != "no_fill" and self.dtype != _FLOAT32:
            found = type_name(self.dtype)
            raise GraphError(f"the filler '{self.filler}' needs float32 memory, found {found}")
        if self.shape and min(self.shape) < 0:
            raise GraphError(f"expected sizes of at least 0, found {format_shape(self.shape)}")

    def _check_fits(self, x: Any, verb: str) -> None:
        if self.shape is None:
            return
        buffer = f"the buffer holds {format_shape(self.shape)} {type_name(self.dtype)}"
        if x.dtype is not None and x.dtype != self.dtype:
            raise GraphError(f"{buffer}, but {type_name(x.dtype)} is {verb}", [(0, None)])
        wrong = [
            i for i, pair in enumerate(zip(x.shape, self.shape, strict=False)) if differ(*pair)
        ]
        if wrong or x.ndim != len(self.shape):
            message = f"{buffer}, but {format_shape(x.shape)} is {verb}"
            raise GraphError(message, [(0, axis) for axis in wrong] or [(0, None)])


@dataclass(frozen=True)
class ReadBuffer(MutableData):
    """Gives what the previous run stored; before that `initial`, or else the filler's values."""

    @property
    def reads_state(self) -> str:
        return self.buffer

    def infer(self, initial: Fact | None = None) -> Fact:
        if initial is not None:
            return Fact(initial.layout, reason=initial.reason)
        if self.shape is None:
            raise GraphError("the attribute 'shape' is missing")
        return Fact.of(self.dtype, self.shape)

    def run(self, ctx: Context, initial: Array | None = None) -> Any:
        ctx.kernel = "buffer"
        # Contents of another layout were stored before an edit that resized the buffer.
        held = ctx.previous
        if isinstance(held, np.ndarray):
            if initial is not None and (held.ndim, held.dtype) == (initial.ndim, initial.dtype):
                return held
            if (held.shape, held.dtype) == (self.shape, self.dtype):
                return held
        if initial is not None:
            return initial
        shape: Any = self.infer().shape
        limits.TENSOR_BYTES.check(math.prod(shape) * self.dtype.itemsize, "the buffer")
        ctx.kernel = self.filler if self.filler == "xavier" else ctx.kernel
        return filled(self.filler, shape, self.dtype)


@dataclass(frozen=True)
class WriteBuffer(MutableData):
    """Passes its operand on, and stores it when the run ends."""

    @property
    def writes_state(self) -> str:
        return self.buffer

    def infer(self, x: Fact) -> Fact:
        self._check_fits(x, "stored into it")
        return Fact.of(x.dtype, x.shape) if self.shape is None else Fact.of(self.dtype, self.shape)

    def run(self, ctx: Context, x: Array) -> Array:
        self._check_fits(x, "stored into it")
        ctx.kernel = "buffer"
        return x


@dataclass(frozen=True)
class WeightsReorder(Op):
    """Pads the output and input channels of oihw weights with zeros, to multiples of `block`."""

    block: int = 8

    family: ClassVar[Family] = "primitive"

    def __post_init__(self) -> None:
        if self.block not in (8, 16):
            raise GraphError(f"expected a block of 8 or 16, found {self.block}")

    def infer(self, weights: Fact) -> Fact:
        return Fact(Layout(weights.dtype, self._shape(weights), "oihw"))

    def run(self, ctx: Context, weights: Array) -> Array:
        shape: Any = self._shape(weights)
        out = ctx.empty(shape)
        row, padded_row = math.prod(weights.shape[1:]), math.prod(shape[1:])
        kernels.pad_channels(readable(weights), out.reshape(-1), len(weights), row, padded_row)
        ctx.kernel = "weights reorder"
        return out

    def _shape(self, weights: Any) -> Shape:
        _expect_float32(weights, "weights")
        if weights.ndim != 4:
            found = format_shape(weights.shape)
            raise GraphError(f"expected oihw weights of rank 4, found {found}", [(0, None)])
        padded = (ceil_div(size, self.block) * self.block for size in weights.shape[:2])
        return (*padded, *weights.shape[2:])


@dataclass(frozen=True)
class Reorder(Op):
    """The same elements in another format or with other padding."""

    format: str = PLAIN
    padding: Padding = NO_PADDING

    family: ClassVar[Family] = "primitive"
    widens: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise GraphError(f"expected a format among {', '.join(FORMATS)}, found '{self.format}'")
        if min((*self.padding.lower, *self.padding.upper), default=0) < 0:
            amounts = f"{list(self.padding.lower)} and {list(self.padding.upper)}"
            raise GraphError(f"expected padding of at least 0, found {amounts}")

    def infer(self, x: Fact) -> Fact:
        return Fact(self._layout(x), x.content)

    def run(self, ctx: Context, x: Array) -> Array | Stored:
        layout = self._layout(x)
        if layout.is_plain:
            return x
        amounts = zip(x.shape, layout.padding.amounts(x.ndim), strict=True)
        count = math.prod(size + sum(sides) for size, sides in amounts)
        limits.TENSOR_BYTES.check(count * x.itemsize, "its padded output")
        ctx.kernel = f"reorder to {self.format}"
        return Stored.from_logical(x, layout)

    def _layout(self, x: Any) -> Layout:
        if x.ndim > 4 and self.format not in PLAIN_FORMATS:
            found = format_shape(x.shape)
            raise GraphError(f"{self.format} holds at most 4 axes, found {found}", [(0, None)])
        lower, upper, fill = self.padding
        for name, amounts in (("pads_lower", lower), ("pads_upper", upper)):
            if amounts and len(amounts) != x.ndim and (len(amounts) != 4 or any(amounts[x.ndim :])):
                raise GraphError(f"expected {x.ndim} entries in {name}, found {len(amounts)}")
        if not self.padding:
            return Layout(x.dtype, tuple(x.shape), self.format)
        lower, upper = zip(*self.padding.amounts(x.ndim), strict=True)
        return Layout(x.dtype, tuple(x.shape), self.format, Padding(lower, upper, fill))
