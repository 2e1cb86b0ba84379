"""The Summary panel: of the selection if that is several nodes, or else of the group in view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from opscope.app.canvas.model.groups import Group, GroupPath
from opscope.app.canvas.model.symbols import Abbreviations
from opscope.app.canvas.view import GraphView
from opscope.app.jobs import Job
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.theme import ROW_PIXELS
from opscope.app.widgets.basic import Panel
from opscope.app.widgets.form import Form, FormView
from opscope.app.widgets.table import Column, Table

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis

_MOST_ROWS, _MOST_FACTS, _LONGEST_FACT = 14, 24, 400


class Part(NamedTuple):
    group: Group
    nodes: int
    parameters: int
    constant_bytes: int
    texts: dict[str, str]


class Summary(NamedTuple):
    title: str
    figures: dict[str, str]
    facts: list[tuple[str, str]]
    operators: list[tuple[str, int]]
    parts: list[Part]


def summarise(
    whole: Analysis, path: GroupPath, selected: Sequence[int], job: Job | None = None
) -> Summary:
    from opscope.app.panels.summary.amounts import amount_text
    from opscope.engine.analysis.costs import Accountant, Costs, total

    abbreviate = Abbreviations.of(whole.graph)

    def texts(costs: Costs) -> dict[str, str]:
        return {
            "Nodes": f"{costs.operators.total():,}",
            "Parameters": amount_text(costs.parameters),
            "Multiply-adds": abbreviate(amount_text(total(costs.multiply_adds))),
            "Constants": amount_text(costs.constant_bytes, "B"),
            "Activations": abbreviate(amount_text(total(costs.output_bytes), "B")),
        }

    tree = Group.of(whole.model)
    group = (selected and tree.holder_of(selected[0])) or tree.find(path)
    around = list(dict.fromkeys(g.graph for g in group.lineage))
    accountant, parts = Accountant(whole, group.analysis_in(whole), around), []
    if selected:
        costs = accountant.costs_of(filter(None, map(group.graph.nodes.get, selected)))
    else:
        costs = accountant.costs_of([group.owner] if group.owner else group.nodes)
        for child in () if group.owner else group.children.values():
            if job:
                job.report()
            part = accountant.costs_of(child.members())
            parts.append(
                Part(
                    child, part.operators.total(), part.parameters, part.constant_bytes, texts(part)
                )
            )
            costs.add(part)
    figures = texts(costs)
    if costs.uncounted:
        figures["Left out"] = (
            f"the work or the results of {costs.uncounted:,} nodes of unknown size"
        )
    is_whole = not selected and not group.parent
    title = "Selection" if selected else group.caption if group.parent else "Model"
    return Summary(
        title, figures, _facts(whole) if is_whole else [], costs.operators.most_common(), parts
    )


def _facts(analysis: Analysis) -> list[tuple[str, str]]:
    model, graph = analysis.model, analysis.graph
    opsets = ", ".join(f"{domain or model.dialect} {n}" for domain, n in model.opsets.items())
    facts = [("name", graph.name), ("operator sets", opsets), *model.metadata.items()][:_MOST_FACTS]
    for role, names in (("input", list(graph.required_inputs)), ("output", graph.outputs)):
        facts += [(role, f"{name}  {analysis.layout(name) or ''}") for name in names[:_MOST_FACTS]]
    return [(key.capitalize(), value[:_LONGEST_FACT]) for key, value in facts if value]


class SummaryPanel(Panel):
    def __init__(self, canvas: GraphView) -> None:
        super().__init__("Open a model to see its size and its cost.")
        self._canvas, self._document = canvas, canvas.document
        self.summary: Summary | None = None
        self._view, self._is_in_sight = FormView(), False
        self._subject: tuple[Any, ...] = ()
        canvas.live_scene.changed.connect(self._refresh)

    def set_in_sight(self, in_sight: bool) -> None:
        self._is_in_sight = in_sight
        self._refresh()

    def _refresh(self) -> None:
        scene, appearance = self._canvas.live_scene.scene, self._canvas.live_scene.appearance
        if scene is None or appearance is None or appearance.findings.is_opening:
            self.summary, self._subject = None, ()
            return self.show_hint()
        nodes = self._document.selection.nodes
        subject = (
            appearance.findings.analysis,
            scene.diagram.groups[0].path,
            nodes if len(nodes) > 1 else (),
        )
        if subject != self._subject and self._is_in_sight:
            self._subject = subject
            self._document.view_worker.submit(
                lambda job: summarise(*subject, job), self._show, key="summary"
            )
        return None

    def _show(self, summary: Summary) -> None:
        self.summary, form = summary, Form()
        form.text(summary.title, "heading")
        for caption, text in summary.figures.items():
            form.row(caption, text)
        if summary.parts:
            form.section("Groups")
            columns = [
                Column("Group", lambda part: part.group.title, 96, grows=True),
                Column("Nodes", lambda part: part.texts["Nodes"], 52, lambda part: part.nodes),
                Column("Params", lambda p: p.texts["Parameters"], 60, lambda p: p.parameters),
                Column("Bytes", lambda p: p.texts["Constants"], 66, lambda p: p.constant_bytes),
                Column("Multiply-adds", lambda part: part.texts["Multiply-adds"], 104),
            ]
            if any(part.group.class_name for part in summary.parts):
                columns.append(Column("Class", lambda part: part.group.class_name, 120))
            table = _table(columns, summary.parts)
            table.chosen.connect(lambda part: self._canvas.navigator.enter(part.group.path))
            form.wide(table)
        form.section("Operators")
        count = Column("Count", lambda row: f"{row[1]:,}", 70, lambda row: row[1])
        form.wide(_table((Column("Type", lambda row: row[0]), count), summary.operators))
        if summary.facts:
            form.section("About")
        for caption, text in summary.facts:
            form.row(caption, text)
        self._view.show_form(form)
        self.show_content(self._view)


def _table(columns: Sequence[Column], rows: Sequence[Any]) -> Table:
    table = Table(columns, sortable=True)
    table.set_rows(rows)
    table.setFixedHeight((min(len(rows), _MOST_ROWS) + 1) * ROW_PIXELS + 16)
    return table


PANEL = PanelRecord(
    "Summary",
    Place.UPPER_RIGHT,
    20,
    lambda window: SummaryPanel(window.canvas),
    SummaryPanel.set_in_sight,
)
