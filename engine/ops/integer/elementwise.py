"""Arithmetic and activations on codes. Each is a function of one or two codes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.scaling import round_away
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.code_tables import look_up, look_up_pairs
from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_plain
from opscope.engine.ops.integer.coded import BYTES, Coded, centred
from opscope.engine.ops.integer.fixed_point import (
    Multiplier,
    bit_length,
    divided,
    halved,
    inverse_root,
    reciprocal,
    saturated,
    times,
    wrapped,
)


@dataclass(frozen=True, eq=False)
class Pointwise(Coded):
    """`steps` maps the operands' steps from their zero points to the output's.

    A large tensor of bytes is looked up in a table of all the answers.
    """

    uniform_operands: ClassVar[int] = 1

    def steps(self, *args: Any) -> Array:
        raise NotImplementedError

    def check(self, *codes: Array) -> None:
        """Raises `GraphError` for codes that it has no answer to."""

    @cached_property
    def scales(self) -> list[float]:
        """The operands' and then the result's, in float64 as multipliers are worked out."""
        return [float(scaling.scale) for scaling in (*self.given, self.wanted)]

    @cached_property
    def ratio(self) -> Multiplier:
        return Multiplier.of(self.scales[0] / self.scales[-1])

    @cached_property
    def _table(self) -> Array:
        every = np.arange(256, dtype=np.uint8)
        grid = np.meshgrid(*(every.view(s.dtype) for s in self.given), indexing="ij", sparse=True)
        return readable(self._computed(grid).view(np.uint8))

    def _computed(self, values: Any) -> Array:
        return self.finished(self.steps(*map(centred, values, self.given)))

    def _uses_table(self, *values: Array) -> bool:
        alike = all(x.dtype in BYTES and x.shape == values[0].shape for x in values)
        return alike and self.wanted.dtype in BYTES and values[0].size > 64 * len(values) ** 4

    def replays(self, ctx: Context, *values: Any) -> bool:
        return self._uses_table(*values) and type(self).check is Pointwise.check

    def compute(self, ctx: Context, shape: tuple[int, ...], *values: Array) -> Array:
        self.check(*values)
        if not self._uses_table(*values):
            return self._computed(values)
        out, ctx.kernel = ctx.empty(shape, self.wanted.dtype), "table of codes"
        flat = [readable(x).view(np.uint8) for x in values]
        function = look_up if len(values) == 1 else look_up_pairs
        ctx.launch(partial(function, self._table, *flat, out.reshape(-1).view(np.uint8)))
        return out


@dataclass(frozen=True, eq=False)
class Converted(Coded):
    """From real values to codes, or back."""

    family: ClassVar[Family] = "quantisation"
    moves_data: ClassVar[bool] = False
    keeps_scale: ClassVar[bool] = False

    @property
    def kind(self) -> str:
        return "dequantise" if self.output is None else "quantise"


@dataclass(frozen=True, eq=False)
class Requantised(Pointwise, Converted):
    def steps(self, x: Array) -> Array:
        return self.ratio(x)


@dataclass(frozen=True, eq=False)
class Rectified(Pointwise):
    """A ReLU, or a clamp."""

    def steps(self, x: Array) -> Array:
        high = np.inf if self.core.function == "relu" else self.core.beta
        ends = self.wanted.codes(np.array([self.core.alpha, high]))
        return np.clip(self.ratio(x), *centred(ends, self.wanted))


@dataclass(frozen=True, eq=False)
class Leaky(Pointwise):
    def steps(self, x: Array) -> Array:
        slope = self.scales[0] * float(np.float32(self.core.alpha)) / self.scales[1]
        return np.where(x < 0, int(np.sign(slope)) * Multiplier.of(abs(slope))(x), self.ratio(x))


@dataclass(frozen=True, eq=False)
class Magnitude(Pointwise):
    def steps(self, x: Array) -> Array:
        return self.ratio(np.abs(x))


@dataclass(frozen=True, eq=False)
class HardSwish(Pointwise):
    """x times a gate from 0 to 1, each worked out in 16 bits."""

    def steps(self, x: Array) -> Array:
        fine, x = self.given[0].scale / np.float32(128), x << 7
        result, gating = (Multiplier.of(fine / s) for s in (self.wanted.scale, 3 / 32768))
        gate = times(saturated(x << max(gating.exponent - 1, 0), 16), gating.short(), 16)
        gate = saturated(gate << 1, 16) if gating.exponent > 0 else halved(gate, -gating.exponent)
        product = divided((gate + (1 << 15) >> 1) * times(x, result.short(), 16), 1 << 15)
        return halved(product << max(result.exponent, 0), max(-result.exponent, 0))


@dataclass(frozen=True, eq=False)
class _OfPositives(Pointwise):
    def check(self, *codes: Array) -> None:
        if (codes[0] < self.given[0].zero_point).any():
            raise GraphError("it has no code for the root of a negative number", [(0, None)])


@dataclass(frozen=True, eq=False)
class Root(_OfPositives):
    def steps(self, x: Array) -> Array:
        real = np.sqrt(np.maximum(x, 0).astype(np.float32) * self.given[0].scale)
        return (real / self.wanted.scale).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Tabulated(Pointwise):
    """Bytes get the real function, rounded. Wider codes are interpolated between 513 samples."""

    def sampled(self, x: Array) -> Array:
        """In the type of x. The device's library rounds once, so this goes through float64."""
        y = run_plain(self.real, Context(), x.astype(np.float64)).astype(x.dtype)
        if self.kind == "sigmoid":
            return 1 / (1 + np.exp(-x.astype(np.float64)).astype(x.dtype))
        if self.kind == "rsqrt":
            y = 1 / np.sqrt(x)
        ends = (
            centred(np.array(self.wanted.limits), self.wanted).astype(x.dtype) * self.wanted.scale
        )
        beyond = {"log": ends[0], "rsqrt": ends[1]}.get(self.kind)
        return y if beyond is None else np.where(x > 0, y, beyond)

    @cached_property
    def _samples(self) -> Array:
        ends = np.array([-32768, 32767])
        spans = (centred(ends, s).astype(np.float32) * s.scale for s in (*self.given, self.wanted))
        return sample_table(self.sampled, *spans)

    def steps(self, x: Array) -> Array:
        if self.given[0].dtype not in BYTES:
            return (
                interpolated(self._samples, x + self.given[0].zero_point) - self.wanted.zero_point
            )
        real = self.sampled(x.astype(np.float32) * self.given[0].scale)
        return round_away(np.clip(real * (1 / self.wanted.scale), -1e6, 1e6)).astype(np.int64)


def sample_table(function: Any, domain: Array, reach: Array) -> Array:
    """Each sample is moved by half of the error that interpolation makes just after it."""
    step, gain = (domain[1] - domain[0]) / 512, 65536 / (reach[1] - reach[0])
    places = domain[0] + np.arange(513, dtype=domain.dtype) * step
    values, middles = function(places) * gain, function(places[:-1] + step / 2) * gain
    samples = round_away(values[:-1])
    errors = round_away((values[1:] + samples) / 2) - round_away(middles)
    table = np.append(samples - round_away(errors / 2), round_away(function(domain[1:]) * gain))
    return saturated(np.nan_to_num(table, nan=32767), 16).astype(np.int64)


def interpolated(table: Array, codes: Array) -> Array:
    below = (codes >> 7) + 256
    slope = wrapped(table[below + 1] - table[below], 16)
    return wrapped(table[below] + (slope * (codes & 127) + 64 >> 7), 16)


@dataclass(frozen=True, eq=False)
class InverseRoot(Tabulated, _OfPositives):
    def steps(self, x: Array) -> Array:
        if self.given[0].dtype not in BYTES:
            return super().steps(x)
        root, fine = inverse_root(np.maximum(x, 0)), 20
        inverse = Multiplier(root.fraction, root.exponent + fine)(np.int64(1))
        unit = Multiplier.of(1 / float(np.sqrt(self.given[0].scale) * self.wanted.scale))
        return np.where(x == 0, 1 << 16, Multiplier(unit.fraction, unit.exponent - fine)(inverse))


def _logistic_samples() -> Array:
    """Of 24ths, in units of 2 ** -16, moved like those of `sample_table`. The last is just 1."""
    halves = 65536 / (1 + np.exp(-np.arange(513) / 48))
    errors = halves[1::2] - (halves[:-1:2] + halves[2::2]) / 2
    return np.append(np.round(halves[:-1:2] + errors / 2)[:255], [65535] * 2).astype(np.int64)


_LOGISTIC = _logistic_samples()


@dataclass(frozen=True, eq=False)
class Squashed(Tabulated):
    """The logistic function or tanh, which in 16 bits share one table."""

    @cached_property
    def _gain(self) -> tuple[int, int]:
        """A factor and a shift that take a step to units of 2 ** -12 / 3."""
        scale = float(self.given[0].scale)
        for shift in range(1 + (self.kind == "tanh")):
            if abs(np.log2(scale) + 12 - shift) < 1e-3:
                return 3 << shift, 0
        gain = scale * 4096 * 3
        shift = next((n for n in range(31) if gain * 2**n > 32767 / 2), 31)
        return int(min(gain * 2**shift, 2**31)), shift

    def steps(self, x: Array) -> Array:
        if self.given[0].dtype in BYTES:
            return super().steps(x)
        (factor, shift), bits = self._gain, 9 - (self.kind == "tanh")
        x = wrapped(x * factor + (1 << shift >> 1)) >> shift
        below, part = np.minimum(np.abs(x) >> bits, 255), np.abs(x) & (1 << bits) - 1
        y = (_LOGISTIC[below] << bits) + part * (_LOGISTIC[below + 1] - _LOGISTIC[below])
        if self.kind == "tanh":
            return np.where(x < 0, (1 << 23) - y - 1, y - (1 << 23)) + 128 >> 8
        y = np.where(below == 255, 0x7FFF << 10, y)
        return np.where(x < 0, (1 << 25) - y - 1, y) + 512 >> 10


@dataclass(frozen=True, eq=False)
class _OfTwo(Pointwise):
    uniform_operands: ClassVar[int] = 2

    def aligned(self, a: Array, b: Array, shift: int) -> tuple[Array, Array, float]:
        """Both on one scale, made finer by `shift` bits, and that scale before it was."""
        scales = self.scales[:2]
        common = 2 * max(scales)
        a, b = (Multiplier.of(s / common)(x << shift) for x, s in zip((a, b), scales, strict=True))
        return a, b, common


@dataclass(frozen=True, eq=False)
class Sum(_OfTwo):
    """Or difference. `by_shifts` asks to only shift, if all three scales are powers of two."""

    by_shifts: bool = False

    def steps(self, a: Array, b: Array) -> Array:
        sign, is_wide = -1 if self.kind == "sub" else 1, self.wanted.dtype not in BYTES
        powers = np.log2(self.scales)
        if is_wide and self.by_shifts and (np.abs(powers - powers.round()) < 1e-3).all():
            shifts = (powers[2] - powers[:2]).round().astype(np.int64)
            if shifts.min() >= 0:
                return halved(a, shifts[0]) + sign * halved(b, shifts[1])
        shift = 15 if is_wide else 20
        a, b, common = self.aligned(a, b, shift)
        return Multiplier.of(common / (2**shift * self.scales[-1]))(a + sign * b)


@dataclass(frozen=True, eq=False)
class SquaredGap(_OfTwo):
    def steps(self, a: Array, b: Array) -> Array:
        shift = 7 * (self.wanted.dtype in BYTES)
        a, b, common = self.aligned(a, b, shift)
        return Multiplier.of(common**2 / (4**shift * self.scales[-1]))((a - b) ** 2)


@dataclass(frozen=True, eq=False)
class Product(_OfTwo):
    def steps(self, a: Array, b: Array) -> Array:
        first, second, result = self.scales
        return Multiplier.of(first * second / result)(a * b)


@dataclass(frozen=True, eq=False)
class Sloped(Product):
    """PReLU."""

    def steps(self, x: Array, slope: Array) -> Array:
        return np.where(x < 0, super().steps(x, slope), self.ratio(x))


@dataclass(frozen=True, eq=False)
class Quotient(_OfTwo):
    def check(self, *codes: Array) -> None:
        if (codes[1] == self.given[1].zero_point).any():
            raise GraphError("it has no code for a division by zero", [(1, None)])

    def steps(self, a: Array, b: Array) -> Array:
        a, (inverse, shift) = a * np.sign(b), reciprocal(np.maximum(np.abs(b), 1), 31)
        headroom = 31 - bit_length(np.where(a < 0, ~a, a))
        unit = Multiplier.of(self.scales[0] / (self.scales[1] * self.scales[2]))
        quotient, right = times(a << headroom, inverse), shift + headroom - unit.exponent
        # For a tiny quotient LiteRT shifts by 32 bits or more, which x86 takes modulo 32.
        unshifted = times(quotient, unit.fraction)
        overrun = (unshifted >> (right & 31)) + (unshifted >= 0)
        return np.where(right > 31, overrun, Multiplier(unit.fraction, -right)(quotient))


@dataclass(frozen=True, eq=False)
class Compared(Coded):
    """Compares real values that are rounded to 256ths."""

    uniform_operands: ClassVar[int] = 2

    def compute(self, ctx: Context, shape: tuple[int, ...], *values: Array) -> Array:
        pairs = zip(values, self.given, strict=True)
        sides = (np.asarray(Multiplier.of(s.scale)(centred(x, s) << 8)) for x, s in pairs)
        return run_plain(self.real, ctx, *sides)
