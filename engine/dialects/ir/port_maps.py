"""How a layer's ports meet those of its body, held in attributes such as `port_map`.

An entry reads `input external=0 internal=2 axis=1`: the layer's first input feeds the body's third.
A back edge reads `edge from=1 to=0`, from an output of the body to one of its inputs.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from opscope.engine.errors import GraphError

# Each attribute that holds entries, and the body that they are about.
BODY_OF_MAP = {
    "port_map": "body",
    "back_edges": "body",
    "then_port_map": "then_body",
    "else_port_map": "else_body",
}


class Entry(NamedTuple):
    side: str
    fields: Mapping[str, Any]

    def __str__(self) -> str:
        return " ".join([self.side, *(f"{name}={value}" for name, value in self.fields.items())])

    def number(self, name: str, default: int | None = None) -> int:
        try:
            return int(self.fields.get(name, default))
        except (TypeError, ValueError):
            raise GraphError(f"expected a whole number as '{name}' in '{self}'") from None

    def position(self, name: str, count: int) -> int:
        if not 0 <= (value := self.number(name)) < count:
            raise GraphError(f"expected '{name}' below {count} in '{self}'")
        return value


def parse_entries(texts: Iterable[str]) -> list[Entry]:
    words = (text.split() for text in texts if text.strip())
    return [Entry(side, dict(pair.partition("=")[::2] for pair in rest)) for side, *rest in words]
