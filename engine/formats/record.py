"""What a file format says about itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis
    from opscope.engine.formats.files.chunks import Chunks
    from opscope.engine.formats.files.companion import Companion
    from opscope.engine.formats.files.weights_file import WeightsFile
    from opscope.engine.graph.model import Model


class Writing(NamedTuple):
    """What a writer wants on disk. `formats/saving.py` puts it there, under the rule of saving."""

    chunks: Chunks  # of the file that the user named
    added: Mapping[Path, Chunks] = {}  # new files of weights, whose names must be free
    kept: Sequence[Path] = ()  # files of weights that are there already
    companion: Companion | None = None  # for a format with a `weights_suffix`


class Normalisation(NamedTuple):
    """An input gets (pixel - mean) / spread, for pixels from 0 to 255. One value may serve all."""

    mean: tuple[float, ...]
    spread: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Format:
    """The window reads these as it starts, so `read` and `write` import their code when called."""

    name: str  # as in "an ONNX or OpenVINO IR file"
    dialects: Mapping[str, str]  # modules of `engine.dialects`, and what to call a model of each
    suffixes: tuple[str, ...]  # in lower case; a saved file gets the first
    read: Callable[[Path], Model]
    write: Callable[[Analysis, Path], Writing] | None = None
    signature: Callable[[bytes], bool] = lambda head: False  # given a file's first bytes
    weights_suffix: str = ""  # of a file of the same name that holds the weights
    weights_files: Callable[[Model], Iterable[WeightsFile]] = lambda model: ()
    # The reference runtimes that load these files, each with the dialect that it takes.
    # Any other runtime gets an export to ONNX.
    runtimes: Mapping[str, str] = field(default_factory=dict)
    normalisation: Callable[[Path], Normalisation | None] = lambda path: None  # if a file says
    channels_last: bool = False  # whether its layers take images in that order

    @property
    def suffix(self) -> str:
        return self.suffixes[0]
