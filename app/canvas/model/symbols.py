"""Short names for symbolic sizes, so that a layout fits on its edge."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opscope.engine.graph.graph import Graph

_LONGEST = 7
_WORD = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+|\d+")


class Abbreviations:
    """`sequence_length` becomes `seq`, unless another of the model's symbols would too."""

    def __init__(self, symbols: Iterable[str]) -> None:
        short = {symbol: _shortened(symbol) for symbol in symbols}
        uses = Counter(short.values())
        self._short = {k: v for k, v in short.items() if v != k and uses[v] == 1}
        names = "|".join(map(re.escape, sorted(self._short, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<![\w.])(?:{names})(?![\w.])")

    @classmethod
    def of(cls, graph: Graph) -> Abbreviations:
        dims = (dim for layout in graph.inputs.values() for dim in layout.dims or ())
        return cls({dim for dim in dims if isinstance(dim, str)})

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda m: self._short[m[0]], text) if self._short else text


def _shortened(symbol: str) -> str:
    words = _WORD.findall(symbol)
    if len(symbol) <= _LONGEST or not words:
        return symbol
    if words[-1].isdigit() and len(words) > 1:
        return words[-2][:3].lower() + words[-1]
    return words[0] if len(words[0]) < _LONGEST else words[0][:3]
