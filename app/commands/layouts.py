"""Recalculating layouts by hand, and bringing forward what an edit did to them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opscope.app.shell.command import Command
from opscope.app.shell.window import Window
from opscope.app.widgets.basic import counted

if TYPE_CHECKING:
    from opscope.engine.analysis.trace import Trace
    from opscope.engine.session import Snapshot


def _status(snapshot: Snapshot | None) -> str:
    if snapshot is None:
        return ""
    analysis = snapshot.analysis
    parts = [counted(len(analysis.graph.nodes), "node")]
    if inner := sum(1 for _ in analysis.graph.walk()) - len(analysis.graph.nodes):
        parts[0] += f" and {inner:,} in subgraphs"
    if analysis.states:
        parts.append(counted(len(snapshot.problems), "problem"))
        parts += [f"{len(analysis.invalid):,} invalid"] if analysis.invalid else []
    return ", ".join(parts)


def install(window: Window) -> None:
    document, status = window.document, window.status_field(0)
    warned: set[str] = set()

    def follow(trace: Trace | None) -> None:
        nonlocal warned
        status.setText(_status(document.snapshot))
        problems = document.snapshot.problems if document.snapshot else ()
        has_news = any(problem.message not in warned for problem in problems)
        warned = {problem.message for problem in problems if problem.severity == "warning"}
        if trace and trace.failed:
            window.show_panel("Problems")
        elif trace and window.is_in_sight("Problems") and not has_news:
            window.show_panel("Changes")

    def toggle_automatic() -> None:
        document.automatic = not document.automatic
        if document.automatic and any_invalid():
            document.settle()

    def any_invalid() -> bool:
        return bool(document.snapshot and document.snapshot.analysis.invalid)

    def selected_invalid() -> list[int]:
        invalid = document.snapshot.analysis.invalid if document.snapshot else set()
        return [node_id for node_id in document.selection.nodes if node_id in invalid]

    document.changed.connect(follow)
    window.commands.add(
        Command(
            "layouts.automatic", "Recalculate automatically", toggle_automatic, "Edit/Layouts", 80,
            "Ctrl+Shift+M", checked=lambda: document.automatic,
        ),
        Command(
            "layouts.selected", "Recalculate the selection",
            lambda: document.settle(selected_invalid()), "Edit/Layouts", 81, "F7",
            enabled=lambda: bool(selected_invalid()),
        ),
        Command(
            "layouts.all", "Recalculate all", document.settle, "Edit/Layouts", 82, "Shift+F7",
            enabled=any_invalid,
        ),
    )  # fmt: skip
