"""The Tensor panel: decides which tensors the selection, the pins and a stop call for."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from PySide6.QtGui import QShowEvent

from opscope.app.document import Remembered, Selection
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.shell.window import Window
from opscope.app.viewer.stand_in import StandIn
from opscope.app.viewer.surroundings import Surroundings
from opscope.app.widgets.basic import Panel

if TYPE_CHECKING:
    from opscope.app.panels.tensor.board import Board
    from opscope.engine.graph.node import Node

_MOST_PINNED, _MOST_INPUTS_BESIDE = 4, 2


class TensorPanel(Panel):
    def __init__(self, window: Window) -> None:
        super().__init__("Select a node or an edge to see its tensor. Weights need no run.")
        self._window, self._document, self._runner = window, window.document, window.runner
        self.board: Board | None = None
        self.pinned: list[str] = []
        self._stand_in = window.shared(StandIn)
        Surroundings.of(self._document)  # now, so that it is there to be restored
        self._culprits: list[str] = []  # the inputs of the node that the run stopped at
        self._offered: Any = None
        self._document.opened.connect(self._reset)
        window.canvas.live_scene.replaced.connect(self._prepare)
        self._document.selection_changed.connect(self.refresh)
        self._stand_in.changed.connect(self.refresh)
        self._runner.moved.connect(self.refresh)
        self._runner.halted.connect(self._follow_stop)
        self._document.remembered["pinned"] = Remembered(lambda: list(self.pinned), self._restore)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self.refresh()

    def _reset(self) -> None:
        self.pinned, self._culprits, self._offered = [], [], None
        self.show_hint()
        if self.board:
            self.board.clear()

    def _prepare(self) -> None:
        if self.board is None and self._window.canvas.live_scene.scene:
            # pyqtgraph takes half a second to import, which neither the GUI thread nor the first
            # drawing of the graph can spare.
            self._document.run_worker.submit(
                lambda _: importlib.import_module("opscope.app.panels.tensor.board").Board,
                self._build,
                key="viewer",
            )

    def _build(self, board: type[Board]) -> None:
        self.board = board(self._window)
        self.board.pin_toggled.connect(self._toggle_pin)
        self.board.dismissed.connect(self._dismiss)
        self.addWidget(self.board)
        self.refresh()

    def _restore(self, names: list[str]) -> None:
        assert self._document.snapshot is not None
        graphs = {graph for graph, _ in self._document.snapshot.model.walk()}
        self.pinned = [name for name in names if any(graph.defines(name) for graph in graphs)]
        self.refresh()

    def _toggle_pin(self, name: str) -> None:
        if name in self.pinned:
            self._dismiss(name)
        else:
            self.pinned = [*self.pinned, name][-_MOST_PINNED:]
            self.refresh()

    def _dismiss(self, name: str) -> None:
        self.pinned = [other for other in self.pinned if other != name]
        self._culprits = [other for other in self._culprits if other != name]
        self.refresh()

    def _follow_stop(self, command: str) -> None:
        stop, shown = self._runner.report.stop, self._document.shown
        # Feeding an input selects it, but what one runs for is the outputs.
        is_input = shown and self._document.selection.tensor in shown.model.graph.inputs
        if command == "run" and self._runner.report.finished and is_input:
            self._document.select(Selection())
        names = list(stop.slots) if stop else []
        self._culprits = names[1 : 1 + _MOST_INPUTS_BESIDE]
        if names:
            self._offered = None
            self._window.show_panel("Tensor")

    def refresh(self) -> None:
        board, stop = self.board, self._runner.report.stop
        if board is None or self._document.shown is None or not self.isVisible():
            return
        stand_in = self._stand_in.widget()
        if stand_in or self._runner.report.started or self._runner.sources:
            board.follow_run()
        if stand_in:
            self.show_content(stand_in)
            return
        node = self._selected_node()
        choices = self._choices(node)
        at_stop = stop is not None and node is not None and node.label == stop.node
        if not choices:
            self._offered = None
            board.clear()
            self.show_hint()
            return
        has_run = node is not None and node.id in self._runner.report.steps
        if self._offered != (offered := (choices, has_run)):
            self._offered = offered
            first = next(iter(stop.slots), None) if stop and at_stop else None
            jump = at_stop and stop is not None and stop.reason == "nonfinite"
            board.offer(choices, first or self._first(node, choices, has_run), jump)
        else:
            board.main.watch(board.main.watched)
        beside = dict.fromkeys([*(self._culprits if at_stop else ()), *self.pinned])
        self.show_content(board)
        board.show_beside([name for name in beside if name != board.main.watched], self.pinned)

    def _selected_node(self) -> Node | None:
        shown, ids = self._document.shown, self._document.selection.nodes
        nodes = shown.model.walk() if shown and ids else ()
        return next((node for _, node in nodes if node.id == ids[-1]), None)

    def _choices(self, node: Node | None) -> dict[str, str]:
        """Tensors by name, with their captions. With nothing selected, they are the outputs."""
        assert self._document.shown is not None
        if node is not None:
            inputs = {name: f"input {name}" for name in node.inputs if name}
            return {name: name for name in node.outputs if name} | inputs
        if (tensor := self._document.selection.tensor) is not None:
            return {tensor: tensor}
        outputs = self._document.shown.model.graph.outputs if self._runner.report.finished else ()
        return {name: name for name in outputs or self.pinned}

    def _first(self, node: Node | None, choices: dict[str, str], has_run: bool) -> str:
        """Before a node has run, its weights are what there is to see."""
        assert self._document.shown is not None
        graph = self._document.shown.model.graph

        def is_weight(name: str) -> bool:
            producer = graph.producer(name)
            return name in graph.constants or (producer is not None and not producer.reads)

        weights = filter(is_weight, choices) if node and not has_run else iter(())
        return next(weights, next(iter(choices)))


PANEL = PanelRecord("Tensor", Place.LOWER_RIGHT, 10, TensorPanel)
