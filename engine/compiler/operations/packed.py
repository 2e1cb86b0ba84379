"""Weights in the order in which a kernel reads them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels.simd import W

PACKED = f"packed{W}o"


class Packed(Stored):
    """Its logical form, which only a viewer asks for, is the `original` with its padding."""

    __slots__ = ("_pad", "original")

    def __init__(
        self, buffer: Array, layout: Layout, original: Array, pad: Callable[[Array], Array]
    ) -> None:
        super().__init__(buffer, layout)
        self.original, self._pad = original, pad

    def spare(self) -> Array:
        """Where the logical form is padding."""
        return ~np.isnan(self._pad(np.full_like(self.original, np.nan))).reshape(self.shape)

    def logical(self) -> Array:
        return self._pad(self.original).reshape(self.shape)
