"""Where and why a run stops."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from opscope.engine.errors import OpscopeError

if TYPE_CHECKING:
    from opscope.engine.graph.model import Model
    from opscope.engine.graph.node import Node
    from opscope.engine.runtime.result import Slot

Reason = Literal["breakpoint", "nonfinite", "magnitude", "zeros", "check", "error"]


@dataclass(frozen=True)
class Stop:
    """A breakpoint or an error stops before `node`, and a condition just after it.

    `tensor` is the output that met the condition. `slots` holds the node's inputs and that output
    as they were, even if its subgraph has since returned.
    """

    reason: Reason
    node: str
    message: str
    tensor: str | None = None
    slots: Mapping[str, Slot] = field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True)
class Breakpoints:
    """Nodes go by name. No condition stops at a node that is `ignored`.

    `check` is a condition of the caller's own: given a node that has run and its outputs in logical
    order, it returns why to stop, or nothing.
    """

    nodes: frozenset[str] = frozenset()
    types: frozenset[str] = frozenset()
    nonfinite: bool = False
    magnitude: float | None = None
    zeros: bool = False
    ignored: frozenset[str] = frozenset()
    check: Callable[[Node, dict[str, Any]], str] | None = None

    @property
    def has_conditions(self) -> bool:
        return bool(self.nonfinite or self.zeros or self.check or self.magnitude is not None)

    def before(self, node: Node) -> Stop | None:
        if node.label in self.nodes or node.type in self.types:
            return Stop("breakpoint", node.label, f"breakpoint at '{node.label}'")
        return None


def unknown_type(model: Model, wanted: str) -> str:
    """A warning if no node has this type. It is no error, since an edit may yet add one."""
    types = sorted({node.type for _, node in model.walk()})
    if wanted in types:
        return ""
    spelled, asked = {each.lower(): each for each in types}, wanted.lower()
    holding = sorted((each for each in spelled if asked and asked in each), key=len)
    close = holding or difflib.get_close_matches(asked, spelled, 1)
    hint = f"; did you mean '{spelled[close[0]]}'?" if close else ""
    return f"no node has the type '{wanted}', so this breakpoint will not stop{hint}"


def parse_conditions(texts: Iterable[str]) -> dict[str, Any]:
    """Fields of `Breakpoints`, from words such as "nonfinite" and "above=1e4"."""
    conditions: dict[str, Any] = {}
    for text in texts:
        word, _, limit = (part.strip() for part in text.lower().partition("="))
        try:
            if word in ("nonfinite", "non-finite", "nan", "zeros") and not limit:
                conditions["zeros" if word == "zeros" else "nonfinite"] = True
            elif word == "above" and float(limit) >= 0:
                conditions["magnitude"] = float(limit)
            else:
                raise ValueError
        except ValueError:
            message = f"--stop-on takes nonfinite, zeros or above=LIMIT, not '{text}'"
            raise OpscopeError(message) from None
    return conditions
