"""Saves a model whose weights must lie in a file of its own name, as an IR's lie in its .bin.

Such a file cannot make way for one under a free name, so this is the one place where a save
replaces a file that the user did not name.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from opscope.engine.errors import FileError
from opscope.engine.formats.files import atomic
from opscope.engine.formats.files.chunks import Chunks, Extent, agrees, holds, size_of
from opscope.engine.formats.signatures import sibling

_PAGE = 4096
_MOST_LINKS = 40


class Companion(NamedTuple):
    path: Path
    chunks: Chunks
    shifted: Callable[[int], Chunks]  # the model, were its weights that many bytes further on
    is_model: Callable[[Path], bool]  # whether a file is of the kind that has such a companion


def write_with_companion(
    path: Path, chunks: Chunks, companion: Companion, before_replacing: Callable[[Path], object]
) -> None:
    """After each step, the files are the old model or the new one, whole, to any runtime."""
    weights, new = companion.path, companion.chunks
    is_same = holds(weights, new)
    if is_same and weights.resolve().is_relative_to(path.parent):
        atomic.write_atomically([{path: chunks}])
        return
    if weights.exists():
        if not is_same:
            _check_replaceable(path, companion)
        before_replacing(weights)
    only_adds = is_same or not weights.exists() or _begins(new, weights)
    if only_adds or holds(path, chunks):
        atomic.write_atomically([{weights: new, path: chunks}], like=path)
    else:
        _change_both(path, chunks, companion)


def _begins(chunks: Chunks, path: Path) -> bool:
    return path.stat().st_size <= size_of(chunks) and agrees(path, chunks)


def _change_both(path: Path, chunks: Chunks, companion: Companion) -> None:
    """Two files cannot be renamed at once, so for a moment one file holds both sets of weights."""
    weights, new = companion.path, companion.chunks
    old = Extent.of_file(weights)
    shift = -(-max(len(old), size_of(new)) // _PAGE) * _PAGE
    with atomic.staging(path) as folder:
        both = atomic.stage(folder, [old, bytes(shift - len(old)), *new], weights, path)
        bridge = atomic.stage(folder, companion.shifted(shift), path)
        final = atomic.stage(folder, chunks, path)
        atomic.replace(both, weights)
        atomic.replace(bridge, path)
        with weights.open("r+b") as file:  # made just now, and nothing reads its first half
            atomic.write_through(file, new)
            atomic.replace(final, path)
            file.truncate()


def _check_replaceable(path: Path, companion: Companion) -> None:
    weights = companion.path
    others = (
        other.name
        for other in sorted(path.parent.iterdir())
        if other.is_file()
        and _leads_to(sibling(other, weights.suffix.lower()), weights)
        and not _leads_to(other, path)
        and not _leads_to(other, weights)
        and companion.is_model(other)
    )
    if other := next(others, None):
        why = f"'{other}' keeps its weights there"
    elif not (weights.is_file() and path.is_file() and companion.is_model(path)):
        why = "that file is not this model's"
    elif not weights.is_symlink() and not os.access(weights, os.W_OK):
        why = "that file is read-only"
    else:
        return
    advice = "save under a name that differs before the dot"
    raise FileError(path, f"its weights would replace '{weights.name}', but {why}; {advice}")


def _leads_to(path: Path, entry: Path) -> bool:
    """Whether replacing that entry of its folder changes what the path reads."""
    for _ in range(_MOST_LINKS):
        if (path := path.parent.resolve() / path.name) == entry or not path.is_symlink():
            break
        path = path.parent / os.readlink(path)
    return path == entry
