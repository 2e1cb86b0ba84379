"""Replaces files so that a kill or a full disk leaves the old ones or the new ones, never a mix."""

from __future__ import annotations

import filecmp
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

Files: TypeAlias = Mapping[Path, Iterable[Any]]  # the chunks of bytes that each file is to hold

_STAGING = ".opscope-saving-"


def write_atomically(steps: Sequence[Files], spares: Iterable[Path] = ()) -> None:
    """Take the steps in order; the files of one step change together. Then delete `spares`.

    Every byte is on disk before the first file is replaced.
    """
    targets = [path for step in steps for path in step]
    for path in targets:
        _finish_interrupted(path)
    folder, prefix = targets[-1].parent, f"{_STAGING}{zlib.crc32(os.fsencode(targets[-1].name)):x}-"
    for abandoned in folder.glob(f"{prefix}*"):  # by a save of the same file that was killed
        shutil.rmtree(abandoned, ignore_errors=True)
    staging = Path(tempfile.mkdtemp(prefix=prefix, dir=folder))
    try:
        staged = [_stage(step, staging / str(index)) for index, step in enumerate(steps)]
        for moves in staged:
            changed = {
                path: new
                for path, new in moves.items()
                if len(moves) == 1 or not (path.is_file() and filecmp.cmp(path, new, shallow=False))
            }
            if len(changed) > 1:
                _switch_by_link(changed)
            for path, new in changed.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                _replace(new, path)
        for spare in spares:
            spare.unlink()
    finally:
        for path in targets:
            _finish_interrupted(path)
        shutil.rmtree(staging, ignore_errors=True)


def _stage(step: Files, folder: Path) -> dict[Path, Path]:
    moves = {path: folder / "new" / path.name for path in step}
    (folder / "new").mkdir(parents=True)
    for path, chunks in step.items():
        with moves[path].open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, moves[path])
    return moves


def _switch_by_link(moves: Mapping[Path, Path]) -> None:
    """Turn the files into links through one link to a folder, and point that at the new ones."""
    folder = next(iter(moves.values())).parent.parent
    current, pending = folder / "current", folder / "pending"
    folder.parent.chmod(0o755)
    try:
        (folder / "old").mkdir()
        current.symlink_to("old")
        for path in filter(Path.exists, moves):
            os.link(path.resolve(), folder / "old" / path.name)
    except OSError:
        return  # a file system without links: two renames are the best that it offers
    for path in moves:
        pending.symlink_to(os.path.relpath(current / path.name, path.parent))
        _replace(pending, path)
    pending.symlink_to("new")
    _replace(pending, current)


def _finish_interrupted(path: Path) -> None:
    if path.is_symlink() and os.readlink(path).startswith(_STAGING):
        if path.exists():
            _replace(path.resolve(), path)
        else:
            path.unlink()


def _replace(source: Path, target: Path) -> None:
    os.replace(source, target)
    if os.name == "posix":  # a power cut must not undo this rename and keep a later one
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
