"""A file of weights beside a model, which another program may rewrite at any moment.

Touching a map of a file that has been cut short kills the process, and a map of one that has been
overwritten shows the new bytes. So each tensor is copied out when it is first needed, and the file
is checked afterwards. Only weights too large for that are mapped, and are checked before each use.
"""

from __future__ import annotations

import mmap
import os
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opscope.engine.errors import FileError
from opscope.engine.formats.files.chunks import Extent
from opscope.engine.graph.stored import Array
from opscope.engine.limits import PHYSICAL_BYTES

OUTSIDE = "lies outside the model's folder"
MAPPED_FROM = min(1 << 30, (PHYSICAL_BYTES or 8 << 30) // 8)  # bytes of all of a model's weights
_SMALL = 1 << 20  # such a file is read whole as the model opens, and such a tensor is never mapped
_MOST_OPEN = 32  # files of one model, since some have a file for each tensor
_IS_POSIX = os.name == "posix"  # elsewhere, nobody can replace a file that is open or mapped
_outside_allowed = ContextVar("outside_allowed", default=False)


class Stamp(NamedTuple):
    """What tells one version of a file from the next."""

    inode: int
    size: int
    modified: int


class WeightsChangedError(FileError):
    """The weights that the model was opened with are gone."""


def stamp_of(file: Path | int) -> Stamp | None:
    """None if there is no such file."""
    try:
        status = os.stat(file)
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
    """`problem` says why it cannot be read, and is empty if it can.

    `all_files` are those of the same model; more may join them later.
    """

    def __init__(
        self, model_path: Path, location: str, all_files: Collection[WeightsFile] = ()
    ) -> None:
        self.location, self._folder = location, os.path.realpath(model_path.absolute().parent)
        self.path = model_path.absolute().parent / location.replace("\0", "\\0")
        real_folder = Path(os.path.realpath(model_path)).parent
        if not os.path.lexists(self.path) and os.path.isfile(real_folder / location):
            self.path = real_folder / location  # only the model itself was linked to
        self.problem = ""
        self.stamp: Stamp | None = None
        self._all_files = all_files
        self._held: memoryview | None = None
        self._map: mmap.mmap | None = None
        self._descriptor: int | None = None  # it outlasts the file's being replaced or deleted
        allowed = _outside_allowed.get() or os.environ.get("OPSCOPE_ALLOW_OUTSIDE_WEIGHTS") == "1"
        # In a Hugging Face cache, the model and its weights are links into one other folder.
        folders = (Path(self._folder), real_folder)
        self.is_outside = not any(map(Path(os.path.realpath(self.path)).is_relative_to, folders))
        if self.is_outside and not allowed:
            self.problem = (
                f"the weights file '{location}' {OUTSIDE}; "
                "set OPSCOPE_ALLOW_OUTSIDE_WEIGHTS=1 to read it"
            )
        elif not os.path.isfile(self.path):
            self.problem = f"the weights file '{location}' is missing"
        else:
            self._open()

    def is_beside(self, model_path: Path) -> bool:
        """Whether that model lies in the folder that this file was looked for from."""
        return os.path.realpath(model_path.parent) == self._folder

    @property
    def is_as_opened(self) -> bool:
        return stamp_of(self.path) == self.stamp

    def check(self) -> None:
        """Raises `WeightsChangedError` if its contents, as they were, can no longer be read."""
        source = self.path if self._descriptor is None else self._descriptor
        if self.stamp and self._held is None and stamp_of(source) != self.stamp:
            raise WeightsChangedError(self.path, "another program has changed it; reload the model")

    def check_map(self) -> None:
        """Due before each look at a tensor that was read earlier."""
        if self._map is not None:
            self.check()

    def span_problem(self, offset: int, length: int) -> str:
        if self.stamp and not 0 <= offset <= offset + length <= self.stamp.size:
            return (
                f"the weights file '{self.location}' is truncated or is not this model's: it has "
                f"{self.stamp.size:,} bytes, and bytes {offset:,} to {offset + length:,} are needed"
            )
        return self.problem

    def span(self, offset: int, length: int) -> memoryview:
        """A tensor's bytes, as they were when the model was opened."""
        self.extent(offset, length)
        if length < _SMALL or self._held is not None or not self._is_for_mapping():
            return self._read(offset, length)
        self.check()
        if self._map is None:
            with self._reporting():
                source = self._descriptor
                with open(source or self.path, "rb", closefd=not source) as file:
                    self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return memoryview(self._map)[offset : offset + length]

    def extent(self, offset: int, length: int) -> Extent:
        """The same, for copying to another file."""
        if problem := self.span_problem(offset, length):
            raise FileError(self.path, problem)
        return Extent(self._read, offset, length)

    def contents(self) -> Extent:
        return self.extent(0, self.stamp.size if self.stamp else 0)

    def outlast_replacement(self) -> None:
        """A save is about to replace the file, and every revision still reads from it."""
        if self.stamp and self._descriptor is None and self.is_as_opened:
            self._held = self._read(0, self.stamp.size)

    def _open(self) -> None:
        try:
            self.stamp = stamp_of(self.path)
            if self.stamp and self.stamp.size < _SMALL:
                self._held = self._read(0, self.stamp.size)
            elif _IS_POSIX and len(self._all_files) < _MOST_OPEN:
                self._descriptor = os.open(self.path, os.O_RDONLY)
                weakref.finalize(self, os.close, self._descriptor)
        except (OSError, FileError) as error:
            cause = error.cause if isinstance(error, FileError) else _cause(error)
            self.problem = f"the weights file '{self.location}' cannot be read: {cause}"
            self.stamp = None

    def _is_for_mapping(self) -> bool:
        sizes = (file.stamp.size for file in self._all_files or [self] if file.stamp)
        return _IS_POSIX and sum(sizes) >= MAPPED_FROM

    def _read(self, offset: int, length: int) -> memoryview:
        if self._held is not None:
            return self._held[offset : offset + length]
        data, done = np.empty(length, np.uint8).data, 0
        with self._reporting():
            if self._descriptor is None:
                with self.path.open("rb") as file:
                    file.seek(offset)
                    done = file.readinto(data)
            else:  # by position, which threads and forked processes do not share
                while count := os.preadv(self._descriptor, [data[done:][: 1 << 30]], offset + done):
                    done += count
        self.check()
        if done < length:
            raise FileError(self.path, "it ends sooner than its size says")
        return data.toreadonly()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.check()
            raise FileError(self.path, _cause(error)) from error


def unmapped(array: Array) -> Array:
    """A constant's values, safe to keep and to look at whatever becomes of their file."""
    base: object = array
    while isinstance(base, np.ndarray | memoryview):
        base = base.base if isinstance(base, np.ndarray) else base.obj
    if isinstance(base, mmap.mmap):
        array = array.copy()
        array.flags.writeable = False
    return array


def _cause(error: OSError) -> str:
    return (error.strerror or str(error)).lower()
