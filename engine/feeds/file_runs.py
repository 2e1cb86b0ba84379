"""Runs over the files of a folder, over the chunks of a recording, or on the same feeds."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.errors import FeedError, FileError
from opscope.engine.feeds.carrying import carried_pairs
from opscope.engine.feeds.files import folder_files, kind_of, read_sound, sound_feeds
from opscope.engine.feeds.loading import Feeding, completed, load_given, load_sources
from opscope.engine.feeds.runs import Outputs, Run, Runs
from opscope.engine.feeds.sources import FeedPlan, Source, listed
from opscope.engine.graph.model import Model
from opscope.engine.graph.stored import Array


class _Place(NamedTuple):
    file: int
    start: int = 0  # the first sample of a chunk


class FileRuns(Runs):
    def __init__(self, model: Model, plan: FeedPlan) -> None:
        super().__init__(model, plan)
        sources = plan.sources
        self._folders = {n: folder_files(s.path) for n, s in sources.items() if s.path.is_dir()}
        counts = {len(files) for files in self._folders.values()}
        if len(counts) > 1:
            sizes = (f"{sources[n].path} has {len(files)}" for n, files in self._folders.items())
            raise FeedError(f"the folders must hold as many files each, but {' and '.join(sizes)}")
        self._files, self._hop = max(counts, default=1), plan.hop or plan.chunk
        self._cut = self._recordings() if plan.chunk else []
        self._streamed = list(dict.fromkeys([*self._folders, *self._cut]))
        if plan.is_many and plan.carry is not None:
            fixed = [*sources, *plan.values, *plan.given]
            self.carry = carried_pairs(model, plan.carry, self._streamed, fixed)
        steady = {name: s for name, s in sources.items() if name not in self._streamed}
        self._steady = load_given(model, replace(plan, sources=steady), self.carry.values())
        self._sounds: tuple[int, dict[str, Array], int] = -1, {}, 0
        self._made_up: tuple[Any, Feeding] = None, self._steady
        self.count = self._files if self._streamed else max(plan.steps, 1)
        if self._cut and not self._folders:
            self.count = self._chunks(0)
        self.count = min(self.count, plan.steps or self.count)

    def first(self) -> Run:
        if (run := self._from(0, _Place(0))) is None:
            path, cause = next(iter(self.skipped.items()))
            raise FileError(path.parent, f"none of its files can be fed; {path.name}: {cause}")
        if run.feeding.rate and not self.plan.is_many:
            self._advise_chunks()
        return run

    def after(self, run: Run, outputs: Outputs, leader: Run | None = None) -> Run | None:
        file, start = run.place
        if run.index + 1 >= (self.plan.steps or (np.inf if self._streamed else 1)):
            return None
        if not self._streamed:
            place = run.place
        elif self._cut and start // self._hop + 1 < self._chunks(file):
            place = _Place(file, start + self._hop)
        else:
            place = _Place(file + 1)
        following = self._from(run.index + 1, place)
        if following is not None and not following.begins:
            following.feeding = self._carried(following.feeding, outputs)
        return following

    def at(self, index: int, place: Any) -> Run:
        """An earlier run again, with nothing carried into it."""
        return self._run(index, place)

    def _from(self, index: int, place: _Place) -> Run | None:
        """The run at this place, or at the next one whose files can be read."""
        while place.file < self._files:
            try:
                return self._run(index, place)
            except FileError as error:
                if not self._folders:
                    raise
                self.skipped[Path(error.path)] = error.cause
            place = _Place(place.file + 1)
        return None

    def _run(self, index: int, place: _Place) -> Run:
        sources = self._sources(place.file)
        whole = {name: source for name, source in sources.items() if name not in self._cut}
        given = load_sources(self.model, self.plan, whole, self._steady)
        labels = [sources[name].path.name for name in list(self._folders)[:1]]
        if self._cut:
            given = self._with_chunk(given, place)
            labels.append(f"{place.start / given.rate:.3f} s")
        self._remark(*given.notes)
        begins = not index or (bool(self._cut) and not place.start)
        return Run(index, ", ".join(labels), self._completed(given), place, begins)

    def _sources(self, file: int) -> dict[str, Source]:
        sources = {name: self.plan.sources[name] for name in self._streamed}
        return sources | {n: sources[n]._replace(path=f[file]) for n, f in self._folders.items()}

    def _completed(self, given: Feeding) -> Feeding:
        """What is made up depends only on the sizes of what is given, so it is made once."""
        sizes = {name: getattr(value, "shape", None) for name, value in given.feeds.items()}
        if self._made_up[0] != sizes:
            self._made_up = sizes, completed(self.model, given, self.carry.values())
        made_up = self._made_up[1]
        feeds, origins = made_up.feeds | given.feeds, made_up.origins | given.origins
        return given._replace(feeds=feeds, origins=origins)

    def _recordings(self) -> list[str]:
        def is_sound(name: str, path: Path) -> bool:
            if name in self._folders:
                return any(file.suffix.lower() == ".wav" for file in self._folders[name])
            return kind_of(path) == "sound"

        names = [name for name, source in self.plan.sources.items() if is_sound(name, source.path)]
        if not names:
            raise FeedError("chunks are cut from a recording, and no input is fed a WAV file")
        return names

    def _read(self, file: int) -> tuple[dict[str, Array], int]:
        if self._sounds[0] != file:
            sources = self._sources(file)
            read = {name: read_sound(sources[name].path, self.plan.rate) for name in self._cut}
            if len(rates := {rate for _, rate in read.values()}) > 1:
                raise FeedError("the recordings have different rates: give one to resample them to")
            self._sounds = file, {name: sound for name, (sound, _) in read.items()}, rates.pop()
        return self._sounds[1:]

    def _chunks(self, file: int) -> int:
        spare = min(sound.shape[1] for sound in self._read(file)[0].values()) - self.plan.chunk
        if spare < 0:
            self._remark("a recording is shorter than one chunk, so silence fills that up")
        elif left := spare % self._hop:
            what = "samples of a recording" if self._folders else f"{left:,} samples"
            self._remark(f"the last {what} do not fill a chunk, and are left out")
        return max(spare, 0) // self._hop + 1

    def _with_chunk(self, given: Feeding, place: _Place) -> Feeding:
        (sounds, rate), size = self._read(place.file), self.plan.chunk
        for name, sound in sounds.items():
            chunk = sound[:, place.start : place.start + size]
            chunk = np.pad(chunk, ((0, 0), (0, size - chunk.shape[1])))
            found = sound_feeds(chunk, rate, self.model, name)
            given = given.with_file(name, self._sources(place.file)[name].path, found, self.plan)
        return given._replace(rate=rate)

    def _advise_chunks(self) -> None:
        if pairs := carried_pairs(self.model, {}, self.plan.sources):
            self._remark(
                f"the model keeps a state in {listed(pairs.values())}, but got the whole recording "
                "at once: it probably expects chunks"
            )
