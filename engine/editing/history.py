"""The revisions of a model, for undo and redo."""

from __future__ import annotations

from typing import NamedTuple

from opscope.engine.editing.base import Edit
from opscope.engine.errors import EditError
from opscope.engine.graph.model import Model


class Revision(NamedTuple):
    model: Model
    edit: Edit | None  # what led to it; None for the model as opened


class History:
    def __init__(self, model: Model) -> None:
        self.revisions = [Revision(model, None)]
        self.position = 0

    @property
    def model(self) -> Model:
        return self.revisions[self.position].model

    def push(self, edit: Edit, model: Model) -> None:
        self.position += 1
        self.revisions[self.position :] = [Revision(model, edit)]

    def go_to(self, position: int) -> None:
        if not 0 <= position < len(self.revisions):
            raise EditError(f"there is nothing to {'undo' if position < 0 else 'redo'}")
        self.position = position
