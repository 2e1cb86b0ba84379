"""A file of weights beside a model, mapped when a tensor is first read from it."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from opscope.engine.errors import FileError

OUTSIDE = "lies outside the model's folder"
_MAPPED_FROM = 1 << 20  # a map holds a descriptor, and some models have a file for each tensor
_outside_allowed = ContextVar("outside_allowed", default=False)


class Stamp(NamedTuple):
    """What tells one version of a file from the next."""

    inode: int
    size: int
    modified: int


def stamp_of(path: Path) -> Stamp | None:
    """None if there is no such file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


@contextmanager
def allowing_outside_weights(allowed: bool = True) -> Iterator[None]:
    """The user's leave, for the models opened within it, to read weights from any folder."""
    token = _outside_allowed.set(allowed)
    try:
        yield
    finally:
        _outside_allowed.reset(token)


class WeightsFile:
    """`problem` says why it cannot be read, and is empty if it can."""

    def __init__(self, model_path: Path, location: str) -> None:
        self.location, self._folder = location, os.path.realpath(model_path.absolute().parent)
        self.path = model_path.absolute().parent / location.replace("\0", "\\0")
        real_folder = Path(os.path.realpath(model_path)).parent
        if not os.path.lexists(self.path) and os.path.isfile(real_folder / location):
            self.path = real_folder / location  # only the model itself was linked to
        self.problem, self.stamp = "", None
        self._contents: memoryview | None = None
        allowed = _outside_allowed.get() or os.environ.get("OPSCOPE_ALLOW_OUTSIDE_WEIGHTS") == "1"
        # In a Hugging Face cache, the model and its weights are links into one other folder.
        folders = (Path(self._folder), real_folder)
        if not allowed and not any(map(Path(os.path.realpath(self.path)).is_relative_to, folders)):
            self.problem = (
                f"the weights file '{location}' {OUTSIDE}; "
                "set OPSCOPE_ALLOW_OUTSIDE_WEIGHTS=1 to read it"
            )
        elif not os.path.isfile(self.path):
            self.problem = f"the weights file '{location}' is missing"
        else:
            self.stamp = stamp_of(self.path)

    def is_beside(self, model_path: Path) -> bool:
        """Whether that model lies in the folder that this file was looked for from."""
        return os.path.realpath(model_path.parent) == self._folder

    @property
    def is_as_opened(self) -> bool:
        return stamp_of(self.path) == self.stamp

    @property
    def is_lost(self) -> bool:
        """Whether another program has made its contents, as they were, unreadable."""
        now = stamp_of(self.path)
        overwritten = bool(now and self.stamp and now.inode == self.stamp.inode)
        return now != self.stamp and (self._contents is None or overwritten)

    def span_problem(self, offset: int, length: int) -> str:
        if self.stamp and not 0 <= offset <= offset + length <= self.stamp.size:
            return (
                f"the weights file '{self.location}' is truncated or is not this model's: it has "
                f"{self.stamp.size:,} bytes, and bytes {offset:,} to {offset + length:,} are needed"
            )
        return self.problem

    def span(self, offset: int, length: int) -> memoryview:
        if problem := self.span_problem(offset, length):
            raise FileError(self.path, problem)
        return self.contents()[offset : offset + length]

    def contents(self) -> memoryview:
        """The whole file as it was when opened. Once read, it outlasts a save that replaces it."""
        if self.stamp is None:
            raise FileError(self.path, self.problem)
        if self.is_lost:
            raise FileError(self.path, "another program has changed it; open the model again")
        if self._contents is None:
            try:
                with self.path.open("rb") as file:
                    if self.stamp.size < _MAPPED_FROM:
                        self._contents = memoryview(file.read())
                    else:
                        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                        self._contents = memoryview(mapped)
            except OSError as error:
                raise FileError(self.path, (error.strerror or str(error)).lower()) from error
        return self._contents
