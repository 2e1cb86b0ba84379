"""Small unsigned codes packed into words, lowest bits first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, ceil_div
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import axis_index, expect_shape
from opscope.engine.ops.core.context import Context


def bit_fields(packed: Array, bits: int, axis: int = -1) -> Array:
    """Each byte's fields of 1, 2, 4 or 8 bits, lowest first, along a new axis at `axis`."""
    return np.stack([packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], axis)


def unpack_rows(packed: Array, bits: int) -> Array:
    """The last axis's bytes as consecutive fields of 1, 2, 4 or 8 bits."""
    return bit_fields(packed, bits).reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@dataclass(frozen=True)
class _Packing(Op):
    """Each `group_size` codes along `axis` are the digits of one number in base `radix`."""

    radix: int
    group_size: int = 1
    axis: int = -1

    family: ClassVar[Family] = "quantisation"
    is_quantised: ClassVar[bool] = False  # packing loses nothing

    def __post_init__(self) -> None:
        in_range = 2 <= self.radix <= 256 and 1 <= self.group_size < 63
        if not in_range or self.radix**self.group_size >= 2**63:
            raise GraphError(
                f"cannot pack groups of {self.group_size} codes that are below {self.radix}"
            )

    @property
    def _width(self) -> int:
        return (self.radix**self.group_size - 1).bit_length()

    @property
    def _digit_values(self) -> Array:
        return self.radix ** np.arange(self.group_size)

    def _resized(self, x: Any, size: Dim) -> list[Dim]:
        shape = list(x.shape)
        shape[axis_index(self.axis, x.ndim)] = size
        return shape

    def _words(self, count: Dim, word: np.dtype[Any]) -> Any:
        return ceil_div(ceil_div(count, self.group_size) * self._width, 8 * word.itemsize)


@dataclass(frozen=True)
class Pack(_Packing):
    word: np.dtype[Any] = np.dtype(np.uint8)

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (self.word,)

    def infer(self, x: Fact) -> Fact:
        count = x.shape[axis_index(self.axis, x.ndim)]
        return Fact.of(self.word, self._resized(x, self._words(count, self.word)))

    def run(self, ctx: Context, x: Array) -> Array:
        *rows, count = (codes := np.moveaxis(x, self.axis, -1)).shape
        groups = -(-count // self.group_size)
        digits = _pad_rows(codes, groups * self.group_size).reshape(*rows, groups, self.group_size)
        numbers = (digits @ self._digit_values).astype("<u8")[..., None].view(np.uint8)
        bits = np.unpackbits(numbers, -1, self._width, "little").reshape(
            *rows, groups * self._width
        )
        size = self._words(count, self.word) * self.word.itemsize
        words = _pad_rows(np.packbits(bits, -1, "little"), size).view(self.word)
        return np.ascontiguousarray(np.moveaxis(words, -1, self.axis))


@dataclass(frozen=True)
class Unpack(_Packing):
    """Operands: the words, and how many codes each row holds."""

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (np.uint8,)

    def _check(self, x: Any, count: Dim) -> None:
        if isinstance(count, int) and count < 0:
            raise GraphError(f"the count must not be negative, found {count}", [(1, None)])
        if x.dtype is not None:
            expect_shape(x, 0, "the packed words", self._resized(x, self._words(count, x.dtype)))

    def infer(self, x: Fact, count: Fact) -> Fact:
        (size,) = count.sizes()
        self._check(x, size)
        return Fact.of(np.uint8, self._resized(x, size))

    def run(self, ctx: Context, x: Array, count: Array) -> Array:
        self._check(x, size := count.item())
        raw = np.ascontiguousarray(np.moveaxis(x, self.axis, -1)).view(np.uint8)
        rows, groups = raw.shape[:-1], -(-size // self.group_size)
        bits = np.unpackbits(raw, -1, groups * self._width, "little")
        fields = np.packbits(bits.reshape(*rows, groups, self._width), -1, "little")
        digits = _pad_rows(fields, 8).view("<i8") // self._digit_values % self.radix
        codes = digits.reshape(*rows, groups * self.group_size)[..., :size]
        return np.ascontiguousarray(np.moveaxis(codes, -1, self.axis), np.uint8)


def _pad_rows(x: Array, size: int) -> Array:
    padded = np.zeros((*x.shape[:-1], size), x.dtype)
    padded[..., : x.shape[-1]] = x
    return padded
