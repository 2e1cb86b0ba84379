"""The geometry of a block that slides over an image, for operations that visit its taps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from opscope.engine.errors import GraphError


class Axis(NamedTuple):
    block: Any
    stride: int
    dilation: int
    before: int
    after: int

    def positions(self, size: Any) -> Any:
        return (size - self.extent(1)) // self.stride + 1

    def extent(self, positions: Any) -> Any:
        """The least size that has so many positions."""
        span = (positions - 1) * self.stride + (self.block - 1) * self.dilation + 1
        return span - self.before - self.after


class Sliding(NamedTuple):
    """An empty field means its default. `pads` has every axis's start, then every axis's end."""

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()

    def axes(self, block: Sequence[Any]) -> list[Axis]:
        rank = len(block)
        strides, dilations = self.strides or (1,) * rank, self.dilations or (1,) * rank
        pads = self.pads or (0,) * 2 * rank
        for name, values, count, least in (
            ("kernel sizes", block, rank, 1),
            ("strides", strides, rank, 1),
            ("dilations", dilations, rank, 1),
            ("pads", pads, 2 * rank, 0),
        ):
            if len(values) != count or any(isinstance(x, int) and x < least for x in values):
                raise GraphError(f"expected {count} {name} of at least {least}, found {values}")
        return list(map(Axis, block, strides, dilations, pads[:rank], pads[rank:]))
