"""The command line. Subcommands need no display."""

from __future__ import annotations

import gc
import io
import sys
from pathlib import Path

from opscope.app.cli.subcommands import SUBCOMMANDS
from opscope.engine.collector import RARELY
from opscope.engine.kernels.warm_up import warm_up_in_background

_RUNNING = ("run", "compare", "reduce", "precision", "profile")


def main() -> None:
    gc.set_threshold(*RARELY)
    # Windows encodes redirected output in a code page that lacks most letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:]
    if arguments[:1] and arguments[0] in _RUNNING and "--help" not in arguments:
        warm_up_in_background()
    # The plain forms skip the parser, whose import would delay the window.
    if len(arguments) <= 1 and not any(a in SUBCOMMANDS or a.startswith("-") for a in arguments):
        from opscope.app.main import show_window

        sys.exit(show_window(Path(arguments[0]) if arguments else None))
    from opscope.app.cli.parser import run_command_line

    status = run_command_line(arguments)
    gc.freeze()  # or Python takes every graph apart as it exits, for up to several seconds
    sys.exit(status)
