"""Gathers the tensors of many runs. Their values wait on disk, so memory does not grow."""

from __future__ import annotations

import math
import shutil
import zipfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from opscope.engine.errors import FileError
from opscope.engine.feeds.audio import wav_bytes
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.stored import Array
from opscope.engine.outputs.sound import channels_of, flaws, is_sound
from opscope.engine.runtime.export import flattened, portable, replacing
from opscope.engine.runtime.statistics import Statistics


@dataclass
class _Pile:
    """One array of each run, each as an `.npy`, one after another in a file."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    count: int = 0
    is_even: bool = True

    def arrays(self) -> Iterator[Array]:
        with self.path.open("rb") as file:
            for _ in range(self.count):
                yield np.lib.format.read_array(file)


class Stack:
    """A tensor is stacked along a new first axis. If its size changes, the last run's stands."""

    def __init__(self, keeps_values: bool) -> None:
        self._folder = TemporaryDirectory(prefix="opscope-") if keeps_values else None
        self._piles: dict[str, _Pile] = {}
        self._last: dict[str, Statistics] = {}
        self._sums: dict[str, Statistics | None] = {}
        self._count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._folder:
            self._folder.cleanup()

    @property
    def statistics(self) -> dict[str, Statistics]:
        """Of the tensors as they would be saved."""
        return {
            name: replace(total, shape=(self._count, *last.shape))
            if (total := self._sums[name]) and self._count > 1 and last.shape is not None
            else last
            for name, last in self._last.items()
        }

    def add(self, statistics: Mapping[str, Statistics], read: Callable[[str], Any]) -> None:
        for name in self._last.keys() - statistics.keys():
            self._sums[name] = None
        for name, found in statistics.items():
            total = self._sums.get(name)
            if not self._count:
                self._sums[name] = found
            else:
                self._sums[name] = (
                    _merged(total, found) if total and total.shape == found.shape else None
                )
            self._last[name] = found
            for key, array in flattened(name, read(name)) if self._folder else ():
                self._keep(key, portable(array), np.squeeze(array).ndim <= 1)
        self._count += 1

    def save(self, path: Path) -> None:
        with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            for name, pile in self._piles.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    self._write(pile, member)

    def save_wav(self, path: Path, outputs: Sequence[str], rate: int) -> list[str]:
        """The longest of these outputs, with the runs end to end. Returns notes for the user."""
        piles = {name: self._piles[name] for name in outputs if name in self._piles}
        sounds = {name: pile for name, pile in piles.items() if is_sound(pile.shape, pile.dtype)}
        if not sounds:
            found = ", ".join(
                f"'{n}' is {format_shape(p.shape)} {p.dtype}" for n, p in piles.items()
            )
            raise FileError(path, f"no output looks like audio: {found}. Save an .npz instead")
        name = max(sounds, key=lambda name: math.prod(sounds[name].shape))
        sound = np.concatenate([channels_of(array) for array in sounds[name].arrays()], axis=1)
        save_wav(path, sound, rate)
        notes = [f"{path.name} holds '{name}'"] if len(piles) > 1 else []
        return notes + flaws(sound)

    def _keep(self, name: str, array: Array, may_be_sound: bool) -> None:
        assert self._folder is not None
        path = Path(self._folder.name, str(len(self._piles)))
        pile = self._piles.setdefault(name, _Pile(path, array.shape, array.dtype))
        pile.is_even &= pile.shape == array.shape
        pile.shape, pile.dtype = array.shape, np.promote_types(pile.dtype, array.dtype)
        if not pile.is_even and not may_be_sound:  # a growing cache would fill the disk
            pile.count = 0
        with pile.path.open("ab" if pile.count else "wb") as file:
            np.lib.format.write_array(file, array, allow_pickle=False)
        pile.count += 1

    def _write(self, pile: _Pile, member: Any) -> None:
        if pile.count == 1:
            with pile.path.open("rb") as file:
                shutil.copyfileobj(file, member)
        elif pile.is_even and pile.count == self._count:
            header = {"descr": pile.dtype.str, "fortran_order": False}
            np.lib.format.write_array_header_1_0(
                member, {**header, "shape": (pile.count, *pile.shape)}
            )
            for array in pile.arrays():
                member.write(array.astype(pile.dtype).tobytes())
        else:
            np.lib.format.write_array(member, deque(pile.arrays(), 1)[0], allow_pickle=False)


def save_wav(path: Path, sound: Array, rate: int) -> None:
    """`sound` is channels by frames, from -1 to 1."""
    with replacing(path) as partial:
        partial.write_bytes(wav_bytes(sound, rate))


def _merged(a: Statistics, b: Statistics) -> Statistics:
    counts = ("count", "nbytes", "zeros", "nan", "positive_inf", "negative_inf")
    merged: dict[str, Any] = {name: getattr(a, name) + getattr(b, name) for name in counts}
    if a.mean is None or b.mean is None:
        return replace(b if a.mean is None else a, **merged)
    assert a.std is not None and b.std is not None
    share = (b.count - b.nonfinite) / (a.count - a.nonfinite + b.count - b.nonfinite)
    gap = b.mean - a.mean
    variance = (1 - share) * a.std * a.std + share * (b.std * b.std + (1 - share) * gap * gap)
    ends = [x for x in (a.minimum, a.maximum, b.minimum, b.maximum) if x is not None]
    merged |= {"minimum": min(ends), "maximum": max(ends), "mean": a.mean + share * gap}
    return replace(a, **merged, std=math.sqrt(variance))
