"""A tensor as it lies in memory, when that is not plain row-major order."""

from __future__ import annotations

from typing import Any, TypeAlias, cast

import numpy as np
import numpy.typing as npt

from opscope.engine.graph.layout import Layout
from opscope.engine.graph.memory_format import FORMATS, PLAIN_FORMATS

Array: TypeAlias = npt.NDArray[Any]


class Stored:
    """`buffer` has an axis for each letter of the format's order, with padding and spare lanes.

    Ranks below 4 fill b, f, y, x from the left. Spare lanes hold 0.
    """

    __slots__ = ("__weakref__", "buffer", "dtype", "layout", "shape")

    def __init__(self, buffer: Array, layout: Layout) -> None:
        self.buffer, self.layout = buffer, layout
        self.shape = cast(tuple[int, ...], layout.shape)
        self.dtype = buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @classmethod
    def from_logical(cls, array: Array, layout: Layout) -> Stored:
        """Lay `array` out in the format and with the padding of `layout`."""
        layout = layout._replace(dtype=array.dtype, shape=array.shape)
        sizes, padded, inside = _geometry(layout)
        spec = FORMATS[layout.format]
        plain = layout.format in PLAIN_FORMATS
        full = np.zeros(padded if plain else spec.extents(padded), array.dtype)
        if layout.padding.fill:
            full[tuple(map(slice, padded))] = layout.padding.fill
        full[inside] = array.reshape(sizes)
        if plain:
            return cls(full, layout)
        lengths = spec.split(full.shape)
        order = [list(lengths).index(axis) for axis in spec.order]
        split = full.reshape(tuple(lengths.values()))
        return cls(np.ascontiguousarray(split.transpose(order)), layout)

    def logical(self) -> Array:
        """The elements in row-major order."""
        _, padded, inside = _geometry(self.layout)
        full = self.buffer
        if self.layout.format not in PLAIN_FORMATS:
            spec = FORMATS[self.layout.format]
            extents = spec.extents(padded)
            order = [spec.order.index(axis) for axis in spec.split(extents)]
            full = full.transpose(order).reshape(extents)
        return np.ascontiguousarray(full[inside]).reshape(self.shape)


# What an edge carries in a run. A list is a sequence; None is an omitted operand or empty optional.
Value: TypeAlias = Array | Stored | list[Any] | None


def memory_of(value: Any) -> Any:
    return value.buffer if isinstance(value, Stored) else value


def _geometry(layout: Layout) -> tuple[tuple[int, ...], tuple[int, ...], tuple[slice, ...]]:
    """The sizes of at least four axes, the same with padding, and where the elements lie."""
    sizes = cast(tuple[int, ...], layout.shape)
    sizes += (1,) * (4 - len(sizes))
    amounts = list(zip(sizes, layout.padding.amounts(len(sizes)), strict=True))
    padded = tuple(lower + size + upper for size, (lower, upper) in amounts)
    return sizes, padded, tuple(slice(lower, lower + size) for size, (lower, _) in amounts)
