"""The part of the Edit menu that changes the whole model."""

from __future__ import annotations

from functools import partial

from opscope.app.editing.dispatcher import Dispatcher
from opscope.app.shell.command import Command
from opscope.app.shell.window import Window

# The function in `app/editing/model_commands.py`, which is also the id; title; order.
_COMMANDS = (
    ("simplify", "Simplify", 60),
    ("fold", "Fold the selection to its value", 61),
    ("change_opset", "Change the opset…", 62),
    ("adapt_input", "Make an input NHWC or uint8…", 63),
    ("lift", "Lift a subgraph out…", 64),
    ("use_signature", "Use another signature…", 65),
    ("set_metadata", "Set metadata…", 70),
    ("remove_metadata", "Remove metadata…", 71),
)


def install(window: Window) -> None:
    editing, document = window.shared(Dispatcher), window.document

    def is_enabled(key: str) -> bool:
        return document.is_editable and (key != "fold" or bool(document.selection.nodes))

    for key, title, order in _COMMANDS:
        run, enabled = partial(editing.run, f"model.{key}"), partial(is_enabled, key)
        window.commands.add(
            Command(f"edit.{key}", title, run, "Edit/Model", order, enabled=enabled)
        )
