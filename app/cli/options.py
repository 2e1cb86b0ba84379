"""The arguments that subcommands share."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opscope.engine.errors import OpscopeError
from opscope.engine.formats.registry import format_names

if TYPE_CHECKING:
    from opscope.engine.session import Session

FINDING = 1  # the exit status for an error in the graph, a stop on NaN or a difference

ModelArgument = Annotated[Path, typer.Argument(help=f"An {format_names()} file.")]
ShapeOption = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME=4,3,224,224", help="Set an input's shape. Repeatable."),
]
SignatureOption = Annotated[
    str | None,
    typer.Option("--signature", metavar="NAME", help="Start at this signature of a .tflite file."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def open_session(model: Path, shapes: list[str] | None, signature: str | None = None) -> Session:
    """The model, settled, with its input shapes set."""
    from opscope.engine.editing.signatures import UseSignature
    from opscope.engine.editing.values import SetInputShape
    from opscope.engine.graph.shape_text import parse_shape
    from opscope.engine.session import Session

    session = Session.open(model)
    if signature is not None:
        session.apply(UseSignature(signature))
    for text in shapes or ():
        name, equals, dims = text.rpartition("=")
        if not equals:
            raise OpscopeError(f"--shape takes NAME=SIZES, such as x=4,3,224,224, not '{text}'")
        name = name if name in session.model.graph.inputs else name.strip()
        session.apply(SetInputShape(name, parse_shape(dims)))
    session.settle()
    return session


def prepare_drawing() -> None:
    from PySide6.QtWidgets import QApplication

    if QApplication.instance() is None:  # fonts need one; only Linux needs to be told of no display
        QApplication(["opscope", *(["-platform", "offscreen"] if sys.platform == "linux" else [])])


def printable(text: object) -> str:
    """Text from a model, with the control characters that a terminal would obey spelled out."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], str(text))
