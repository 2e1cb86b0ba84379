"""OpenVINO IR: an .xml of layers and edges beside a .bin of weights, versions 2 to 11."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from opscope.engine.formats.record import Format, Writing

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis
    from opscope.engine.graph.model import Model

_BEFORE_XML = b"\xef\xbb\xbf\xfe\xff\0 \t\r\n"  # byte-order marks, wide characters and blanks


def _read(path: Path) -> Model:
    from opscope.engine.formats.ir.read import read_ir

    return read_ir(path)


def _write(analysis: Analysis, path: Path) -> Writing:
    from opscope.engine.formats.ir.write import write_ir

    return write_ir(analysis, path)


FORMAT = Format(
    name="OpenVINO IR",
    dialects={"openvino": "OpenVINO IR", "legacy": "legacy IR"},
    suffixes=(".xml",),
    read=_read,
    write=_write,
    signature=lambda head: head.lstrip(_BEFORE_XML).startswith(b"<"),
    weights_suffix=".bin",
    weights_files=lambda model: model.source.weights_files,
    runtimes={"openvino": "openvino"},
)
