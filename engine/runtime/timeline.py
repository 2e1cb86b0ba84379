"""Moves a debugger from run to run, and keeps a few small figures of each."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import NotFoundError
from opscope.engine.feeds.carrying import has_mutable_buffers
from opscope.engine.feeds.file_runs import FileRuns
from opscope.engine.feeds.runs import Run, Runs
from opscope.engine.ops.core.values import real_numbers
from opscope.engine.outputs.readout import Reader
from opscope.engine.runtime.debugger import Debugger
from opscope.engine.runtime.gist import gist_of_run
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.statistics import Statistics, is_numeric

_MOST_CHECKPOINTS, _MOST_BYTES = 32, 256 << 20
_MOST_VALUES = 8


class Figures(NamedTuple):
    """Of one tensor in one run. `top` is where its last row is largest. Only few `values` stay."""

    statistics: Statistics
    top: int | None = None
    values: tuple[float, ...] = ()


class Record(NamedTuple):
    """What is left of a finished run. `result` says in a few words what came of it."""

    index: int  # type: ignore[assignment]
    label: str
    result: str
    figures: Mapping[str, Figures]
    place: Any


class _Moment(NamedTuple):
    """All that is needed to do a run again."""

    run: Run
    buffers: MutableBuffers

    @property
    def nbytes(self) -> int:
        fed = sum(getattr(value, "nbytes", 0) for value in self.run.feeds.values())
        return fed + self.buffers.nbytes


class Timeline:
    """`run` is the current one. Of many runs, `buffers` always holds the state at its start.

    Where each run depends on the last, an earlier one is reached again from a checkpoint. Those
    are thinned out as the runs go on, so they take a bounded amount of memory.
    """

    def __init__(self, runs: Runs, buffers: MutableBuffers) -> None:
        self.runs, self.is_many, self._buffers = runs, runs.plan.is_many, buffers
        self.records: list[Record] = []
        self.is_complete = False  # the last run is among the records
        self.text = runs.text
        self._is_chained = self.is_many and bool(runs.needed or has_mutable_buffers(runs.model))
        self._fresh = self._after = MutableBuffers()
        self._fresh.reset(runs.model)
        self._checkpoints, self._stride = {0: _Moment(runs.first(), self._fresh)}, 1
        self._pinned: set[int] = set()
        self._next: _Moment | None = None
        self._is_noted = self._is_patched = False
        self._enter(self._checkpoints[0])

    @cached_property
    def _reader(self) -> Reader:
        return Reader(Analysis(self.runs.model), self.runs.plan)

    @property
    def run(self) -> Run:
        return self._moment.run

    @property
    def is_at_end(self) -> bool:
        return self._is_noted and self._next is None

    def note(self, debugger: Debugger, watched: Collection[str], overwrite: bool) -> None:
        """Record the current run, which the debugger has finished, and prepare the next.

        With `overwrite` the later runs are forgotten, as this one may have ended otherwise.
        """
        if not self.is_many:
            return
        runs, run = self.runs, self.run
        if not self._is_noted or self._buffers.differs(self._moment.buffers):
            self._after = self._buffers.copy()
        self.rewind_state()
        outputs = [name for name in runs.model.graph.outputs if name not in runs.carry]
        figures = {}
        for name in (*(outputs or runs.carry), *watched):
            with suppress(NotFoundError):  # it lies in a branch that was not taken
                figures[name] = _figures(debugger, name)
        found = (
            None
            if self.text is not None
            else self._reader.read(run.feeding, debugger.tensor, runs.carry)
        )
        result = (found and found.gist()) or gist_of_run(runs, run, debugger.tensor)
        record = Record(run.index, run.label, result, figures, run.place)
        following = runs.after(run, {name: debugger.tensor(name) for name in runs.needed})
        self._next = None
        if following is not None:
            self._next = _Moment(following, self._fresh if following.begins else self._after)
        self._is_noted, self._is_patched = True, any(debugger.machine.patches.values())
        if overwrite:
            self._forget_after(run.index)
        if overwrite or not self._is_patched:
            self.records[run.index : run.index + 1] = [record]
        if len(self.records) == run.index + 1:
            self.text, self.is_complete = runs.text, following is None

    def rewind_state(self) -> None:
        """Undo what finishing the current run wrote to the mutable buffers."""
        self._buffers.restore(self._moment.buffers)

    def go_on(self) -> bool:
        """After `note`, make the next run the current one. False if there is none."""
        if (moment := self._next) is None:
            return False
        if self._is_chained:
            self._keep(moment, pinned=self._is_patched)
        self._enter(moment)
        return True

    def rewind(self, index: int) -> None:
        """Make the current run this one, or else the nearest from which it can be reached."""
        if not self._is_chained and isinstance(self.runs, FileRuns) and self.records:
            record = self.records[min(index, len(self.records) - 1)]
            self._enter(_Moment(self.runs.at(record.index, record.place), self._fresh))
            return
        known = [self._moment, *self._checkpoints.values()]
        known += [self._next] if self._next and not self._is_patched else []
        self._enter(max((m for m in known if m.run.index <= index), key=lambda m: m.run.index))

    def _enter(self, moment: _Moment) -> None:
        self._moment, self._is_noted, self._is_patched = moment, False, False
        self._next = None
        if self.is_many:
            self._buffers.restore(moment.buffers)

    def _forget_after(self, index: int) -> None:
        del self.records[index + 1 :]
        self._checkpoints = {at: kept for at, kept in self._checkpoints.items() if at <= index}
        self._pinned &= self._checkpoints.keys()

    def _keep(self, moment: _Moment, pinned: bool) -> None:
        """What follows a patch is `pinned`, since no replay would arrive at it."""
        index = moment.run.index
        self._pinned |= {index} if pinned else set()
        if index % self._stride and not pinned:
            return
        self._checkpoints[index] = moment
        while self._stride <= index and (
            len(self._checkpoints) > _MOST_CHECKPOINTS + len(self._pinned)
            or sum(each.nbytes for each in self._checkpoints.values()) > _MOST_BYTES
        ):
            self._stride *= 2
            self._checkpoints = {
                at: each
                for at, each in self._checkpoints.items()
                if at % self._stride == 0 or at in self._pinned
            }


def _figures(debugger: Debugger, name: str) -> Figures:
    statistics, value = debugger.statistics(name), debugger.tensor(name)
    if not isinstance(value, np.ndarray) or not value.size or not is_numeric(value):
        return Figures(statistics)
    rows = np.atleast_1d(np.squeeze(value))
    row = real_numbers(rows[(-1,) * (rows.ndim - 1)])
    values = map(float, real_numbers(value).flat) if value.size <= _MOST_VALUES else ()
    return Figures(statistics, None if np.isnan(row).any() else int(row.argmax()), tuple(values))
