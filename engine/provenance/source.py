"""The lines of Python that made a node."""

from __future__ import annotations

import re
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opscope.engine.graph.node import DOC_STRING, Node

STACK_TRACE = "pkg.torch.onnx.stack_trace"
_TRACEBACK = re.compile(
    r'^[ \t]*File "(.+)", line (\d{1,9})(?:, in (.*))?$(?:\n(?![ \t]*File ")(.*))?', re.M
)
_TORCHSCRIPT = re.compile(r"^(.+\.py|<.+>)\((\d{1,9})\): (\S+)$", re.M)
_LIBRARY = re.compile(r"(^|[/\\])(site|dist)-packages[/\\]|^(torch|transformers)[/\\]")
_PYTORCH = re.compile(r"(^|-packages[/\\])torch[/\\]|^<eval_with_key>")
_LONGEST_TRACE, _LARGEST_FILE, _LINES_AROUND = 1 << 16, 4 << 20, 3


@dataclass(frozen=True, eq=False)
class Source(Mapping[str, Any]):
    """`text` is the line as it was at the export, and empty if the exporter did not keep it.

    As a mapping, it has the keys that JSON gives it.
    """

    file: str
    line: int
    text: str
    function: str = ""

    @property
    def is_library(self) -> bool:
        return bool(_LIBRARY.search(self.file) or _PYTORCH.search(self.file))

    @property
    def place(self) -> str:
        name = self.file.replace("\\", "/").rpartition("/")[2]
        return f"{name}:{self.line}"

    def __getitem__(self, key: str) -> Any:
        return {"file": self.file, "line": self.line, "text": self.text}[key]

    def __iter__(self) -> Iterator[str]:
        return iter(("file", "line", "text"))

    def __len__(self) -> int:
        return 3

    def __str__(self) -> str:
        return f"{self.place}: {self.text}" if self.text else self.place


def stack_of(node: Node) -> list[Source]:
    """The user's own frames, then the libraries', then PyTorch's. Each from the innermost out."""
    return sorted(_frames(node), key=lambda x: (x.is_library, bool(_PYTORCH.search(x.file))))


def _frames(node: Node) -> list[Source]:
    text = node.metadata.get(STACK_TRACE) or node.metadata.get(DOC_STRING, "")
    text = text[-_LONGEST_TRACE:].replace("\r\n", "\n")
    return [
        Source(file, int(line), code.strip(), function)
        for file, line, function, code in reversed(_TRACEBACK.findall(text))
    ] or [Source(file, int(line), "", name) for file, line, name in _TORCHSCRIPT.findall(text)]


def source_of(node: Node) -> Source | None:
    return next(iter(stack_of(node)), None)


def written_at(node: Node) -> Source | None:
    """The innermost frame outside PyTorch, which may be a library's."""
    return next((x for x in _frames(node) if not _PYTORCH.search(x.file)), None)


def lines_around(source: Source, folder: Path | None = None) -> list[tuple[int, str]]:
    """Numbered lines, if the file is here and still has that line. `folder` is the model's."""
    # The path is a stranger's: one that starts with two slashes would reach for the network.
    if not source.file.endswith(".py") or re.match(r"[/\\]{2}", source.file):
        return []
    path = (folder or Path()) / source.file
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
            return []
        with tokenize.open(path) as file:
            lines = [line.rstrip() for line in file]
    except (OSError, ValueError, SyntaxError):
        return []
    if not 0 < source.line <= len(lines) or not _is_unchanged(source, lines[: source.line]):
        return []
    numbered = list(enumerate(lines, 1))
    return numbered[max(0, source.line - 1 - _LINES_AROUND) : source.line + _LINES_AROUND]


def _is_unchanged(source: Source, lines: list[str]) -> bool:
    if source.text:
        return lines[-1].strip() == source.text
    # Without its text, all that can be checked is the function that it lies in.
    heads = (re.match(r"\s*def (\w+)", line) for line in reversed(lines))
    return next((head[1] for head in heads if head), None) == source.function
