"""Standard forms of elementwise operations, products, reductions and normalisations."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opscope.engine.dialects.onnx.types import TYPE_NUMBERS
from opscope.engine.errors import UnsupportedError
from opscope.engine.formats.to_onnx.builder import Builder, emit
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.formula import FLOAT32, INT32, ints
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.elementwise.binary import Binary, Variadic, Where
from opscope.engine.ops.elementwise.cast import Cast, CastLike
from opscope.engine.ops.elementwise.unary import FRACTIONAL, Unary
from opscope.engine.ops.linear.einsum import Einsum
from opscope.engine.ops.linear.matmul import Gemm, MatMul
from opscope.engine.ops.linear.recurrent import GRU, LSTM, Recurrent
from opscope.engine.ops.linear.signal import DFT, STFT
from opscope.engine.ops.norm.normalize import LRN, BatchNorm, GroupNorm, MeanVarianceNorm
from opscope.engine.ops.norm.softmax import Softmax
from opscope.engine.ops.primitives import Power
from opscope.engine.ops.reduction.reduce import ArgExtreme, Cumulative, Reduce
from opscope.engine.ops.shape.padding import Pad

# Where ONNX's name is not the function's own in capitals.
_NAMES = {
    "less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual", "prelu": "PRelu",
    "bit_and": "BitwiseAnd", "bit_or": "BitwiseOr", "bit_xor": "BitwiseXor",
    "bit_not": "BitwiseNot", "is_nan": "IsNaN",
}  # fmt: skip
_SETTINGS = {
    "leaky_relu": ("alpha",),
    "elu": ("alpha",),
    "selu": ("alpha", "gamma"),
    "hard_sigmoid": ("alpha", "beta"),
}


def _operator(function: str) -> str:
    return _NAMES.get(function) or function.title().replace("_", "")


def _nearest_whole(op: Activation | Unary, f: Builder, x: Any) -> Any:
    return f.cast(f.unary("round_away", f(op, f.cast(x, FLOAT32))), x.dtype)


@emit.register
def _activation(op: Activation, f: Builder, x: Any) -> Any:
    match op.function:
        case "clamp":
            bounds = op.whole_bounds(x.dtype) if x.dtype.kind in "iu" else (op.alpha, op.beta)
            with np.errstate(over="ignore"):
                return f.node("Clip", x, *(Tensor.of(bound, x.dtype) for bound in bounds))
        case "sigmoid" | "tanh" if x.dtype.kind in "iu":
            return _nearest_whole(op, f, x)
        case "swish":
            return f.mul(x, f.node("Sigmoid", x if op.alpha == 1 else f.mul(x, op.alpha)))
        case "gelu_tanh":
            return f.node("Gelu", x, approximate="tanh")
    values = float(op.alpha), float(op.beta)
    settings: Any = dict(zip(_SETTINGS.get(op.function, ()), values, strict=False))
    return f.node(_operator(op.function), x, **settings)


@emit.register
def _unary(op: Unary, f: Builder, x: Any) -> Any:
    match op.function:
        case "floor" | "ceil" | "round" | "round_away" if x.dtype.kind in "iu":
            return x
        case function if function in FRACTIONAL and x.dtype.kind in "iu":
            return _nearest_whole(op, f, x)
        case "round_away":
            nearest = f.unary("round", x)
            away = f.add(x, f.mul(f.unary("sign", x), 0.5))
            return f.where(f.binary("equal", f.unary("abs", f.sub(x, nearest)), 0.5), away, nearest)
        case "is_finite":
            return f.unary("not", f.binary("or", f.unary("is_nan", x), f.unary("is_inf", x)))
        case "is_positive_inf" | "is_negative_inf" | "never":
            sides: Any = {
                f"detect_{side}": side in op.function for side in ("positive", "negative")
            }
            return f.node("IsInf", x, **sides)
        case "not" | "bit_not" if op.function == "not" or x.dtype == bool:
            return f.node("Not", f.cast(x, bool))
    return f.node(_operator(op.function), x)


@emit.register
def _binary(op: Binary, f: Builder, a: Any, b: Any) -> Any:
    match op.function:
        case "not_equal":
            return f.unary("not", f.binary("equal", a, b))
        case "floor_div":
            return f.div(f.sub(a, f.binary("mod", a, b)), b)
        case "fmod":
            return f.node("Mod", a, b, fmod=1)
        case "mod" if a.dtype.kind == "f":  # ONNX has it for whole numbers only
            rest = f.binary("fmod", a, b)
            is_opposed = f.binary("less", f.mul(f.unary("sign", rest), b), 0)
            return f.where(is_opposed, f.add(rest, b), rest)
        case "bit_and" | "bit_or" | "bit_xor" if a.dtype == bool:
            return f.binary(op.function.removeprefix("bit_"), a, b)
    return f.node(_operator(op.function), a, b)


@emit.register
def _variadic(op: Variadic, f: Builder, *operands: Any) -> Any:
    return f.node("Sum" if op.function == "add" else _operator(op.function), *operands)


@emit.register
def _where(op: Where, f: Builder, condition: Any, a: Any, b: Any) -> Any:
    if a.dtype == bool:
        return f.cast(f.where(condition, f.cast(a, INT32), f.cast(b, INT32)), bool)
    return f.node("Where", condition, a, b)


@emit.register
def _cast(op: Cast, f: Builder, x: Any) -> Any:
    return x if x.dtype == op.dtype else f.node("Cast", x, to=TYPE_NUMBERS[op.dtype])


@emit.register
def _cast_like(op: CastLike, f: Builder, x: Any, like: Any) -> Any:
    return f.cast(x, like.dtype)


@emit.register
def _power(op: Power, f: Builder, x: Any) -> Any:
    x = x if op.scale == 1 else f.mul(x, op.scale)
    x = x if op.shift == 0 else f.add(x, op.shift)
    return x if op.power == 1 else f.binary("pow", x, op.power)


@emit.register
def _matmul(op: MatMul, f: Builder, a: Any, b: Any) -> Any:
    a, b = (
        f.transpose(x, *range(x.ndim - 2), x.ndim - 1, x.ndim - 2) if turned and x.ndim > 1 else x
        for x, turned in ((a, op.transpose_a), (b, op.transpose_b))
    )
    return f.node("MatMul", a, b)


@emit.register
def _gemm(op: Gemm, f: Builder, *operands: Any) -> Any:
    return f.node(
        "Gemm",
        *operands,
        alpha=op.alpha,
        beta=op.beta,
        transA=op.transpose_a,
        transB=op.transpose_b,
    )


@emit.register
def _einsum(op: Einsum, f: Builder, *operands: Any) -> Any:
    return f.node("Einsum", *operands, equation=op.equation)


@emit.register
def _fourier(op: DFT, f: Builder, *operands: Any) -> Any:
    return f.node("DFT", *operands, inverse=op.inverse, onesided=op.onesided)


@emit.register
def _frame_spectra(op: STFT, f: Builder, *operands: Any) -> Any:
    return f.node("STFT", *operands, onesided=op.onesided)


@emit.register
def _reduce(op: Reduce, f: Builder, x: Any, axes: Any = None) -> Any:
    if x.dtype == bool:
        return f.cast(f(op, f.cast(x, INT32), axes), bool)
    axes, op_type = f.index_list(axes), f"Reduce{_operator(op.function)}"
    return f.node(op_type, x, axes, keepdims=op.keep_dims, noop_with_empty_axes=op.noop_if_empty)


@emit.register
def _arg_extreme(op: ArgExtreme, f: Builder, x: Any) -> Any:
    op_type = "ArgMax" if op.largest else "ArgMin"
    return f.node(op_type, x, axis=op.axis, keepdims=op.keep_dims, select_last_index=op.last)


@emit.register
def _cumulative(op: Cumulative, f: Builder, x: Any, axis: Any) -> Any:
    axis = f.reshape(f.cast(axis))
    return f.node(f"Cum{op.function.title()}", x, axis, exclusive=op.exclusive, reverse=op.reverse)


@emit.register
def _softmax(op: Softmax, f: Builder, x: Any) -> Any:
    return f.node(_operator(op.function), x, axis=op.axis)


@emit.register
def _batch_norm(op: BatchNorm, f: Builder, *operands: Any) -> Any:
    return f.node("BatchNormalization", *operands, epsilon=op.epsilon)


@emit.register
def _group_norm(op: GroupNorm, f: Builder, *operands: Any) -> Any:
    return f.node("GroupNormalization", *operands, num_groups=op.groups, epsilon=op.epsilon)


@emit.register
def _mean_variance_norm(op: MeanVarianceNorm, f: Builder, x: Any, axes: Any = None) -> Any:
    mean = Reduce("mean", noop_if_empty=axes is not None)
    centred = f.sub(x, f(mean, x, axes))
    if not op.scales:
        return centred
    variance = f(mean, f.mul(centred, centred), axes)
    if op.under_root:
        return f.div(centred, f.unary("sqrt", f.add(variance, op.epsilon)))
    return f.div(centred, f.add(f.unary("sqrt", variance), op.epsilon))


@emit.register
def _local_response(op: LRN, f: Builder, x: Any) -> Any:
    if op.axes == (1,) and op.size % 2 and x.ndim == 4:
        return f.node("LRN", x, size=op.size, alpha=op.alpha, beta=op.beta, bias=float(op.bias))
    total = f.mul(x, x)
    for axis in op.axes:
        padded = f(Pad(), total, ints([(op.size - 1) // 2, op.size // 2]), None, ints([axis]))
        total = f.cut(padded, axis, op.size - 1)
        for start in range(op.size - 1):
            total = f.add(total, f.cut(padded, axis, start, start + 1 - op.size))
    total = f.add(f.mul(total, op.alpha / op.size ** len(op.axes)), op.bias)
    return f.div(x, f.binary("pow", total, op.beta))


@emit.register
def _recurrent(op: Recurrent, f: Builder, *operands: Any) -> Any:
    names = tuple(function.name.title() for function in op.activations)
    if not set(names) <= {"Sigmoid", "Tanh", "Relu"}:
        raise UnsupportedError(f"it has the activations {', '.join(names)}")
    return f.node(
        type(op).__name__,
        *operands,
        outputs=3 if isinstance(op, LSTM) else 2,
        direction=op.direction,
        hidden_size=op.hidden_size,
        activations=names * (2 if op.direction == "bidirectional" else 1),
        clip=None if op.clip == math.inf else op.clip,
        linear_before_reset=op.linear_before_reset if isinstance(op, GRU) else None,
    )
