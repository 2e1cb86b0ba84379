"""The contents of a file that is to be written, which may be far larger than memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

_BLOCK = 1 << 22


@dataclass(frozen=True)
class Extent:
    """Bytes that stay in their file until they are needed. `read` takes an offset and a length."""

    read: Callable[[int, int], bytes | memoryview]
    offset: int
    length: int

    @classmethod
    def of_file(cls, path: Path) -> Extent:
        def read(offset: int, length: int) -> bytes:
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(length)

        return cls(read, 0, path.stat().st_size)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, part: slice) -> Extent:
        start, stop, _ = part.indices(self.length)
        return Extent(self.read, self.offset + start, max(stop - start, 0))


Chunk: TypeAlias = bytes | bytearray | memoryview | Extent
Chunks: TypeAlias = Sequence[Chunk]


def size_of(chunks: Chunks) -> int:
    return sum(map(len, chunks))


def blocks(chunks: Iterable[Chunk]) -> Iterator[bytes | bytearray | memoryview]:
    """The same bytes, a few megabytes at a time."""
    for chunk in chunks:
        for start in range(0, len(chunk), _BLOCK):
            part = chunk[start : start + _BLOCK]
            yield part.read(part.offset, part.length) if isinstance(part, Extent) else part


def agrees(path: Path, chunks: Chunks, offset: int = 0) -> bool:
    """Whether the file, from `offset`, and the chunks are the same until one of them ends."""
    with path.open("rb") as file:
        file.seek(offset)
        for block in blocks(chunks):
            if not (found := file.read(len(block))):
                break
            if found != bytes(block[: len(found)]):
                return False
    return True


def holds(path: Path, chunks: Chunks) -> bool:
    return path.is_file() and path.stat().st_size == size_of(chunks) and agrees(path, chunks)
