"""Steps through a run, stops it where asked, and changes its tensors."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.errors import FeedError, NotFoundError, OpscopeError, RunError
from opscope.engine.feeds.conform import conform, fits
from opscope.engine.formats.files.on_disk import check_weights
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.stored import Stored
from opscope.engine.runtime.breakpoints import Breakpoints, Stop, unknown_type
from opscope.engine.runtime.conditions import check_after, stop_for
from opscope.engine.runtime.frame import Frame, scopes_within
from opscope.engine.runtime.machine import Machine
from opscope.engine.runtime.result import Result, Scope, Slot
from opscope.engine.runtime.statistics import Statistics
from opscope.engine.turns import taking_turns


class _Place(NamedTuple):
    """Before a node, in one call of its graph."""

    path: tuple[int, ...]
    node: int | None


@taking_turns(but=("pause",))
class Debugger:
    """A paused run. Get one from `Workspace.debug`; it follows the workspace's edits.

    After a patch, an edit or an undo it stands before the first node that has to run again.
    """

    def __init__(
        self, machine: Machine, latest: Callable[[Machine], Machine] = lambda machine: machine
    ) -> None:
        """`latest` maps a machine to itself or, after an edit, to one for the new revision."""
        self._machine, self._latest, self._lock = machine, latest, machine.store.lock
        self.breakpoints = Breakpoints()
        self.stop: Stop | None = None  # why the last command ended early
        self.on_step: Callable[[], object] = lambda: None  # called before each node
        self._pausing = False
        self._reached: Set[int] = set()  # what had run before the last patch or edit
        self._stopped_before: _Place | None = None  # the breakpoint there has had its turn

    @property
    def machine(self) -> Machine:
        if (newer := self._latest(self._machine)) is not self._machine:
            self._adopt(newer)
        check_weights(self._machine.model)  # results may be views of a mapped file
        return self._machine

    def __repr__(self) -> str:
        root, node = self._machine.root, self._machine.node
        place = "finished" if node is None else f"before '{node.label}'"
        why = f": {self.stop.message}" if self.stop else ""
        return f"<Debugger {place}, {root.position} of {len(root.nodes)} nodes run{why}>"

    @property
    def current(self) -> str | None:
        """The name of the next node to run; None at the end."""
        node = self.machine.node
        return None if node is None else node.label

    @property
    def stack(self) -> list[tuple[str, str]]:
        """The calls that it is inside, outermost first: ("loop", "body, iteration 3")."""
        frames = reversed(self.machine.frame.stack())
        return [(f.parent.nodes[f.parent.position].label, f.title) for f in frames if f.parent]

    @property
    def stale(self) -> Set[int]:
        """The ids of the nodes that had run until a patch or an edit outdated their results."""
        root = self.machine.root
        return (self._reached & root.graph.nodes.keys()) - root.results.keys()

    def add_breakpoint(self, node: str | None = None, *, type: str | None = None) -> None:
        """Stop before a node runs, or before every node of an operator type."""
        if node is not None:
            self.machine.model.locate(node)
        if type is not None and (doubt := unknown_type(self.machine.model, type)):
            warnings.warn(doubt, stacklevel=3)
        self._set_breakpoints(frozenset.union, node, type)

    def remove_breakpoint(self, node: str | None = None, *, type: str | None = None) -> None:
        self._set_breakpoints(frozenset.difference, node, type)

    def stop_on(
        self, nonfinite: bool = False, magnitude: float | None = None, zeros: bool = False
    ) -> None:
        """Stop after a node that brings in NaN or Inf, a value above `magnitude`, or all zeros."""
        self.breakpoints = replace(
            self.breakpoints, nonfinite=nonfinite, magnitude=magnitude, zeros=zeros
        )

    def ignore(self, node: str) -> None:
        """Let no condition stop at this node."""
        self.machine.model.locate(node)
        self.breakpoints = replace(self.breakpoints, ignored=self.breakpoints.ignored | {node})

    def resume(self) -> Stop | None:
        """Run to the next stop, or to the end. A node that fails raises, and stays the next."""
        return self._advance(lambda: False, stop_here=True)

    def run_to(self, node: str) -> Stop | None:
        """Run until this node is the next, going back if it has run."""
        machine = self.machine
        graph, target = machine.model.locate(node)
        if graph is machine.root.graph:
            position = graph.topology.rank[target.id]
            if position <= machine.root.position:
                self._go_back(machine.root, position)
                return None
        return self._advance(lambda: self.current == node, enter=graph is not machine.root.graph)

    def step(self) -> Stop | None:
        """Run one node, with all of its subgraphs."""
        frame = self.machine.frame
        return self._advance(lambda: frame.pending is None)

    def step_into(self) -> Stop | None:
        """Run one node or, if it has a subgraph or is a function, stop before the first inside."""
        return self._advance(lambda: True, enter=True)

    def step_out(self) -> Stop | None:
        """Finish the If, Loop, Scan or function that it is inside."""
        depth = len(self.machine.frame.path)
        return self._advance(lambda: len(self._machine.frame.path) < depth)

    def step_back(self) -> None:
        """Make the previous node the next, which may be in the previous iteration."""
        frame = self.machine.frame
        if frame.position or frame.parent is None:
            self._go_back(frame, max(frame.position - 1, 0))
            return
        self._go_back(frame.parent, frame.parent.position)
        if call := frame.path[-1]:
            self._replay(_Place((*frame.path[:-1], call - 1), frame.nodes[-1].id))
            self._stopped_before = self._place

    def pause(self) -> None:
        """End the running command after its current node. Any thread may call this."""
        self._pausing = True

    def restart(self, keep_patches: bool = False) -> None:
        """Go back to the start. Mutable buffers hold what the last finished run stored."""
        machine = self.machine
        machine.patches = machine.patches if keep_patches else {}
        machine.buffers = machine.mutable_buffers.contents(machine.model)
        machine.reset()
        self._reached = set()
        self.stop = self._stopped_before = None

    def tensor(self, name: str) -> Any:
        """A copy of an input, a constant or a computed tensor, in logical order."""
        return self.machine.own_copy(self.slot(name))

    def statistics(self, name: str) -> Statistics:
        result, port = self.slot(name)
        return result.statistics[port]

    def outputs(self) -> dict[str, Any]:
        machine = self.machine
        names = machine.model.graph.outputs
        return {name: machine.own_copy(machine.slot(name, machine.root)) for name in names}

    def patch(self, name: str, array: Any) -> None:
        """Give a tensor this value for the rest of the run; None takes the patch away.

        It may be an input, a constant, or the output of a node that has not run or cannot.
        Inside a subgraph, the patch holds for the current call.
        """
        machine = self.machine
        frame = next((f for f in machine.frame.stack() if f.graph.defines(name)), None)
        if frame is None:
            self.slot(name)
            raise FeedError(f"'{name}' is inside a subgraph; step into that to patch it")
        before = self._progress()
        if array is None:
            machine.patches.get(frame.path, {}).pop(name, None)
        else:
            value = conform(name, array, self._layout(name, frame), "tensor")
            machine.substitute(name, value, frame.path)
        self._recall(*before)

    def scopes(self) -> list[Scope]:
        """What has run: the open calls, innermost first, then the last calls of finished ones."""
        frames = self.machine.frame.stack()
        calls = [f.pending.result.inner for f in frames if f.pending and f.pending.result.inner]
        scopes = [frame.scope for frame in frames] + calls
        return scopes + [inner for scope in scopes for inner in list(scopes_within(scope))[1:]]

    def results(self) -> list[tuple[int, Result]]:
        """What each node last gave, in the order of the run, with its depth of subgraphs."""

        def within(scope: Scope, depth: int) -> Iterator[tuple[int, Result]]:
            for result in scope.results.values():
                yield depth, result
                if result.inner is not None:
                    yield from within(result.inner, depth + 1)

        frames = reversed(self.machine.frame.stack())
        return [pair for depth, frame in enumerate(frames) for pair in within(frame.scope, depth)]

    def slot(self, name: str) -> Slot:
        machine = self.machine
        try:
            return machine.slot(name)
        except NotFoundError:
            known = [machine.patches.get(frame.path, {}) for frame in machine.frame.stack()]
            for patches in known:
                if name in patches:
                    return patches[name], 0
            for scope in self.scopes():
                if name in scope.slots:
                    return scope.slots[name]
            if _inner_tensor(machine.model, name):
                raise NotFoundError(f"the tensor '{name}' has not been computed yet") from None
            raise machine.model.no_tensor(name) from None

    @property
    def _place(self) -> _Place:
        node = self._machine.node
        return _Place(self._machine.frame.path, node.id if node else None)

    def _set_breakpoints(self, change: Any, node: str | None, type: str | None) -> None:
        old = self.breakpoints
        nodes, types = change(old.nodes, {node} - {None}), change(old.types, {type} - {None})
        self.breakpoints = replace(old, nodes=nodes, types=types)

    def _advance(
        self, arrived: Callable[[], bool], enter: bool = False, stop_here: bool = False
    ) -> Stop | None:
        machine, points, watching = self.machine, Breakpoints(), False
        self.stop, self._pausing, check = None, False, stop_here
        while (node := machine.node) is not None and not self._pausing:
            if points is not self.breakpoints:  # they may change while it runs
                points = self.breakpoints
                watching = _reaches_into_subgraphs(points, machine)
            if check and (stop := points.before(node)) and self._place != self._stopped_before:
                self.stop = stop
                break
            self.on_step()
            self.stop, check = self._run_node(points, enter or watching), True
            if self.stop or arrived():
                break
        if self.stop is None or self.stop.reason == "breakpoint":
            self._stopped_before = self._place
        return self.stop

    def _run_node(self, points: Breakpoints, enter: bool) -> Stop | None:
        machine = self._machine
        finished = machine.finished = []
        try:
            machine.step(enter)
        except RunError as error:
            self.stop = stop_for(machine, error)
            self._stopped_before = self._place
            raise
        finally:
            machine.finished = None
        for frame, node in finished if points.has_conditions else ():
            if stop := check_after(points, machine, frame, node):
                return stop
        return None

    def _go_back(self, frame: Frame, position: int) -> None:
        frame.rewind(position)
        self._machine.frame, self.stop, self._reached = frame, None, set()
        self._stopped_before = self._place

    def _replay(self, place: _Place) -> None:
        """From before a control node, run to a place inside it, if the run still gets there."""
        machine = self._machine
        start, position = machine.frame, machine.frame.position
        try:
            while self._place != place and start.position == position:
                self.on_step()
                path = (*machine.frame.path, self._place.node)
                machine.step(enter=place.path[: len(path)] == path)
        except RunError:
            pass  # it is met again, and reported, when the run goes on
        if self._place != place:
            start.rewind(position)
            machine.frame = start

    def _progress(self) -> tuple[Set[int], _Place]:
        machine = self._machine
        for result in machine.root.results.values():  # another run may have retired them
            if result.binding is not None:
                machine.store.keep(result)
        return self._reached | machine.root.results.keys(), self._place

    def _recall(self, executed: Set[int], place: _Place) -> None:
        machine = self._machine
        machine.reset()
        machine.recall(executed)
        self.stop, self._reached = None, executed
        if place.path and self._place.node == place.path[0]:
            self._replay(place)

    def _adopt(self, newer: Machine) -> None:
        old, before = self._machine, self._progress()
        if newer.model.memories is old.model.memories:
            newer.buffers = old.buffers  # it is the same run, even if that has stored its state
        newer.patches = {path: dict(patches) for path, patches in old.patches.items()}
        for name, patch in old.patches.get((), {}).items():
            layout = newer.options.layout(name)
            if not newer.model.graph.defines(name) or (
                layout and not fits(old.value((patch, 0)), layout)
            ):
                del newer.patches[()][name]
        self._machine = newer
        self._recall(*before)

    def _layout(self, name: str, frame: Frame) -> Layout:
        """What a patch must fit: the tensor as it was computed, or else as it is expected."""
        machine = self._machine
        try:
            slot = machine.slot(name, frame)
            if slot[0].kernel != "patch" and isinstance(
                x := machine.value(slot), np.ndarray | Stored
            ):
                return Layout(x.dtype, x.shape)
        except OpscopeError:
            pass
        expected = machine.options.layout(name) if frame is machine.root else None
        return expected or Layout(None, None)


def _reaches_into_subgraphs(points: Breakpoints, machine: Machine) -> bool:
    if points.has_conditions or points.types:
        return True
    return bool(points.nodes and points.nodes - {node.label for node in machine.root.nodes})


def _inner_tensor(model: Model, name: str) -> bool:
    return any(name in node.outputs for _, node in model.walk())
