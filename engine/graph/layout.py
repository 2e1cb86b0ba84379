"""A tensor's type, size, format and padding."""

from __future__ import annotations

from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.graph.dims import Dim, Expr, Shape, Unknown, format_shape, product
from opscope.engine.graph.memory_format import PLAIN, PLAIN_FORMATS


class Padding(NamedTuple):
    """Unused elements before and after each axis. No amounts at all means no padding."""

    lower: tuple[int, ...] = ()
    upper: tuple[int, ...] = ()
    fill: float = 0.0

    def __bool__(self) -> bool:
        return any(self.lower) or any(self.upper)

    def merge(self, other: Padding) -> Padding:
        """The larger amount on each side of each axis. A fill value that was set is kept."""
        lower = tuple(map(max, zip_longest(self.lower, other.lower, fillvalue=0)))
        upper = tuple(map(max, zip_longest(self.upper, other.upper, fillvalue=0)))
        return Padding(lower, upper, self.fill or other.fill)

    def amounts(self, rank: int) -> list[tuple[int, int]]:
        """(lower, upper) for each of `rank` axes."""
        zeros = (0,) * rank
        return list(zip((self.lower + zeros)[:rank], (self.upper + zeros)[:rank], strict=True))


NO_PADDING = Padding()


class Layout(NamedTuple):
    """`dtype` is None when the type is unknown, and `shape` when the rank is.

    `container` is "sequence", "optional", "optional sequence" or "map" for a value that is not a
    bare tensor; the other fields then describe its elements.
    """

    dtype: np.dtype[Any] | None
    shape: Shape | None
    format: str = PLAIN
    padding: Padding = NO_PADDING
    container: str = ""

    def __eq__(self, other: object) -> bool:
        # numpy reads None as float64, so the tuples' own comparison would confuse the two.
        return (
            isinstance(other, Layout)
            and (self.dtype is None) == (other.dtype is None)
            and tuple.__eq__(self, other)
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return tuple.__hash__(self)

    @property
    def dims(self) -> tuple[int | str | None, ...] | None:
        """The shape in plain Python: text for a symbolic size, None for an unknown one."""
        if self.shape is None:
            return None
        return tuple(
            None if isinstance(dim, Unknown) else str(dim) if isinstance(dim, Expr) else dim
            for dim in self.shape
        )

    @property
    def element_count(self) -> Dim:
        return Unknown("the rank is unknown") if self.shape is None else product(self.shape)

    @property
    def is_plain(self) -> bool:
        return self.format in PLAIN_FORMATS and not self.padding

    @property
    def type_name(self) -> str | None:
        return None if self.dtype is None else type_name(self.dtype)

    def without_padding(self) -> Layout:
        return self._replace(padding=NO_PADDING) if self.padding != NO_PADDING else self

    def to_json(self) -> dict[str, Any]:
        amounts = self.padding.amounts(len(self.shape or ()))
        return {
            "dtype": self.type_name,
            "dims": None if self.dims is None else list(self.dims),
            "format": self.format,
            "padding": {
                "lower": [lower for lower, _ in amounts],
                "upper": [upper for _, upper in amounts],
            },
        }

    def __str__(self) -> str:
        """The sizes, then the type, format and padding where they are not the plain ones."""
        if self.container.endswith("map"):
            return self.container.replace("sequence map", "sequence of maps")
        parts = [f"{self.container} of"] if self.container else []
        parts.append(format_shape(self.shape))
        if self.type_name not in (None, "float32"):
            parts.append(str(self.type_name))
        if self.format not in PLAIN_FORMATS:
            parts.append(self.format)
        if self.padding:
            amounts = self.padding.amounts(len(self.shape or ()))
            parts.append("pad " + ",".join(f"{a}:{b}" if a != b else str(a) for a, b in amounts))
        return " ".join(parts)


@cache
def type_name(dtype: np.dtype[Any]) -> str:
    """numpy's name for the type. Strings are held in arrays of objects."""
    return "string" if dtype.kind in "OUS" else dtype.name
