"""The keys and values that a file carries beside its graph."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opscope.engine.editing.base import Edit, Recorded
from opscope.engine.editing.rewiring import omit
from opscope.engine.errors import EditError, NotFoundError
from opscope.engine.graph.model import Model


@dataclass(frozen=True)
class SetMetadata(Edit):
    """A value of None removes the key."""

    key: str
    value: str | None

    recorded_as = Recorded("set_metadata", ("key", "value"))

    @property
    def title(self) -> str:
        return f"{'Remove' if self.value is None else 'Set'} the metadata {self.key}"

    def apply(self, model: Model) -> Model:
        if model.properties is None:
            raise EditError(
                "only an ONNX model has metadata to edit; export this one as ONNX first"
            )
        if not isinstance(self.key, str) or not self.key.strip():
            raise EditError("metadata needs a key")
        if self.value is None:
            if self.key not in model.properties:
                raise NotFoundError(f"the metadata has no key '{self.key}'")
            gone = {self.key}
            return replace(
                model, properties=omit(model.properties, gone), metadata=omit(model.metadata, gone)
            )
        if not isinstance(self.value, str):
            raise EditError(f"metadata is text, but '{self.key}' was given {self.value!r}")
        entry = {self.key: self.value}
        return replace(
            model, properties={**model.properties, **entry}, metadata={**model.metadata, **entry}
        )
