"""Choosing which of a file's signatures is drawn and run."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opscope.engine.editing.base import Edit, Recorded
from opscope.engine.errors import NotFoundError
from opscope.engine.graph.model import Function, Model
from opscope.engine.graph.signatures import SIGNATURE, signatures_of


@dataclass(frozen=True)
class UseSignature(Edit):
    """The graph that was in use keeps its edits, and variables keep their contents."""

    name: str

    recorded_as = Recorded("use_signature", ("name",))

    @property
    def title(self) -> str:
        return f"Use the signature {self.name}"

    def apply(self, model: Model) -> Model:
        names = signatures_of(model)
        if self.name not in names:
            known = ", ".join(f"'{name}'" for name in names) or "none"
            raise NotFoundError(f"no signature is named '{self.name}'; the model has {known}")
        functions = {**model.functions, (SIGNATURE, names[0]): Function(model.graph, {})}
        graph = functions.pop((SIGNATURE, self.name)).body
        metadata = {**model.metadata, SIGNATURE: self.name}
        return replace(model, graph=graph, functions=functions, metadata=metadata)
