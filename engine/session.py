"""One open model: its history, its analysis and what its runs have kept."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opscope.engine.analysis.diagnostics import find_problems
from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.invalidate import invalidate, store_layout
from opscope.engine.analysis.problem import Problem
from opscope.engine.analysis.trace import Trace
from opscope.engine.collector import collecting_rarely
from opscope.engine.editing.base import Edit
from opscope.engine.editing.history import History
from opscope.engine.editing.script import script_files
from opscope.engine.errors import InternalError
from opscope.engine.failures import own_failures
from opscope.engine.feeds.conform import conform_feeds
from opscope.engine.formats.detect import model_file, read_model
from opscope.engine.formats.files.on_disk import OnDisk, check_weights
from opscope.engine.formats.saving import is_export, own_suffix, save_files
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.runtime.debugger import Debugger
from opscope.engine.runtime.machine import Machine, RunOptions
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.rerun import Rerun
from opscope.engine.runtime.store import Store

if TYPE_CHECKING:
    from opscope.engine.compiler.optimized import Optimizer


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A session at one moment. It never changes, so any thread may read it."""

    analysis: Analysis
    path: Path | None
    modified: bool
    edits: tuple[Edit, ...]  # the whole history, undone edits included
    position: int  # how many of them are applied

    @property
    def model(self) -> Model:
        return self.analysis.model

    @cached_property
    @collecting_rarely()
    def problems(self) -> list[Problem]:
        with own_failures("looking for problems"):
            return find_problems(self.analysis)

    @cached_property
    def faults(self) -> dict[int, str | InternalError]:
        return self.analysis.faults


class Session:
    """One thread may edit while another runs: the two sides share only snapshots.

    Scripts may use any thread for anything, so whatever they are handed is `taking_turns` on
    `lock`.

    It opens unsettled. With `automatic` off, edits leave nodes invalid until `settle` asks.
    """

    def __init__(self, model: Model, path: Path | None = None, is_saved: bool = True) -> None:
        self.history, self.path = History(model), path
        self.opened_from = path and path.absolute()
        self.automatic = True
        self.store, self.mutable_buffers = Store(), MutableBuffers()
        self.lock = self.store.lock
        self._rerun: Rerun | None = None
        self.on_disk = OnDisk(model, path)
        self.saved = model if is_saved else None  # the revision that the file at `path` holds
        self._publish(Analysis(model))

    @classmethod
    @collecting_rarely()
    def open(cls, path: Path) -> Session:
        return cls(read_model(path), model_file(path))

    @property
    def model(self) -> Model:
        return self.snapshot.model

    @cached_property
    def optimizer(self) -> Optimizer:
        # Importing the compiler would delay every model's first drawing.
        from opscope.engine.compiler.optimized import Optimizer

        return Optimizer(self.store.context)

    @collecting_rarely()
    def apply(self, edit: Edit) -> Trace:
        model, rewrites = edit.explained(self.history.model)
        analysis, trace = invalidate(self.snapshot.analysis, model, self.automatic)
        self.history.push(edit, model)
        self._publish(analysis)
        return replace(trace, rewrites=rewrites) if rewrites else trace

    @collecting_rarely()
    def go_to(self, position: int) -> Trace:
        """Undo or redo until `position` edits are applied."""
        self.history.go_to(position)
        analysis, trace = invalidate(self.snapshot.analysis, self.history.model, self.automatic)
        self._publish(analysis)
        return trace

    @collecting_rarely()
    def settle(self, ids: Iterable[int] | None = None) -> Trace:
        """Recalculate these nodes and their invalid ancestors; by default, every invalid node."""
        if not self.snapshot.analysis.invalid:
            return Trace()
        analysis, events = self.snapshot.analysis.settled(ids)
        self._publish(analysis)
        return Trace(settled=events)

    def store_layout(self, node: Node, layout: Layout | None, invalidate_users: bool) -> Trace:
        """Set or recalculate one node's cached layout. It is no edit, so history is untouched."""
        analysis, trace = store_layout(self.snapshot.analysis, node, layout, invalidate_users)
        self._publish(analysis)
        return trace

    @collecting_rarely()
    def save(self, path: Path, standard: bool = False, overwrite: bool = False) -> None:
        """An export, unlike a save, leaves the session with the file that it had."""
        with own_failures("saving the model"):
            self.on_disk.save(self.snapshot.analysis, path, standard, overwrite)
        if not standard and not is_export(self.model, path):
            self.path, self.saved = path, self.model
        elif self.path and self.path.resolve() == path.resolve():
            self.saved = None
        self._publish(self.snapshot.analysis)

    def take_over(self, other: Session) -> None:
        """Go on with another's history and files. Kept results go, as they may view old weights."""
        self.history, self.saved, self.on_disk = other.history, other.saved, other.on_disk
        self.opened_from = other.opened_from
        other.store.lock = self.lock
        other.store.set_budget(self.store.budget)
        self.store, self._rerun = other.store, None
        self.__dict__.pop("optimizer", None)
        self._publish(other.snapshot.analysis)

    def export_script(self, path: Path) -> None:
        edits = self.snapshot.edits[: self.snapshot.position]
        save_files(path, script_files(edits, self.opened_from, own_suffix(self.model), path))

    def machine(
        self,
        feeds: Mapping[str, Any],
        fallback: bool = True,
        batch_limit: int = 0,
        snapshot: Snapshot | None = None,
    ) -> Machine:
        """A run of a snapshot, by default the latest, paused before its first node."""
        snapshot = snapshot or self.snapshot
        check_weights(model := snapshot.model)
        options = RunOptions(fallback, batch_limit, snapshot.faults, snapshot.analysis.layout)
        feeds = conform_feeds(model.graph, feeds)
        if self._rerun is not None:
            self._rerun.end(feeds)
            self._rerun = None
        return Machine(
            model, snapshot.analysis.binder, self.store, self.mutable_buffers, feeds, options
        )

    @collecting_rarely()
    def run(
        self, feeds: Mapping[str, Any], optimize: bool, fallback: bool, batch_limit: int
    ) -> dict[str, Any]:
        """The outputs of the latest revision."""
        check_weights(self.model)
        outputs = self._run(feeds, optimize, fallback, batch_limit)
        check_weights(self.model)  # a map shows what was written during the run
        return outputs

    def _run(
        self, feeds: Mapping[str, Any], optimize: bool, fallback: bool, batch_limit: int
    ) -> dict[str, Any]:
        feeds = conform_feeds(self.model.graph, feeds)
        if optimize:
            options = RunOptions(fallback, batch_limit)
            return self.optimizer.run(self.snapshot.analysis, self.mutable_buffers, feeds, options)
        lessons = None
        if (rerun := self._rerun) is not None and rerun.suits(self.model, fallback, batch_limit):
            if (outputs := rerun.repeat(feeds)) is not None:
                return outputs
            lessons = rerun.lessons
        del rerun  # it holds the old results, whose memory this run should reuse
        machine = self.machine(feeds, fallback, batch_limit)
        machine.finish()
        self._rerun = Rerun(machine, lessons)
        return machine.outputs()

    def debugger(
        self, feeds: Mapping[str, Any], fallback: bool = True, batch_limit: int = 0
    ) -> Debugger:
        """A paused run that moves on to each new revision."""

        def latest(machine: Machine) -> Machine:
            if machine.model is self.model:
                return machine
            kept = {name: x for name, x in machine.fed.items() if name in self.model.graph.inputs}
            return self.machine(kept, fallback, batch_limit)

        return Debugger(self.machine(feeds, fallback, batch_limit), latest)

    def _publish(self, analysis: Analysis) -> None:
        edits = tuple(revision.edit for revision in self.history.revisions if revision.edit)
        modified = analysis.model is not self.saved
        self.snapshot = Snapshot(analysis, self.path, modified, edits, self.history.position)
