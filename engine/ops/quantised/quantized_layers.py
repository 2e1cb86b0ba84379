"""Layers that take codes with their scales and zero points."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import filled
from opscope.engine.ops.core.formula import Derived, Formula
from opscope.engine.ops.core.traits import OUTPUT, Coding, Role
from opscope.engine.ops.core.values import is_float
from opscope.engine.ops.elementwise.cast import Cast
from opscope.engine.ops.linear.matmul import MatMul
from opscope.engine.ops.quantised.integer_products import IntegerConv, IntegerMatMul
from opscope.engine.ops.quantised.quantize import (
    FLOAT32,
    Dequantize,
    DynamicQuantize,
    Quantize,
)

_TO_FLOAT = Cast(FLOAT32)
_ONE = Tensor.of(1, FLOAT32)


def _step_of_sums(f: Formula, left: Any, right: Any) -> Any:
    """What one unit of a sum of products is worth. A vector on the left is one for each row."""
    if left.ndim == 1 and left.shape[0] != 1:
        left = f.reshape(left, -1, 1)
    return f.mul(f(_TO_FLOAT, left), f(_TO_FLOAT, right))


def _scaled(f: Formula, sums: Any, step: Any) -> Any:
    return f.mul(f(_TO_FLOAT, sums), step)


@dataclass(frozen=True)
class _CodesToCodes(Derived):
    """Operands: codes, scale and zero point of each factor, then the result's scale and zero."""

    family: ClassVar[Family] = "quantisation"
    widens: ClassVar[bool] = False
    roles: ClassVar[tuple[Role, ...]] = (
        "data",
        "scale",
        "zero point",
        "weights",
        "scale",
        "zero point",
        "scale",
        "zero point",
        "bias",
    )

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[7].dtype,)


@dataclass(frozen=True)
class QuantizedMatMul(_CodesToCodes):
    codings: ClassVar[tuple[Coding, ...]] = (
        Coding(0, 1, 2, -2),
        Coding(3, 4, 5, -1),
        Coding(OUTPUT, 6, 7),
    )
    kind: ClassVar[str] = "matmul"

    def formula(self, f: Formula, *operands: Any) -> Any:
        a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
        if any(x.dtype is not None and is_float(x.dtype) for x in (a, b)):
            left = f(Dequantize(-2, dtype=FLOAT32), a, a_scale, a_zero)
            right = f(Dequantize(-1, dtype=FLOAT32), b, b_scale, b_zero)
            return f(Quantize(precision=FLOAT32), f(MatMul(), left, right), scale, zero)
        step = f.div(_step_of_sums(f, a_scale, b_scale), f(_TO_FLOAT, scale))
        sums = f(IntegerMatMul(), a, b, a_zero, b_zero)
        return f(Quantize(), _scaled(f, sums, step), _ONE, zero)


@dataclass(frozen=True)
class QuantizedConv(_CodesToCodes):
    """An int32 bias may follow the other operands."""

    conv: Op

    codings: ClassVar[tuple[Coding, ...]] = (
        Coding(0, 1, 2),
        Coding(3, 4, 5, 0),
        Coding(OUTPUT, 6, 7),
    )
    kind: ClassVar[str] = "conv"

    def formula(self, f: Formula, *operands: Any) -> Any:
        x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = filled(operands, 9)
        sums = f(IntegerConv(self.conv), x, w, x_zero, w_zero, bias)
        step = f.reshape(f.div(f.mul(x_scale, w_scale), scale), -1)
        return f(Quantize(), f(Dequantize(axis=1), sums, step), _ONE, zero)


@dataclass(frozen=True)
class QuantizedGemm(Derived):
    """Operands: codes, scale and zero point of each matrix, then optionally an int32 bias and the
    result's scale and zero point. Without that scale, the result is float32.
    """

    alpha: float = 1.0
    transpose_a: bool = False
    transpose_b: bool = False

    family: ClassVar[Family] = "quantisation"
    kind: ClassVar[str] = "matmul"
    roles: ClassVar[tuple[Role, ...]] = (
        "data",
        "scale",
        "zero point",
        "weights",
        "scale",
        "zero point",
        "bias",
        "scale",
        "zero point",
    )

    @property
    def codings(self) -> tuple[Coding, ...]:
        return Coding(0, 1, 2), Coding(3, 4, 5, 0 if self.transpose_b else 1), Coding(OUTPUT, 7, 8)

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        scale, zero = filled(facts, 9)[7:]
        return (FLOAT32 if scale is None else (zero or facts[0]).dtype,)

    def formula(self, f: Formula, *operands: Any) -> Any:
        a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = filled(operands, 9)
        a = f.transpose(a, 1, 0) if self.transpose_a else a
        b = f.transpose(b, 1, 0) if self.transpose_b else b
        sums = f(IntegerMatMul(), a, b, a_zero, b_zero)
        sums = sums if bias is None else f.add(sums, bias)
        step = f.mul(f.mul(a_scale, Tensor.of(self.alpha, FLOAT32)), b_scale)
        if scale is None:
            return _scaled(f, sums, step)
        steps = _scaled(f, sums, f.div(step, scale))
        return f(Quantize(dtype=a.dtype if zero is None else None), steps, _ONE, zero)


@dataclass(frozen=True)
class ScaledMatMul(Derived):
    """Operands: a, b, their scales, and optionally their zero points and a bias. It gives reals."""

    family: ClassVar[Family] = "quantisation"
    widens: ClassVar[bool] = False
    codings: ClassVar[tuple[Coding, ...]] = (Coding(0, 2, 4, -2), Coding(1, 3, 5, -1))
    kind: ClassVar[str] = "matmul"
    roles: ClassVar[tuple[Role, ...]] = (
        "data",
        "weights",
        "scale",
        "scale",
        "zero point",
        "zero point",
        "bias",
    )

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[2].dtype,)

    def formula(self, f: Formula, *operands: Any) -> Any:
        a, b, a_scale, b_scale, a_zero, b_zero, bias = filled(operands, 7)
        sums = f(IntegerMatMul(), a, b, a_zero, b_zero)
        y = _scaled(f, sums, _step_of_sums(f, a_scale, b_scale))
        y = y if bias is None else f.add(y, f(_TO_FLOAT, bias))
        return y if a_scale.dtype is None else f(Cast(a_scale.dtype), y)


@dataclass(frozen=True)
class DynamicMatMul(Derived):
    """Operands: real a, which it quantises, b and its scale, and optionally its zero and a bias."""

    family: ClassVar[Family] = "quantisation"
    codings: ClassVar[tuple[Coding, ...]] = (Coding(1, 2, 3, -1),)
    kind: ClassVar[str] = "matmul"
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights", "scale", "zero point", "bias")

    def formula(self, f: Formula, a: Any, b: Any, b_scale: Any, *others: Any) -> Any:
        codes, scale, zero = f(DynamicQuantize(), a, outputs=3)
        return f(ScaledMatMul(), codes, b, scale, b_scale, zero, *others)


@dataclass(frozen=True)
class DynamicLSTM(Derived):
    """Operands: those of `layer`, with transposed codes as weights, then each scale and zero."""

    layer: Op

    family: ClassVar[Family] = "quantisation"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[0].dtype,) * 3

    @property
    def wrapped(self) -> Op:
        return self.layer

    def formula(self, f: Formula, x: Any, w: Any, r: Any, *others: Any) -> Any:
        x = f(Dequantize(), *f(DynamicQuantize(), x, outputs=3))
        w, r = self._weights(f, w, *others[5:7]), self._weights(f, r, *others[7:9])
        return f(self.layer, x, w, r, *others[:5], outputs=3)

    def _weights(self, f: Formula, codes: Any, scale: Any, zero: Any) -> Any:
        """There is a scale for each direction, or for each direction and column."""
        axes = (1, 2) if scale.ndim == 1 else (2,)
        scale, zero = (f.unsqueeze(x, *axes) for x in (scale, zero))
        rows = f(_TO_FLOAT, f.transpose(codes, 0, 2, 1))
        return f.mul(f.sub(rows, f(_TO_FLOAT, zero)), scale)


@dataclass(frozen=True)
class OnRealValues(Derived):
    """Runs `inner` on real values and, if there is a `result` coding, quantises what it gives.

    `arguments` says where each operand of `inner` is: at a position as it is, or coded.
    """

    inner: Op
    arguments: tuple[Coding | int, ...]
    result: Coding | None = None
    outputs: int = 1

    family: ClassVar[Family] = "quantisation"

    @property
    def codings(self) -> tuple[Coding, ...]:
        return tuple(x for x in (*self.arguments, self.result) if isinstance(x, Coding))

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (FLOAT32 if self.result is None else facts[self.codings[0].codes].dtype,)

    @property
    def wrapped(self) -> Op:
        return self.inner

    def role(self, slot: int) -> Role:
        places = [x.codes if isinstance(x, Coding) else x for x in self.arguments]
        return self.inner.role(places.index(slot)) if slot in places else super().role(slot)

    def formula(self, f: Formula, *operands: Any) -> Any:
        at: Any = dict(enumerate(operands)).get

        def real(argument: Coding | int) -> Any:
            if isinstance(argument, int):
                return at(argument)
            codes, scale, zero = map(at, argument[:3])
            return None if codes is None else f(Dequantize(), codes, scale, zero)

        y = f(self.inner, *map(real, self.arguments), outputs=self.outputs)
        if self.result is None:
            return y
        (dtype,) = self.result_types(*operands)
        return f(Quantize(dtype=dtype), y, *map(at, self.result[1:3]))
