"""Writes a history as a Python script that repeats it."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opscope.engine.editing.arrays import npz_bytes, storable
from opscope.engine.editing.base import Call, Edit
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor

_MOST_INLINE = 32  # elements
_OPENING = '''"""Repeats edits made in Opscope. Arguments: [MODEL [OUT]]."""

import sys
from pathlib import Path

import numpy as np

from opscope.engine import Workspace

here = Path(__file__).resolve().parent
'''


def script_files(
    edits: Sequence[Edit], source: Path | None, suffix: str, path: Path
) -> dict[Path, list[bytes]]:
    """The script and, beside it, its large arrays. `source` is None for a model built from nothing.

    Names from the model appear only as string literals.
    """
    writer, beside = _Writer(), _arrays_file(path)
    steps = [writer.line(edit.call()) for edit in edits]
    lines = [f"arrays = np.load(here / {beside.name!r})"] if writer.arrays else []
    default = "Workspace.new()"
    if source:
        default = f"Workspace.open(here / {_way_to(source, path.parent)!r})"
    result = f"{source.stem if source else path.stem}.edited{suffix}"
    lines += [
        f"ws = Workspace.open(sys.argv[1]) if sys.argv[1:] else {default}",
        "",
        *steps,
        "",
        f"ws.save(sys.argv[2] if sys.argv[2:] else here / {result!r})",
    ]
    script = {path: [(_OPENING + "\n".join(lines) + "\n").encode()]}
    return {beside: [npz_bytes(writer.arrays)], **script} if writer.arrays else script


def _way_to(file: Path, folder: Path) -> str:
    """With slashes, which every system reads."""
    try:
        return Path(os.path.relpath(file, folder.resolve())).as_posix()
    except ValueError:  # they are on different drives
        return file.as_posix()


def _arrays_file(script: Path) -> Path:
    """A free name, or the one that the script being replaced loads."""
    old = script.read_bytes() if script.is_file() else b""
    numbers = itertools.chain([""], (f".{number}" for number in itertools.count(2)))
    names = (script.with_suffix(f".arrays{number}.npz") for number in numbers)
    return next(p for p in names if not os.path.lexists(p) or repr(p.name).encode() in old)


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def line(self, call: Call) -> str:
        target = "ws" if call.node is None else f"ws.node({call.node!r})"
        return f"{target}.{call.method}({', '.join(map(self._literal, call.arguments))})"

    def _literal(self, value: Any) -> str:
        if isinstance(value, Tensor | np.ndarray):
            return self._array(value.array if isinstance(value, Tensor) else value)
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{k!r}: {self._literal(v)}" for k, v in value.items()) + "}"
        if isinstance(value, tuple | list):
            return f"[{', '.join(map(self._literal, value))}]"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        return repr(value)

    def _array(self, array: Array) -> str:
        if 0 < array.size <= _MOST_INLINE and array.dtype.kind != "c":
            return f"np.array({self._literal(array.tolist())}, {array.dtype.name!r})"
        self.arrays[key := f"array_{len(self.arrays)}"] = array
        is_disguised = not array.dtype.hasobject and storable(array) is not array
        return f"arrays[{key!r}]" + (f".view({array.dtype.name!r})" if is_disguised else "")
