"""Lists the panels and the commands that a window is made of."""

from __future__ import annotations

from importlib import import_module

from opscope.app.collecting import collect_on_gui_thread
from opscope.app.commands import (
    compare,
    compiled,
    edit,
    file,
    help,
    history,
    layouts,
    navigate,
    precision,
    run,
    runtimes,
    save,
    view,
    whole_model,
)
from opscope.app.shell.window import Window

# The modules of `app/panels` that hold a `PANEL`.
_PANELS = (
    "changes",
    "compare.panel",
    "history",
    "inputs.panel",
    "inspector.panel",
    "memory.panel",
    "outline",
    "palette",
    "passes",
    "precision.panel",
    "problems",
    "steps",
    "summary.panel",
    "tensor.panel",
    "timeline.panel",
)
_COMMANDS = (
    edit,
    whole_model,
    file,
    help,
    history,
    layouts,
    navigate,
    run,
    save,
    view,
    compiled,
    compare,
    runtimes,
    precision,
)


def build_window() -> Window:
    """Each has a document, workers and panels of its own."""
    collect_on_gui_thread()
    panels = [import_module(f"opscope.app.panels.{name}").PANEL for name in _PANELS]
    return Window([*(panel.install for panel in panels), *(area.install for area in _COMMANDS)])
