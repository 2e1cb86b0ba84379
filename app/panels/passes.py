"""The Passes panel: each stage of the compiler, and what it rewrote or declined to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import (
    QComboBox,
    QHeaderView,
    QSplitter,
    QTreeWidget,
    QTreeWidgetItem,
)

from opscope.app.compiled.compiler import Compiler
from opscope.app.marks import Selection
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.widgets.basic import Panel, label, stacked, strip
from opscope.app.widgets.table import Column, Table

if TYPE_CHECKING:
    from opscope.engine.analysis.trace import Rewrite
    from opscope.engine.compiler.stages import Compilation, Stage

_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class PassesPanel(Panel):
    def __init__(self, compiler: Compiler) -> None:
        super().__init__("Compiling…")
        self._compiler = compiler
        self._listed: Compilation | None = None
        self._described: Stage | None = None
        self.pipeline = QComboBox()
        self.pipeline.setAccessibleName("Pipeline")
        self.pipeline.addItems(["Optimised pipeline", "Debug pipeline"])
        self.pipeline.currentIndexChanged.connect(lambda index: compiler.set_optimize(index == 0))
        self.stages = QTreeWidget()
        self.stages.setRootIsDecorated(False)
        self.stages.setAccessibleName("Passes")
        self.stages.setHeaderLabels(["Pass", "Rewrites", "Nodes"])
        header = self.stages.header()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.stages.currentItemChanged.connect(self._go_to_stage)
        self.stages.itemChanged.connect(self._switch_pass)
        self.summary = label(role="muted", wrap=True)
        self.summary.setMinimumWidth(1)
        self.summary.setFixedHeight(2 * self.summary.fontMetrics().lineSpacing())
        self.rewrites = Table(
            (
                Column("", lambda r: "", 26, None, _colour, _icon),
                Column("Rule", lambda r: r.rule, 130),
                Column("Nodes", lambda r: ", ".join(r.removed or r.added), 150),
                Column("Reason", lambda r: "Declined: " * r.declined + r.reason),
            )
        )
        self.rewrites.chosen.connect(self._show_rewrite)
        self._content = QSplitter(childrenCollapsible=False)
        self._content.addWidget(self.stages)
        self._content.addWidget(stacked(strip(self.pipeline, self.summary), self.rewrites))
        self._content.setSizes([380, 620])
        compiler.changed.connect(self._refresh)

    def set_in_sight(self, in_sight: bool) -> None:
        self._compiler.watch(self, in_sight)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._refresh()

    def _refresh(self) -> None:
        compiler, compilation = self._compiler, self._compiler.compilation
        with QSignalBlocker(self.stages), QSignalBlocker(self.pipeline):
            self.pipeline.setCurrentIndex(0 if compiler.optimize else 1)
            if compilation is None:
                self._listed = self._described = None
                self.rewrites.set_rows(())
                self.show_hint(compiler.error or "Compiling…")
                return
            if compilation is not self._listed:
                self._list(compilation)
            stage = compiler.stage if compiler.stage in compilation.stages else None
            stage = stage or compilation.stages[0]
            item = self.stages.topLevelItem(compilation.stages.index(stage))
            assert item is not None
            self.stages.setCurrentItem(item)
        self.stages.viewport().update()
        if stage is not self._described:
            self._described = stage
            self.summary.setText(stage.summary if stage.enabled else "This pass is turned off.")
            self.rewrites.set_rows(stage.rewrites)
        self.show_content(self._content)

    def _list(self, compilation: Compilation) -> None:
        self._listed, scrolled = compilation, self.stages.verticalScrollBar().value()
        self.stages.clear()
        for index, stage in enumerate(compilation.stages):
            done = sum(not rewrite.declined for rewrite in stage.rewrites)
            texts = [stage.title, f"{done:,}" if done else "", f"{len(stage.sources):,}"]
            item = QTreeWidgetItem(self.stages, texts)
            item.setToolTip(0, stage.summary)
            for column in (1, 2):
                item.setTextAlignment(column, _RIGHT)
            if index:
                state = Qt.CheckState.Checked if stage.enabled else Qt.CheckState.Unchecked
                item.setCheckState(0, state)
        self.stages.doItemsLayout()
        self.stages.verticalScrollBar().setValue(scrolled)

    def _stage_of(self, item: QTreeWidgetItem) -> Stage:
        assert self._listed is not None
        return self._listed.stages[self.stages.indexOfTopLevelItem(item)]

    def _go_to_stage(self, item: QTreeWidgetItem) -> None:
        if self.stages.indexOfTopLevelItem(item):
            self._compiler.show(self._stage_of(item).name)
        else:
            self._compiler.show_source()

    def _switch_pass(self, item: QTreeWidgetItem) -> None:
        enabled = item.checkState(0) == Qt.CheckState.Checked
        self._compiler.set_enabled(self._stage_of(item).name, enabled)

    def _show_rewrite(self, rewrite: Rewrite) -> None:
        stage, names = self._described, {*rewrite.added, *rewrite.removed}
        assert stage is not None
        ids = tuple(node.id for node in stage.model.graph.nodes.values() if node.label in names)
        self._compiler.show(stage.name, Selection(ids))


def _colour(rewrite: Rewrite) -> str:
    return "muted" if rewrite.declined else "success"


def _icon(rewrite: Rewrite) -> str:
    return "minus-circle-outline" if rewrite.declined else "check"


PANEL = PanelRecord(
    "Passes",
    Place.BOTTOM,
    50,
    lambda window: PassesPanel(window.shared(Compiler)),
    PassesPanel.set_in_sight,
)
