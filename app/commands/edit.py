"""The Edit menu, and what the canvas's drags and context menu do."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMenu

from opscope.app.editing.dispatcher import Dispatcher
from opscope.app.shell.command import Command
from opscope.app.shell.window import Window

if TYPE_CHECKING:
    pass

# The id after "edit.", title, function in `app/editing`, order, shortcut, and what it needs.
_COMMANDS = (
    ("cut", "Cut", "node.cut", 10, "Ctrl+X", "nodes"),
    ("copy", "Copy", "node.copy", 11, "Ctrl+C", "nodes"),
    ("paste", "Paste", "node.paste", 12, "Ctrl+V", "model"),
    ("duplicate", "Duplicate", "node.duplicate", 13, "Ctrl+D", "nodes"),
    ("delete", "Delete", "node.delete", 14, "Del; Backspace", "selection"),
    ("bypass", "Bypass", "node.bypass", 15, "Ctrl+B", "nodes"),
    ("new_input", "New input…", "tensor.new_input", 21, "", "model"),
    ("new_constant", "New constant…", "tensor.new_constant", 22, "", "node"),
    ("add_inside", "Add a node inside…", "node.add_inside", 23, "", "holder"),
    ("rename", "Rename…", "node.rename", 30, "F2", "one"),
    ("change_type", "Change the operator…", "node.change_type", 31, "", "node"),
    ("connect", "Connect an input…", "node.connect", 32, "Ctrl+L", "node"),
    ("disconnect", "Disconnect", "node.disconnect", 33, "", "tensor"),
    ("constant", "Edit constant…", "tensor.edit_constant", 34, "Ctrl+E", "constant"),
    ("make_output", "Make an output", "tensor.make_output", 40, "", "not output"),
    ("local_output", "Make an output of its graph", "tensor.make_local_output", 41, "", "inner"),
    ("remove_output", "Remove the output", "tensor.remove_output", 42, "", "output"),
    ("make_input", "Make an input", "tensor.make_input", 43, "", "not input"),
    ("remove_input", "Remove the input", "tensor.remove_input", 44, "", "input"),
    ("start_here", "Cut off everything before", "tensor.start_here", 50, "", "selection"),
    ("end_here", "Cut off everything after", "tensor.end_here", 51, "", "selection"),
    ("keep", "Keep only the selected nodes", "tensor.keep_selection", 52, "", "nodes"),
    ("remove_unused", "Remove what is unused", "tensor.remove_unused", 53, "", "model"),
)
# In a panel these keys work on its text or its rows.
_CANVAS_KEYS = ("cut", "copy", "paste", "delete")


class _Needs:
    """Says which edits suit the selection."""

    def __init__(self, window: Window) -> None:
        self._window, self._document = window, window.document

    def has(self, need: str) -> bool:
        """Asked at every signal, so it looks at the main graph alone and allows the rest."""
        snapshot, (ids, tensor) = self._document.snapshot, self._document.selection[:2]
        if snapshot is None or not self._document.is_editable:
            return False
        graph, is_one = snapshot.model.graph, len(ids) == 1 or tensor is not None
        node = graph.nodes.get(ids[0]) if len(ids) == 1 else None
        names = node.outputs if node else () if tensor is None else (tensor,)
        is_inner = is_one and not any(graph.defines(n) or n in graph.outputs for n in names)
        touched = (*names, *node.inputs) if node else names
        sources = [graph.producer(name) for name in touched]
        has_constant = any(name in graph.constants for name in touched) or any(
            source and snapshot.analysis.binder.kind_of(source) == "constant" for source in sources
        )
        is_output = any(name in graph.outputs for name in names)
        return {
            "model": True,
            "selection": bool(ids) or is_one,
            "nodes": bool(ids),
            "node": len(ids) == 1,
            "tensor": tensor is not None,
            "one": is_one,
            "holder": bool(node.subgraphs) if node else len(ids) == 1,
            "inner": is_inner,
            "constant": is_inner or has_constant,
            "output": is_inner or is_output,
            "not output": is_one and not all(name in graph.outputs for name in names or [""]),
            "input": tensor is not None and (is_inner or tensor in graph.inputs),
            "not input": is_one and (tensor not in graph.inputs or tensor in graph.constants),
        }[need]

    def fill_menu(self, menu: QMenu) -> None:
        is_bare = not self.has("selection")
        actions, group = self._window.commands.actions, None
        if self.has("model"):
            menu.addSeparator()
            menu.addAction(actions["edit.add"])
        for key, _, _, order, _, need in _COMMANDS:
            if self.has(need) and (need != "model" or is_bare or key == "paste"):
                if order // 10 != group:
                    menu.addSeparator()
                group = order // 10
                menu.addAction(actions[f"edit.{key}"])


def install(window: Window) -> None:
    editing, needs, commands = window.shared(Dispatcher), _Needs(window), window.commands
    for key, title, function, order, shortcut, need in _COMMANDS:
        run, enabled = partial(editing.run, function), partial(needs.has, need)
        commands.add(Command(f"edit.{key}", title, run, "Edit", order, shortcut, enabled=enabled))
    for action in (commands.actions[f"edit.{key}"] for key in _CANVAS_KEYS):
        action.setShortcutContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
        window.removeAction(action)
        window.canvas.addAction(action)
    canvas = window.canvas
    canvas.operator_dropped.connect(lambda text, edge: editing.run("node.add_dropped", text, edge))
    canvas.connect_requested.connect(lambda *edge: editing.run("node.connect_dragged", *edge))
    canvas.menu_requested.connect(lambda menu: needs.fill_menu(menu))
