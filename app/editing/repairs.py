"""Applies repairs on the model worker, and says what a run showed of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opscope.app.document import Document, Message

if TYPE_CHECKING:
    from opscope.engine.analysis.problem import Repair
    from opscope.engine.repairing import ApplyRepair, RepairAll


def apply_repair(document: Document, repair: Repair) -> None:
    from opscope.engine.repairing import ApplyRepair  # late: it would delay the start

    _apply(document, ApplyRepair(repair))


def repair_all(document: Document) -> None:
    from opscope.engine.repairing import RepairAll

    if document.snapshot:
        _apply(document, RepairAll(document.snapshot.analysis.opened))


def _apply(document: Document, edit: ApplyRepair | RepairAll) -> None:
    def tell() -> None:
        if lines := edit.report.lines:
            level = "warning" if edit.report.unchecked or edit.report.refused else "info"
            document.message.emit(Message(level, " ".join(lines)))

    document.change(lambda session: session.apply(edit), tell, "Repairing")
