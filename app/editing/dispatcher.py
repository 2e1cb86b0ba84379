"""Runs the editing commands by name. They load the engine, so they are imported when first used."""

from __future__ import annotations

import importlib
from functools import cached_property
from typing import TYPE_CHECKING, Any

from opscope.app.editing.prompt import Prompt
from opscope.app.shell.window import Window

if TYPE_CHECKING:
    from opscope.app.editing.editor import Editor


class Dispatcher:
    def __init__(self, window: Window) -> None:
        self._window, self._prompt = window, Prompt(window.canvas)
        window.centre_column.insertWidget(1, self._prompt)
        window.document.opened.connect(self._prompt.dismiss)

    @cached_property
    def _editor(self) -> Editor:
        from opscope.app.editing.editor import Editor

        return Editor(self._window, self._prompt)

    def run(self, function: str, *arguments: Any) -> None:
        """`function` is such as "node.cut", for `cut` in `node_commands.py`."""
        area, name = function.split(".")
        command = getattr(importlib.import_module(f"opscope.app.editing.{area}_commands"), name)
        self._editor.attempt(lambda: command(self._editor, *arguments))
