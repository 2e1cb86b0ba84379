"""The Run menu: running, stepping and breakpoints."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QMenu

from opscope.app.debugging.display import RunDisplay
from opscope.app.debugging.sizes import show_real_sizes
from opscope.app.running.remembering import remember_run_settings
from opscope.app.shell.command import Command
from opscope.app.shell.window import Window

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis
    from opscope.engine.graph.node import Node
    from opscope.engine.runtime.debugger import Debugger

_NODE_MENU = ("run.to_node", "run.breakpoint", "run.type_breakpoint", "run.ignore")


def install(window: Window) -> None:
    RunDisplay(window)
    show_real_sizes(window)
    remember_run_settings(window.document, window.runner)
    _add_movement(window)
    _add_breakpoints(window)
    runner = window.runner
    window.commands.add(
        Command(
            "view.thumbnails", "Thumbnails on cards",
            lambda: runner.set_thumbnails(not runner.thumbnails), "View", 51, "",
            "image-outline", 41, checked=lambda: runner.thumbnails,
        )
    )  # fmt: skip

    def extend(menu: QMenu) -> None:
        if window.document.selection.nodes:
            menu.addSeparator()
            menu.addActions([window.commands.actions[key] for key in _NODE_MENU])

    window.canvas.menu_requested.connect(extend)


def _step(method: str, analysis: Analysis, debugger: Debugger) -> None:
    # Imported late: it loads numba, which would delay the start.
    from opscope.app.running import stepping

    if method == "step_back":
        stepping.back(debugger, analysis)
    else:
        stepping.forward(debugger, getattr(debugger, method), analysis)


def _selected(window: Window) -> list[Node]:
    """The selected nodes or, with none, the next to run."""
    shown, ids = window.document.shown, set(window.document.selection.nodes)
    nodes = [node for _, node in shown.model.walk() if node.id in ids] if shown and ids else []
    current = window.runner.report.current
    return nodes or ([current] if current else [])


def _add_movement(window: Window) -> None:
    document, runner = window.document, window.runner

    def is_open() -> bool:
        return document.shown is not None

    def can_run() -> bool:
        return is_open() and not runner.busy

    def can_step() -> bool:
        return is_open() and not runner.report.finished

    def move(method: str) -> Callable[[], None]:
        def start() -> None:
            if shown := document.shown:
                runner.command("step", partial(_step, method, shown.analysis))

        return start

    def run_to_node() -> None:
        for node in _selected(window)[:1]:
            runner.command("run", lambda debugger, label=node.label: debugger.run_to(label))  # type: ignore[misc]

    window.commands.add(
        Command("run.run", "Run", runner.run, "Run", 0, "F5", "play", 20, can_run),
        Command(
            "run.to_node", "Run to this node", run_to_node, "Run", 1, "Ctrl+F10",
            enabled=lambda: can_run() and bool(document.selection.nodes),
        ),
        Command(
            "run.pause", "Pause", runner.pause, "Run", 2, "Shift+F5; Pause", "pause", 25,
            lambda: runner.busy,
        ),
        Command(
            "run.restart", "Restart", runner.restart_all, "Run", 3, "Ctrl+Shift+F5", "restart", 26,
            lambda: runner.report.started or runner.busy,
        ),
        Command(
            "run.profile", "Time every node", runner.profile, "Run", 4, "Ctrl+F5", enabled=can_run
        ),
        Command("run.step", "Step", move("step"), "Run", 10, "F10", "step-forward", 22, can_step),
        Command(
            "run.step_back", "Step back", move("step_back"), "Run", 11, "Shift+F10",
            "step-backward", 21, lambda: runner.report.started,
        ),
        Command(
            "run.step_into", "Step into", move("step_into"), "Run", 12, "F11", "debug-step-into",
            23, can_step,
        ),
        Command(
            "run.step_out", "Step out", move("step_out"), "Run", 13, "Shift+F11", "debug-step-out",
            24, lambda: bool(runner.report.stack),
        ),
        Command(
            "run.next_run", "Next run", partial(runner.move_by, 1), "Run", 15, "F4",
            enabled=lambda: runner.progress is not None,
        ),
        Command(
            "run.previous_run", "Previous run", partial(runner.move_by, -1), "Run", 16, "Shift+F4",
            enabled=lambda: runner.progress is not None,
        ),
        Command(
            "run.restart_run", "Restart this run", runner.restart, "Run", 17,
            enabled=lambda: runner.progress is not None,
        ),
        Command(
            "run.reset_state", "Reset mutable buffers", runner.reset_state, "Run", 40,
            enabled=can_run,
        ),
    )  # fmt: skip


def _add_breakpoints(window: Window) -> None:
    document, runner = window.document, window.runner

    def is_open() -> bool:
        return document.shown is not None

    def has_node() -> bool:
        return bool(document.selection.nodes or runner.report.current)

    def toggle(field: str, attribute: str) -> None:
        names = {getattr(node, attribute) for node in _selected(window)}
        held = getattr(runner.breakpoints, field)
        runner.set_breakpoints(**{field: held - names if names <= held else held | names})

    def switch(condition: str) -> None:
        runner.set_breakpoints(**{condition: not getattr(runner.breakpoints, condition)})

    def clear() -> None:
        runner.set_breakpoints(nodes=frozenset(), types=frozenset(), ignored=frozenset())

    window.commands.add(
        Command(
            "run.breakpoint", "Toggle breakpoint", partial(toggle, "nodes", "label"), "Run", 20,
            "F9", enabled=has_node,
        ),
        Command(
            "run.type_breakpoint", "Toggle breakpoint on this operator type",
            partial(toggle, "types", "type"), "Run", 21, "Shift+F9", enabled=has_node,
        ),
        Command(
            "run.clear_breakpoints", "Remove all breakpoints", clear, "Run", 22, "Ctrl+Shift+F9",
            enabled=is_open,
        ),
        Command(
            "run.stop_on_nonfinite", "Stop on NaN and Inf", partial(switch, "nonfinite"), "Run", 30,
            "F8", "alert-octagon-outline", 27, is_open, lambda: runner.breakpoints.nonfinite,
        ),
        Command(
            "run.stop_on_zeros", "Stop on all zeros", partial(switch, "zeros"), "Run", 31,
            enabled=is_open, checked=lambda: runner.breakpoints.zeros,
        ),
        Command(
            "run.ignore", "Toggle ignoring this node", partial(toggle, "ignored", "label"), "Run",
            33, enabled=has_node,
        ),
    )  # fmt: skip
