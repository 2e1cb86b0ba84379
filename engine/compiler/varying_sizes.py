"""Which sizes of a model's inputs vary from run to run, so that one program can serve them all."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opscope.engine.graph.dims import Dim, symbol
from opscope.engine.graph.layout import Layout

Layouts = Mapping[str, Layout]


def generalised(earlier: Layouts, now: Layouts) -> dict[str, Layout] | None:
    """`now`, with a symbol for each size that has changed; None if more than sizes have.

    Sizes that have changed alike share a symbol. A size of 0 or 1 stays as it is, since operations
    treat those apart: a decoder's one new token keeps most of its tensors in planned memory.
    """
    if earlier.keys() != now.keys():
        return None
    symbols: dict[tuple[Dim, Dim], Dim] = {}
    general = {}
    for name, layout in now.items():
        old, new = earlier[name].shape, layout.shape
        if layout.container or old is None or new is None:
            return None
        if layout.dtype != earlier[name].dtype or len(old) != len(new):
            return None
        shape = tuple(
            size
            if size in (before, 0, 1)
            else symbols.setdefault((before, size), symbol(f"size_{len(symbols)}"))
            for before, size in zip(old, new, strict=True)
        )
        general[name] = layout._replace(shape=shape)
    return general if symbols else None


def covers(general: Layouts, feeds: Mapping[str, Any]) -> bool:
    """Whether a program for these layouts serves the feeds."""
    if general.keys() != feeds.keys():
        return False
    bound: dict[Dim, int] = {}
    for name, value in feeds.items():
        layout: Any = general[name]
        if value.dtype != layout.dtype or value.ndim != len(layout.shape):
            return False
        for wanted, size in zip(layout.shape, value.shape, strict=True):
            if type(wanted) is int:
                if wanted != size:
                    return False
            elif size < 2 or bound.setdefault(wanted, size) != size:
                return False
    return True
