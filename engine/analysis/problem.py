"""Something wrong with a model, and how to put it right."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from opscope.engine.errors import InternalError
from opscope.engine.graph.model import Model


class Claim(NamedTuple):
    """What a run must show of a repair that frees a size.

    `before` and `after` agree at the old sizes. `larger` is `after` at twice those, and gives each
    item its own result if `axes` has the batch axis of the inputs.
    """

    before: Model
    after: Model
    larger: Model
    axes: Mapping[str, int]


@dataclass(frozen=True)
class Repair:
    """An evident fix, which is applied like any other edit."""

    title: str
    change: Callable[[Model], Model]
    claim: Claim | None = None


@dataclass(frozen=True)
class Problem:
    """An error is a provable fault. `node` is None for a problem of the whole model.

    `causes` names the nodes, constants and inputs to blame, and `path` the nodes that lie between
    them and `node`. A warning with a `failure` says that Opscope failed and left `node` unchecked.
    `edited` are the causes that were changed or added since the model was opened.
    """

    severity: Literal["error", "warning"]
    node: str | None
    message: str
    causes: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    repair: Repair | None = field(default=None, compare=False)
    failure: InternalError | None = field(default=None, compare=False)
    edited: tuple[str, ...] = ()
    pins_a_size: bool = False

    @property
    def marked_causes(self) -> list[str]:
        return [f"{x} (edited)" if x in self.edited else x for x in self.causes]

    def to_json(self) -> dict[str, Any]:
        return {
            "severity": self.severity,
            "node": self.node,
            "message": self.message,
            "causes": list(self.causes),
            "edited": list(self.edited),
            "repair": self.repair and self.repair.title,
            **({"failure": {"log": self.failure.log}} if self.failure else {}),
        }
