"""The revision before the last edit, as something to compare with."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

from opscope.engine.compare.references import Reference
from opscope.engine.compare.sides import Run
from opscope.engine.compare.targets import OtherModel
from opscope.engine.editing.adapting import AdaptInput
from opscope.engine.editing.base import Edit
from opscope.engine.editing.history import History
from opscope.engine.errors import EditError


@dataclass(eq=False)
class PreviousRevision(OtherModel):
    """If `edit` moved an input's preparation into the model, numpy does it for the old one."""

    edit: Edit | None = None

    def reference(self, run: Run, wait: Callable[[], None]) -> Reference:
        if isinstance(edit := self.edit, AdaptInput) and edit.name in run.feeds:
            run.look_inside()  # or only the copy would
            run = copy.copy(run)
            run.feeds = {**run.feeds, edit.name: edit.as_before(self.model, run.feeds[edit.name])}
            reference = super().reference(run, wait)
            inputs = {a: b for a, b in reference.inputs.items() if a != edit.name}
            return replace(reference, inputs=inputs)
        return super().reference(run, wait)


def previous_revision(history: History, position: int) -> PreviousRevision:
    """The one before `position` edits were applied."""
    if not 0 < position < len(history.revisions):
        raise EditError("there is no edit yet, and so no revision before it")
    before, after = history.revisions[position - 1 : position + 1]
    return PreviousRevision("the revision before", before.model, edit=after.edit)
