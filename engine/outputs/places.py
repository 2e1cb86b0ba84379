"""A tensor's name with a place in it, as in `logits[0,-1]` or `masks[0,:,10,20]`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from opscope.engine.errors import OpscopeError
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.stored import Array

_PLACED = re.compile(r"(.+)\[([-\d\s,:]+)\]", re.S)


def split_place(text: str, defines: Callable[[str], bool]) -> tuple[str, list[str]]:
    """A name that has brackets of its own is taken whole."""
    match = None if defines(text) else _PLACED.fullmatch(text)
    return (match[1], [part.strip() for part in match[2].split(",")]) if match else (text, [])


def part_at(name: str, value: Any, place: list[str]) -> Array:
    """Every axis stays, with a size of 1 where the place has a number."""
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OUSc" or not value.size:
        raise OpscopeError(f"'{name}' holds no real numbers to show")
    title = f"'{name}' is {format_shape(value.shape)}"
    if len(place) > value.ndim:
        raise OpscopeError(f"{title}, which is fewer axes than {len(place)}")
    cuts = []
    for axis, (text, size) in enumerate(zip(place, value.shape, strict=False)):
        if text == ":":
            cuts.append(slice(None))
        elif re.fullmatch(r"-?\d{1,18}", text) and -size <= int(text) < size:
            cuts.append(slice(int(text) % size, int(text) % size + 1))
        else:
            raise OpscopeError(f"{title}: axis {axis} takes 0 to {size - 1} or ':', not '{text}'")
    return np.asarray(value[tuple(cuts)])
