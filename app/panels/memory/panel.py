"""The Memory panel: when each buffer is alive, the peak, and who shares with whom."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QSplitter

from opscope.app.compiled.compiler import Compiler
from opscope.app.document import Document
from opscope.app.marks import Selection
from opscope.app.running.report import bytes_text
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.theme import theme
from opscope.app.widgets.basic import Link, Panel
from opscope.app.widgets.form import Form, FormView

if TYPE_CHECKING:
    from opscope.app.panels.memory.plot import MemoryPlot
    from opscope.engine.compiler.memory import Buffer, MemoryPlan
    from opscope.engine.compiler.stages import Compilation

_MOST_LISTED = 12


class MemoryPanel(Panel):
    def __init__(self, document: Document, compiler: Compiler) -> None:
        super().__init__("Compiling…")
        self._document, self._compiler = document, compiler
        self._plotted: Compilation | None = None
        self.plot: MemoryPlot | None = None
        self.chosen: Buffer | None = None
        self._detail = FormView()
        self._content = QSplitter(self, childrenCollapsible=False)
        self._content.addWidget(self._detail)
        self.addWidget(self._content)
        compiler.changed.connect(self._refresh)
        document.selection_changed.connect(self._refresh)
        theme.changed.connect(self._redraw)

    def set_in_sight(self, in_sight: bool) -> None:
        self._compiler.watch(self, in_sight)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._refresh()

    def _redraw(self) -> None:
        self._plotted = None
        self._refresh()

    def _refresh(self) -> None:
        compilation = self._compiler.compilation
        if compilation is None:
            self._plotted = self.chosen = None
            self.show_hint(self._compiler.error or "Compiling…")
        if compilation is None or not self.isVisible():
            return
        plot, plan = self.plot or self._make_plot(), compilation.plan
        if compilation is not self._plotted:
            self._plotted = compilation
            plot.show_plan(plan)
        nodes, tensor = self._compiler.in_stage(compilation.last)
        planned = compilation.last.model.graph.nodes  # the nodes of subgraphs have no buffers
        names = [tensor or ""] + [
            n for i in nodes[::-1] if i in planned for n in planned[i].outputs
        ]
        self.chosen = chosen = next((plan.buffer_of[n] for n in names if n in plan.buffer_of), None)
        plot.mark([chosen] if chosen else [], plan.shares_with(chosen) if chosen else [])
        form = Form()
        _describe_plan(form, plan)
        if chosen:
            self._describe_buffer(form, plan, chosen)
        else:
            why = next((plan.unplanned[n] for n in names if n in plan.unplanned), "")
            if any(i not in planned for i in nodes):
                why = why or "it is inside a subgraph"
            hint = "Click a box to see who shares its bytes. The line is the bytes alive."
            form.text(f"It has no planned buffer: {why}." if why else hint, "muted")
        self._detail.show_form(form)
        self.show_content(self._content)

    def _make_plot(self) -> MemoryPlot:
        # Imported late: it loads pyqtgraph, which would delay the start.
        from opscope.app.panels.memory.plot import MemoryPlot

        self.plot = MemoryPlot()
        self.plot.picked.connect(lambda buffer: self._select(buffer.name))
        self._content.insertWidget(0, self.plot)
        self._content.setSizes([680, 320])
        return self.plot

    def _select(self, tensor: str) -> None:
        self._compiler.show(then=Selection(tensor=tensor))

    def _describe_buffer(self, form: Form, plan: MemoryPlan, buffer: Buffer) -> None:
        place = f"outside the pool: {buffer.reason}" if buffer.reason else f"at {buffer.offset:,}"
        form.row("Buffer", f"{bytes_text(buffer.size)}, {place}")
        form.row("Alive", f"steps {buffer.first:,} to {buffer.last:,}")
        sharing = [other.name for other in plan.shares_with(buffer)]
        for caption, names in (("Holds", list(buffer.tensors)), ("Shares with", sharing)):
            for index, name in enumerate(names[:_MOST_LISTED]):
                link = Link(name, partial(self._select, name))
                link.setObjectName(f"{caption}:{name}")
                form.row("" if index else caption, link)
            if len(names) > _MOST_LISTED:
                form.row("", f"and {len(names) - _MOST_LISTED:,} more")


def _describe_plan(form: Form, plan: MemoryPlan) -> None:
    apart = bytes_text(sum(buffer.size for buffer in plan.pooled or plan.buffers))
    if plan.size:
        ratio = f"{plan.size / plan.peak:.2f} times the peak of {bytes_text(plan.peak)}"
        form.row("Pool", f"{bytes_text(plan.size)}: {ratio}, and {apart} unshared")
    else:
        form.row("No pool", f"{apart} in all, with {bytes_text(plan.peak)} alive at the peak")


PANEL = PanelRecord(
    "Memory",
    Place.BOTTOM,
    40,
    lambda window: MemoryPanel(window.document, window.shared(Compiler)),
    MemoryPanel.set_in_sight,
)
