"""Where the elements of a batch of images lie in a flat buffer."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Offsets: TypeAlias = npt.NDArray[np.int64]


def outer_sum(axes: Iterable[npt.ArrayLike]) -> Offsets:
    """Every sum of one offset from each axis, the last axis varying fastest."""
    return reduce(np.add.outer, axes, np.zeros(1, np.int64)).astype(np.int64, copy=False).ravel()


def table(*columns: Any) -> Offsets:
    """Columns, or numbers to repeat, side by side."""
    stacked = np.stack(np.broadcast_arrays(*columns), -1)
    return stacked.astype(np.int64, copy=False).reshape(-1, len(columns))


@dataclass(frozen=True)
class Grid:
    """`shape` is (batch, channels, *sizes), and `lanes` channels lie side by side.

    One lane is row-major order, a vector's worth is a blocked format, and as many lanes as channels
    is channels-last. `margins` holds (lower, upper) for each axis; the lower margin of the channels
    is a multiple of `lanes`.
    """

    shape: tuple[int, ...]
    lanes: int
    margins: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, shape: tuple[int, ...], lanes: int, around: Iterable[tuple[int, int]] = ()) -> Grid:
        """A grid with margins `around` its images only."""
        return cls(shape, lanes, ((0, 0), (0, 0), *(tuple(around) or [(0, 0)] * len(shape[2:]))))

    @cached_property
    def extents(self) -> tuple[int, ...]:
        """The buffer's shape: items, blocks of channels, the sizes, and lanes."""
        batch, channels, *sizes = (
            size + sum(sides) for size, sides in zip(self.shape, self.margins, strict=True)
        )
        return batch, -(-channels // self.lanes), *sizes, self.lanes

    @cached_property
    def steps(self) -> tuple[int, ...]:
        """From one item, one block, and one place along each axis to the next."""
        return tuple(math.prod(self.extents[axis + 1 :]) for axis in range(len(self.shape)))

    @cached_property
    def origin(self) -> int:
        lower = [sides[0] for sides in self.margins]
        lower[1] //= self.lanes
        return sum(amount * step for amount, step in zip(lower, self.steps, strict=True))

    def channel(self, index: Any) -> Any:
        """How far a channel lies from the first."""
        return index // self.lanes * self.steps[1] + index % self.lanes

    def items(self) -> Offsets:
        return self.origin + np.arange(self.shape[0]) * self.steps[0]

    def places(self, indices: Iterable[Any]) -> Offsets:
        """The offsets within an image of every combination of these indices along its axes."""
        pairs = zip(indices, self.steps[2:], strict=False)
        return outer_sum(np.asarray(along, np.int64) * step for along, step in pairs)

    def has_room(self, around: Iterable[tuple[int, int]]) -> bool:
        pairs = zip(self.margins[2:], around, strict=True)
        return all(have[0] >= need[0] and have[1] >= need[1] for have, need in pairs)
