"""The Changes panel: what the last wave did to each layout, or what a whole-model edit did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QVBoxLayout, QWidget

from opscope.app.comparing.rewrites_view import RewritesView
from opscope.app.marks import Selection
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.shell.window import Window
from opscope.app.theme import SPACING
from opscope.app.widgets.basic import Panel, counted, label
from opscope.app.widgets.table import Column, Table

if TYPE_CHECKING:
    from opscope.engine.analysis.trace import Trace
    from opscope.engine.editing.base import WholeModelEdit
    from opscope.engine.graph.layout import Layout

# The icon and the colour of each outcome.
_LOOKS = {
    "changed": ("delta", "changed"),
    "unchanged": ("equal", "muted"),
    "failed": ("close-circle", "error"),
    "blocked": ("cancel", "muted"),
    "invalid": ("help-circle-outline", "invalid"),
}


class Change(NamedTuple):
    """An `Event` of the trace, or the like for an input, a constant or a node left invalid."""

    outcome: str
    node_id: int | None
    node: str
    before: Sequence[Layout | None] = ()
    after: Sequence[Layout | None] = ()
    detail: str = ""


def _layouts(layouts: Sequence[Layout | None]) -> str:
    return "; ".join(str(layout) for layout in layouts if layout)


def _after(change: Change) -> str:
    if change.outcome == "blocked":
        return f"blocked by {change.detail}"
    is_removed = change.node_id is None and not any(change.after)
    return change.detail or ("removed" if is_removed else _layouts(change.after))


class ChangesPanel(Panel):
    def __init__(self, window: Window) -> None:
        super().__init__("Edit the model to see each layout here, before and after.")
        document = self._document = window.document
        self._last_edit: object = None
        self.rewrites = RewritesView(window)
        self.show_layouts = QCheckBox("Show layouts")
        self.show_layouts.toggled.connect(self._arrange)
        self._changes: list[Change] = []
        self.summary = label()
        self.summary.setMinimumWidth(1)
        self.show_unchanged = QCheckBox("Show unchanged")
        self.show_unchanged.toggled.connect(self._list)
        self.table = Table(
            (
                Column(
                    "Outcome",
                    lambda c: str(c.outcome),
                    110,
                    colour=lambda c: _LOOKS[c.outcome][1],
                    icon=lambda c: _LOOKS[c.outcome][0],
                ),
                Column("Node", lambda c: c.node),
                Column("Before", lambda c: _layouts(c.before)),
                Column("After", _after),
            )
        )
        self.table.chosen.connect(self._select)
        self._content = QWidget()
        column, top = QVBoxLayout(self._content), QHBoxLayout()
        column.setContentsMargins(0, SPACING // 2, 0, 0)
        column.setSpacing(0)
        top.setContentsMargins(SPACING, 0, SPACING, 0)
        top.addWidget(self.summary, 1)
        top.addWidget(self.show_unchanged)
        top.addWidget(self.show_layouts)
        column.addLayout(top)
        column.addWidget(self.table)
        column.addWidget(self.rewrites)
        document.opened.connect(self._forget)
        document.changed.connect(self._show_trace)

    def _forget(self) -> None:
        self._changes = []
        self.rewrites.forget()
        self._list()
        self.show_hint()

    def _show_trace(self, trace: Trace | None) -> None:
        if trace is None:
            return
        self._changes = _changes(trace)
        self.rewrites.forget()
        edit = self._new_whole_model_edit()
        told = edit and self.rewrites.show_edit(edit, trace.rewrites)
        self.summary.setText(told or _summarise(trace, self._changes))
        self.show_layouts.setVisible(edit is not None)
        self.show_layouts.setChecked(edit is None)
        self._arrange()
        self._list()
        self.show_content(self._content)

    def _new_whole_model_edit(self) -> WholeModelEdit | None:
        """Not one that is redone, whose list of changes is gone."""
        from opscope.engine.editing.base import WholeModelEdit

        snapshot = self._document.snapshot
        if not snapshot or not snapshot.edits or snapshot.edits[-1] is self._last_edit:
            return None
        self._last_edit = edit = snapshot.edits[-1]
        is_applied = snapshot.position == len(snapshot.edits)
        return edit if is_applied and isinstance(edit, WholeModelEdit) else None

    def _arrange(self) -> None:
        shows_layouts = self.show_layouts.isChecked()
        self.table.setVisible(shows_layouts)
        self.show_unchanged.setVisible(shows_layouts)
        self.rewrites.setVisible(not shows_layouts)

    def _list(self) -> None:
        differing = [change for change in self._changes if change.outcome != "unchanged"]
        show_all = self.show_unchanged.isChecked() or not differing
        self.table.set_rows(self._changes if show_all else differing)

    def _select(self, change: Change) -> None:
        is_node = change.node_id is not None
        selection = Selection((change.node_id,)) if is_node else Selection(tensor=change.node)  # type: ignore[arg-type]
        self._document.select(selection, reveal=True)


def _changes(trace: Trace) -> list[Change]:
    changes = [
        Change("unchanged" if before == after else "changed", None, name, (before,), (after,))
        for name, (before, after) in trace.sources.items()
    ]
    changes += [*trace.origins, *trace.settled]  # type: ignore[list-item]
    settled = {event.node_id for event in trace.settled}
    return changes + [
        Change("invalid", step.node_id, step.node, detail="not recalculated yet")
        for step in trace.wave
        if step.node_id not in settled
    ]


def _summarise(trace: Trace, changes: list[Change]) -> str:
    counts = Counter(str(change.outcome) for change in changes if change.node_id is not None)
    tally = ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in _LOOKS if counts[outcome])
    if trace.wave:
        beyond = f" beyond the {len(trace.origins):,} where it began" if trace.origins else ""
        return f"The wave reached {counted(len(trace.wave), 'node')}{beyond}: {tally}."
    if trace.settled:
        return f"Recalculated: {tally}."
    if any(change.outcome != "unchanged" for change in changes):
        return "No wave: no valid node reads what changed."
    return "No wave: layouts stay valid, and only the data downstream is stale."


PANEL = PanelRecord("Changes", Place.BOTTOM, 20, ChangesPanel)
