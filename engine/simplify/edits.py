"""The edits. They import the compiler only when applied, since that takes a while."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opscope.engine.analysis.trace import Rewrite
from opscope.engine.editing.base import Recorded, WholeModelEdit
from opscope.engine.editing.opsets import require_onnx
from opscope.engine.failures import own_failures
from opscope.engine.graph.model import Model


@dataclass(frozen=True)
class Simplify(WholeModelEdit):
    recorded_as = Recorded("simplify")

    @property
    def title(self) -> str:
        return "Simplify"

    def explained(self, model: Model) -> tuple[Model, Sequence[Rewrite]]:
        from opscope.engine.simplify.simplifier import simplified

        require_onnx(model, "can be simplified")
        with own_failures("simplifying the model"):
            return simplified(model)
