"""The Help menu, the choice of theme, and the report of an unexpected error."""

from __future__ import annotations

import sys
from functools import partial

from PySide6.QtWidgets import QApplication

from opscope.app.document import Message
from opscope.app.settings import THEMES, chosen_theme, settings
from opscope.app.shell.command import Command
from opscope.app.shell.command_palette import CommandPalette
from opscope.app.shell.crash_report import CrashReport, versions
from opscope.app.shell.desktop_entry import install_desktop_entry
from opscope.app.shell.window import Window
from opscope.app.theme import theme
from opscope.resources import SAMPLES, sample_path


def _choose_theme(name: str) -> None:
    settings().setValue("theme", name)
    theme.apply(THEMES[name])


def install(window: Window) -> None:
    document, commands = window.document, window.commands
    palette = CommandPalette(commands, window)
    document.crashed.connect(CrashReport(window).report)

    def about() -> None:
        copy = "Copy", lambda: QApplication.clipboard().setText(versions())
        document.message.emit(Message("info", f"{versions()}. Apache-2.0 licence.", (copy,)))

    def add_to_desktop() -> None:
        document.model_worker.submit(
            lambda _: install_desktop_entry(),
            lambda path: document.message.emit(Message("info", f"Wrote {path}.")),
        )

    shortcuts = partial(palette.open, shortcuts_only=True)
    commands.add(
        Command("help.commands", "Command palette…", palette.open, "Help", 0, "Ctrl+Shift+P"),
        Command("help.shortcuts", "Keyboard shortcuts", shortcuts, "Help", 1, "F1"),
        Command("help.about", "About Opscope", about, "Help", 21),
    )
    if sys.platform == "linux":
        title = "Add to the applications menu"
        commands.add(Command("help.desktop", title, add_to_desktop, "Help", 20))
    for stem, (title, _) in SAMPLES.items():
        show = partial(window.open_file, sample_path(stem))
        commands.add(Command(f"sample.{stem}", title, show, "Help/Open a sample", 10))
    for name in THEMES:
        commands.add(
            Command(
                f"theme.{name}", name.capitalize(), partial(_choose_theme, name), "View/Theme", 91,
                checked=lambda name=name: chosen_theme() == name,  # type: ignore[misc]
            )
        )  # fmt: skip
