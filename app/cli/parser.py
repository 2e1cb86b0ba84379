"""Parses the command line, and turns errors into one line and an exit status."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from opscope.app.cli.options import ShapeOption, open_session, printable
from opscope.app.cli.subcommands import SUBCOMMANDS
from opscope.engine.errors import FileError, OpscopeError
from opscope.engine.failures import own_failure

_COULD_NOT = 2
_HELP = """A debugger for neural-network graphs. With no command, opens the window.

\b
Examples:
  opscope model.onnx [other.onnx ...]
  opscope inspect model.onnx --shape x=4,3,224,224
  opscope run model.onnx --input x=cat.png --stop-on nonfinite
  opscope compare float.onnx quantised.onnx
  opscope convert legacy.xml model.onnx
  opscope render model.onnx graph.svg

Exit status: 0 done, 1 a finding, 2 could not do it."""


def _print_version(asked: bool) -> None:
    if asked:
        print(f"opscope {version('opscope')}")
        raise typer.Exit


def _top(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Holds the options that come before a command."""


def _window(
    models: Annotated[list[Path] | None, typer.Argument()] = None, shape: ShapeOption = None
) -> None:
    """Open a window for each model."""
    models = models or []
    if len(models) > 1 and (unknown := [path for path in models if not path.exists()]):
        raise OpscopeError(f"'{unknown[0]}' is neither a file nor a command; --help lists those")
    from opscope.app.main import show_window

    first = models[0] if models else None
    raise typer.Exit(show_window(first, lambda path: open_session(path, shape), models[1:]))


def run_command_line(arguments: Sequence[str]) -> int:
    parser = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    if arguments and arguments[0] in (*SUBCOMMANDS, "-h", "--help", "--version"):
        parser.callback(help=_HELP)(_top)
        for name in (arguments[0],) if arguments[0] in SUBCOMMANDS else SUBCOMMANDS:
            parser.command(name)(importlib.import_module(f"opscope.app.cli.{name}").command)
    else:
        parser.command()(_window)
    try:
        parser(list(arguments), prog_name="opscope")
    except SystemExit as ended:
        return int(ended.code or 0)
    except OpscopeError as error:
        return _refuse(error, arguments)
    except MemoryError:
        return _refuse(OpscopeError("there is not enough memory"), arguments)
    except OSError as error:
        return _refuse(FileError(error.filename or "output", error.strerror or str(error)), ())
    except Exception as error:
        return _refuse(own_failure(error, "carrying out the command"), arguments)
    return 0


def _refuse(error: OpscopeError, arguments: Sequence[str]) -> int:
    model = next((f"{a}: " for a in arguments[1:] if Path(a).suffix and Path(a).is_file()), "")
    print(
        printable(f"opscope: {'' if isinstance(error, FileError) else model}{error}"),
        file=sys.stderr,
    )
    return _COULD_NOT
