"""Keeps a compilation of the open model for as long as somebody looks at it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QObject, Signal

from opscope.app.document import Message
from opscope.app.marks import Selection
from opscope.app.shell.window import Window
from opscope.engine.errors import InternalError, OpscopeError

if TYPE_CHECKING:
    from opscope.engine.compiler.stages import Compilation, Stage
    from opscope.engine.session import Snapshot

_SERVANTS = ("reorder", "pack")  # made for a node's sake, and not that node


class Compiler(QObject):
    """`stage` is the one on the canvas, or None while that shows the source."""

    changed = Signal()

    def __init__(self, window: Window) -> None:
        super().__init__(window.document)
        document, runner = window.document, window.runner
        self._document, self._runner = document, runner
        self._watchers: set[object] = set()
        self._forget()
        document.opened.connect(self._forget)
        document.shown_changed.connect(self._notice_source)
        document.changed.connect(self._update)
        runner.changed.connect(self._update)

    def _forget(self) -> None:
        self.compilation: Compilation | None = None
        self.stage: Stage | None = None
        self.error, self.optimize = "", True
        self.disabled: frozenset[str] = frozenset()
        self._wanted: str | None = None
        self._then: Selection | None = None
        self._asked: Any = None
        self._answered: Any = None
        self.changed.emit()

    @property
    def is_wanted_on_canvas(self) -> bool:
        return self._wanted is not None

    def watch(self, watcher: object, watching: bool) -> None:
        (self._watchers.add if watching else self._watchers.discard)(watcher)
        self._update()

    def show(self, stage: str = "", then: Selection | None = None) -> None:
        """Put a stage on the canvas, by default the last. `then` is selected in it."""
        self._wanted, self._then = stage, then
        self._update()
        self._present()

    def show_source(self) -> None:
        selection = self._in_source(self._document.selection)
        self._wanted = None
        if self.stage is not None:
            self._switch(None, None, selection)
        self.changed.emit()

    def set_optimize(self, optimize: bool) -> None:
        self.optimize, self._wanted = optimize, self._wanted and ""
        self._update()

    def set_enabled(self, name: str, enabled: bool) -> None:
        self.disabled = self.disabled - {name} if enabled else self.disabled | {name}
        self._update()

    def in_stage(self, stage: Stage) -> Selection:
        """What the selection is in a stage."""
        if stage is self.stage:
            return self._document.selection
        nodes, tensor = self._in_source(self._document.selection)
        if tensor is not None:
            twins = [name for name, was in stage.tensors.items() if was == tensor]
            return Selection(tensor=tensor if tensor in twins else next(iter(twins), None))
        chosen, all_nodes = set(nodes), stage.model.graph.nodes
        made = [i for i, ids in stage.sources.items() if not chosen.isdisjoint(ids)]
        kind_of = stage.analysis.binder.kind_of
        return Selection(tuple([i for i in made if kind_of(all_nodes[i]) not in _SERVANTS] or made))

    def _in_source(self, selection: Selection) -> Selection:
        if self.stage is None:
            return selection
        if selection.tensor is not None:
            return Selection(tensor=self.stage.tensors.get(selection.tensor))
        sources = self.stage.sources
        ids = (i for node in selection.nodes for i in sources.get(node, (node,)))
        return Selection(tuple(dict.fromkeys(ids)))

    def _notice_source(self) -> None:
        """Another panel may go back to the source."""
        if self.stage is not None and self._document.is_editable:
            self.stage = self._wanted = None
            self.changed.emit()

    def _update(self) -> None:
        snapshot, runner = self._document.snapshot, self._runner
        if snapshot is None or not (self._watchers or self.is_wanted_on_canvas):
            return
        optimize, disabled, limited = self.optimize, self.disabled, runner.batch_limit > 0
        asked = snapshot.model, runner.plan, optimize, disabled, limited
        if asked == self._asked:
            return
        self._asked, feeds = asked, runner.feeds()

        def work(_: object) -> Compilation | str:
            # Imported late: it loads numba, which would delay the start.
            from opscope.engine.compiler.optimized import fed_layouts
            from opscope.engine.compiler.pipeline import compile_model
            from opscope.engine.compiler.rewriter import Options

            importlib.import_module("opscope.app.panels.memory.plot")  # too slow for the GUI
            try:
                inputs = fed_layouts(snapshot.model.graph, feeds(snapshot.model))
                return compile_model(
                    snapshot.analysis, optimize, disabled, inputs, Options(limited)
                )
            except InternalError as error:
                self._document.crashed.emit(error)  # Qt carries it to the GUI thread
                return str(error)
            except OpscopeError as error:
                return str(error)

        def adopt(outcome: Compilation | str) -> None:
            if asked is self._asked:
                self._answered = asked
                failed = isinstance(outcome, str)
                self.compilation = None if isinstance(outcome, str) else outcome
                self.error = f"{str(outcome)[0].upper()}{str(outcome)[1:]}." if failed else ""
                self._present()

        self._document.run_worker.submit(work, adopt, title="Compiling", key="compile")

    def _present(self) -> None:
        if self._wanted is not None and self._answered is self._asked:
            if self.compilation is None:
                self.show_source()
                self._document.message.emit(Message("error", self.error))
            else:
                self._present_stage(self.compilation)
        self.changed.emit()

    def _present_stage(self, compilation: Compilation) -> None:
        from opscope.engine.session import Snapshot

        stage = next((s for s in compilation.stages if s.name == self._wanted), compilation.last)
        selection, self._then = self._then or self.in_stage(stage), None
        if stage is self.stage:
            self._document.select(selection, reveal=True)
        else:
            self._switch(stage, Snapshot(stage.analysis, None, False, (), 0), selection)

    def _switch(self, stage: Stage | None, shown: Snapshot | None, selection: Selection) -> None:
        document, self.stage = self._document, stage
        document.select(Selection())
        document.show(shown)
        if self._runner.report.started:  # its results are another graph's, not stale ones
            self._runner.restart(keep_patches=True)
        document.select(selection, reveal=selection != Selection())
