"""Open Image Denoise: an archive of weights, around which the network is built."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from opscope.engine.formats.record import Format, Writing

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis
    from opscope.engine.graph.model import Model


def _read(path: Path) -> Model:
    from opscope.engine.formats.oidn.tza import read_tza

    return read_tza(path)


def _write(analysis: Analysis, path: Path) -> Writing:
    from opscope.engine.formats.oidn.tza import write_tza

    return Writing(write_tza(analysis.model, path))


FORMAT = Format(
    name=".tza",
    dialects={"oidn": "Open Image Denoise"},
    suffixes=(".tza",),
    read=_read,
    write=_write,
    signature=lambda head: head.startswith(b"\xd7\x41"),
)
