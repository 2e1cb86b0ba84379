"""The window's steps, which pass over the nodes that never have a card, such as constants."""

from __future__ import annotations

from collections.abc import Callable, Set
from weakref import WeakKeyDictionary

from opscope.app.canvas.model.folding import Folding
from opscope.app.canvas.model.operators import Operators
from opscope.engine.analysis.infer import Analysis
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node
from opscope.engine.runtime.debugger import Debugger
from opscope.engine.runtime.frame import Frame

_KNOWN: WeakKeyDictionary[Graph, Set[int]] = WeakKeyDictionary()


def without_cards(graph: Graph, analysis: Analysis) -> Set[int]:
    if graph not in _KNOWN:
        _KNOWN[graph] = Folding(graph, {}, Operators(analysis), False, False).hidden
    return _KNOWN[graph]


def all_without_cards(analysis: Analysis) -> Set[int]:
    """In subgraphs and functions too."""
    graphs = {graph for graph, _ in analysis.model.walk()}
    return set().union(*(without_cards(graph, analysis) for graph in graphs))


def last_with_card(frame: Frame, analysis: Analysis) -> Node | None:
    """The latest that has run, in this frame or else before the call of it."""
    for each in frame.stack():
        hidden = without_cards(each.graph, analysis)
        for node in reversed(each.nodes[: each.position]):
            if node.id not in hidden:
                return node
    return None


def forward(debugger: Debugger, move: Callable[[], object], analysis: Analysis) -> None:
    """`move` is one of the debugger's steps. A breakpoint holds even on a node without a card."""
    while _is_at_hidden(debugger, analysis):
        if debugger.step() or _is_at_breakpoint(debugger):
            return
    if move():
        return
    while _is_at_hidden(debugger, analysis) and not _is_at_breakpoint(debugger):
        if debugger.step():
            return


def back(debugger: Debugger, analysis: Analysis) -> None:
    debugger.step_back()
    while _is_at_hidden(debugger, analysis) and not _is_at_breakpoint(debugger):
        frame = debugger.machine.frame
        if not frame.position and frame.parent is None:
            return
        debugger.step_back()


def _is_at_hidden(debugger: Debugger, analysis: Analysis) -> bool:
    frame = debugger.machine.frame
    return frame.node is not None and frame.node.id in without_cards(frame.graph, analysis)


def _is_at_breakpoint(debugger: Debugger) -> bool:
    node = debugger.machine.node
    return node is not None and bool(debugger.breakpoints.before(node))
