"""Shares numpy's work on a large tensor between two threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_T = TypeVar("_T")
_LARGE = 1 << 22  # elements that are worth a second thread


def map_paired(function: Callable[[Any], _T], items: Iterable[Any], elements: int) -> list[_T]:
    """`elements` is the size of the tensor that the items cover."""
    if elements <= _LARGE:
        return list(map(function, items))
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, items))
