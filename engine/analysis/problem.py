"""Something wrong with a model, and how to put it right."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from opscope.engine.errors import InternalError
from opscope.engine.graph.model import Model


@dataclass(frozen=True)
class Repair:
    """An evident fix, which is applied like any other edit."""

    title: str
    change: Callable[[Model], Model]


@dataclass(frozen=True)
class Problem:
    """An error is a provable fault. `node` is None for a problem of the whole model.

    `causes` names the nodes, constants and inputs to blame, and `path` the nodes that lie between
    them and `node`. A warning with a `failure` says that Opscope failed and left `node` unchecked.
    """

    severity: Literal["error", "warning"]
    node: str | None
    message: str
    causes: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    repair: Repair | None = field(default=None, compare=False)
    failure: InternalError | None = field(default=None, compare=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "severity": self.severity,
            "node": self.node,
            "message": self.message,
            "causes": list(self.causes),
            "repair": self.repair and self.repair.title,
            **({"failure": {"log": self.failure.log}} if self.failure else {}),
        }
