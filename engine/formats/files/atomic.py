"""Replaces a file so that a kill or a full disk leaves the old one or the new one."""

from __future__ import annotations

import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from opscope.engine.formats.files.chunks import blocks

Files: TypeAlias = Mapping[Path, Iterable[Any]]  # the chunks of bytes that each file is to hold

_STAGING = ".opscope-saving-"


def write_atomically(steps: Sequence[Files], like: Path | None = None) -> None:
    """Put the files in place, in order, once every byte is on disk.

    A new file gets the owner and permissions of `like`, if that exists.
    """
    files = [pair for step in steps for pair in step.items()]
    with staging(files[-1][0]) as folder:
        staged = [stage(folder, chunks, path, like) for path, chunks in files]
        for new, (path, _) in zip(staged, files, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            replace(new, path)


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """A hidden folder beside the file. Any that a killed save of that file left is removed."""
    prefix = f"{_STAGING}{zlib.crc32(os.fsencode(path.name)):x}-"
    for abandoned in list(path.parent.glob(f"{prefix}*")):
        restore_linked_files(path.parent)
        shutil.rmtree(abandoned, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=path.parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def stage(folder: Path, chunks: Iterable[Any], *likes: Path | None) -> Path:
    """Write a file there, with the owner and permissions of the first of `likes` that is a file."""
    path = Path(tempfile.mkdtemp(dir=folder)) / "new"
    with path.open("wb") as file:
        write_through(file, chunks)
    if like := next((p for p in likes if p and p.is_file() and not p.is_symlink()), None):
        _copy_access(like, path)
    return path


def write_through(file: BinaryIO, chunks: Iterable[Any]) -> None:
    file.writelines(blocks(chunks))
    file.flush()
    os.fsync(file.fileno())


def replace(source: Path, target: Path) -> None:
    os.replace(source, target)
    if os.name == "posix":  # a power cut must not undo this rename and keep a later one
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def restore_linked_files(folder: Path) -> None:
    """The first release, if killed while saving an IR, left it as links into a hidden folder."""
    if not any(folder.glob(f"{_STAGING}*")):
        return
    for path in list(folder.iterdir()):
        if path.is_symlink() and os.readlink(path).startswith(_STAGING):
            if path.exists():
                replace(path.resolve(), path)
            else:
                path.unlink()


def _copy_access(source: Path, target: Path) -> None:
    status = source.stat()
    if os.name == "posix":  # only root may give a file away, but a member may set its group
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(target, owner, group)
    with suppress(OSError):  # some file systems have no permissions
        shutil.copystat(source, target)  # for the access lists, which `copymode` leaves behind
    os.utime(target)
