"""What an edit of the whole model changed and why, under the verdict on its outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QHBoxLayout, QVBoxLayout, QWidget

from opscope.app.comparing.revision_check import RevisionCheck
from opscope.app.document import Message
from opscope.app.marks import Selection
from opscope.app.shell.window import Window
from opscope.app.theme import SPACING
from opscope.app.widgets.basic import button, counted, label
from opscope.app.widgets.table import Column, Table

if TYPE_CHECKING:
    from opscope.engine.analysis.trace import Rewrite
    from opscope.engine.editing.base import WholeModelEdit


class RewritesView(QWidget):
    def __init__(self, window: Window) -> None:
        super().__init__()
        self._document, self._check = window.document, RevisionCheck(window)
        self._rounds = False
        self.verdict = label(wrap=True)
        self.details = button(
            "Compare", lambda: window.commands.actions["compare.previous"].trigger()
        )
        self.table = Table(
            (
                Column(
                    "Change",
                    lambda r: "kept" if r.declined else r.rule,
                    130,
                    colour=lambda r: "muted" if r.declined else "changed",
                    icon=lambda r: "equal" if r.declined else "delta",
                ),
                Column("Why", lambda r: r.reason),
                Column("Nodes", lambda r: ", ".join(r.removed or r.added)),
            )
        )
        column, top = QVBoxLayout(self), QHBoxLayout()
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        top.setContentsMargins(SPACING, 0, SPACING, SPACING // 2)
        top.addWidget(self.verdict, 1)
        top.addWidget(self.details)
        column.addLayout(top)
        column.addWidget(self.table)
        self.table.chosen.connect(self._select)
        self._check.told.connect(self._tell)

    def show_edit(self, edit: WholeModelEdit, rewrites: Sequence[Rewrite]) -> str:
        """Starts the comparison, and returns a sentence that sums the edit up."""
        # The commonest come first, but for Constant nodes that only became constants.
        counts = Counter(each.rule for each in rewrites if each.rule != "constant")
        self.table.set_rows(sorted(rewrites, key=lambda r: (r.declined, -counts[r.rule], r.rule)))
        self._rounds = edit.rounds
        self.details.setVisible(edit.is_comparable)
        if edit.is_comparable:
            self._tell("Comparing with the revision before…", False)
            self._check.start()
        else:
            self._tell(
                "Its inputs and outputs are new, so there is nothing to compare with.", False
            )
        made = sum(not each.declined for each in rewrites)
        snapshot = self._document.snapshot
        nodes = counted(sum(1 for _ in snapshot.model.walk()) if snapshot else 0, "node")
        return (
            f"{edit.title}: {counted(made, 'change') if made else 'no node changed'}, {nodes} now."
        )

    def forget(self) -> None:
        self._check.cancel()
        self.table.set_rows([])

    def _tell(self, text: str, is_concern: bool) -> None:
        self.verdict.setText(text)
        if is_concern and not self._rounds:
            self._document.message.emit(Message("warning", text))

    def _select(self, rewrite: Rewrite) -> None:
        snapshot, names = self._document.snapshot, {*rewrite.added, *rewrite.removed}
        nodes = snapshot.model.walk() if snapshot else ()
        if ids := tuple(node.id for _, node in nodes if node.label in names):
            self._document.select(Selection(ids), reveal=True)
