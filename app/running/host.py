"""The run worker's side of the debugger. Only that thread may touch a `Host`."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from opscope.app.jobs import Job
from opscope.app.running.report import Reading, Report, Request, Step
from opscope.app.viewer.thumbnail import thumbnail
from opscope.engine.analysis.real_values import find_quantisation
from opscope.engine.compiler.cost import peak_flops
from opscope.engine.errors import (
    CancelledError,
    InternalError,
    NotFoundError,
    OpscopeError,
    RunError,
)
from opscope.engine.feeds.loading import load_feeds
from opscope.engine.feeds.sources import FeedPlan
from opscope.engine.graph.stored import Stored
from opscope.engine.kernels.jit import reporting_compiles
from opscope.engine.ops.core.base import Constant
from opscope.engine.runtime.breakpoints import Breakpoints
from opscope.engine.runtime.debugger import Debugger
from opscope.engine.runtime.machine import Machine
from opscope.engine.runtime.result import Result

_QUIET_SECONDS = 0.2  # a command that ends sooner shows no progress
_SURVEY_SECONDS = 0.15  # statistics are taken in slices, so that a click need not wait for them


class Host:
    def __init__(self, request: Request, breakpoints: Callable[[], Breakpoints]) -> None:
        self._request = self._running = request
        self._breakpoints = breakpoints
        self._debugger: Debugger | None = None
        self._feeds: tuple[Any, dict[str, Any]] = None, {}
        self._steps: dict[int, Step] = {}  # by the token of the result
        self._computed, self._started = 0, False

    @property
    def debugger(self) -> Debugger:
        if self._debugger is None:
            # A cycle would keep a closed model's tensors until the next full collection.
            host = weakref.proxy(self)
            self._debugger = Debugger(self._machine(), lambda machine: host._latest(machine))
        return self._debugger

    def follow(self, request: Request) -> None:
        self._request, store = request, request.session.store
        if request.budget and request.budget != store.budget:
            store.set_budget(request.budget)

    def command(self, job: Job, action: Callable[[Debugger], object]) -> None:
        """A node's failure is not raised: the report has it as the stop."""
        began = time.monotonic()

        def on_step() -> None:
            debugger.breakpoints, root = self._breakpoints(), debugger.machine.root
            nonlocal began
            if job.cancelled or time.monotonic() - began > _QUIET_SECONDS:
                began = time.monotonic()
                where = f"Running node {root.position + 1:,} of {len(root.nodes):,}"
                job.report(root.position / len(root.nodes), where)

        def on_compile(family: str) -> None:
            with suppress(CancelledError):  # numba must not be left half way
                job.report(None, f"Compiling the {family.replace('_', ' ')} kernels, once only")

        with reporting_compiles(on_compile):
            debugger = self.debugger
            machine = debugger.machine
            debugger.breakpoints, debugger.on_step = self._breakpoints(), on_step
            machine.computed, self._started = 0, True
            try:
                action(debugger)
            except RunError as error:
                if debugger.stop is None or isinstance(error, InternalError):
                    raise
            finally:
                self._computed, debugger.on_step = machine.computed, lambda: None

    def pause(self) -> None:
        """The one method that is for the GUI thread."""
        if (debugger := self._debugger) is not None:
            debugger.pause()

    def report(self, survey: bool, thumbnails: bool) -> Report:
        store = self._request.session.store
        idle = Report(kept_bytes=store.nbytes, budget=store.budget)
        try:
            if self._debugger is None or not self._started:
                return idle
            debugger, machine = self._debugger, self._debugger.machine
        except OpscopeError:  # the feeds no longer fit; the next command says why
            self._debugger, self._started = None, False
            return idle
        deadline = time.monotonic() + _SURVEY_SECONDS * survey
        results = [(depth, r) for depth, r in debugger.results() if r.node is not None]
        known, self._steps, steps, surveyed = self._steps, {}, {}, True
        for order, (depth, result) in enumerate(results):
            step = known.get(result.token) or _step(result, depth)
            wants_picture = thumbnails and step.thumbnail is None and result.values is not None
            if step.statistics is None or wants_picture:
                if time.monotonic() < deadline:
                    step = _surveyed(step, result, thumbnails)
                else:
                    surveyed = False
            step = step if step.order == order else step._replace(order=order)
            steps[step.node.id] = self._steps[result.token] = step
        frame = machine.frame
        frame = frame.parent if frame.parent and not frame.position else frame
        return replace(
            idle,
            started=True,
            steps=steps,
            stale=debugger.stale,
            current=machine.node,
            last=frame.nodes[frame.position - 1] if frame.position else None,
            position=machine.root.position,
            total=len(machine.root.nodes),
            stack=tuple(debugger.stack),
            stop=debugger.stop and replace(debugger.stop, slots=dict.fromkeys(debugger.stop.slots)),  # type: ignore[arg-type]
            patches=tuple(name for patches in machine.patches.values() for name in patches),
            computed=self._computed,
            peak_flops=peak_flops() if survey and any(s.flops for s in steps.values()) else 0.0,
            surveyed=surveyed,
        )

    def read(self, name: str) -> Reading:
        """Raises `NotFoundError` for a tensor that has not been computed."""
        reading = self._read(name)
        shown = self._request.shown
        graphs = (graph for graph, node in shown.model.walk() if name in node.reads + node.outputs)
        graph = next(graphs, shown.model.graph)
        with suppress(OpscopeError):  # its scales have not been computed, or do not fit
            if quantisation := find_quantisation(graph, name, shown.analysis.binder):
                real = quantisation.real_values(self._logical(name), self._logical)
                return reading._replace(real=real)
        return reading

    def _logical(self, name: str) -> Any:
        value = self._read(name).value
        return value.logical() if isinstance(value, Stored) else value

    def _read(self, name: str) -> Reading:
        shown = self._request.shown
        if self._started or name in shown.model.graph.required_inputs:
            debugger = self.debugger
            with suppress(NotFoundError):
                machine, stop = debugger.machine, debugger.stop
                result, port = slot = (stop and stop.slots.get(name)) or debugger.slot(name)
                return Reading(machine.value(slot), None, self._note(result), (result.token, port))
        for graph, node in shown.model.walk():
            tensor = graph.constants.get(name)
            binding = shown.analysis.binder.try_bind(node) if name in node.outputs else None
            if binding and isinstance(binding.op, Constant):
                tensor = binding.op.tensor
            if tensor is not None:
                return Reading(tensor.array, identity=(tensor.token, 0))
        raise NotFoundError(f"'{name}' has not been computed yet. Press F5 to run, or F10 to step.")

    def _note(self, result: Result) -> str:
        limit = self._request.batch_limit
        if limit and result.binding and result.binding.op.limits_batch:
            return f"Items from {limit} on are stale: the batch limit left them as they were."
        return "Patched." if result.kernel == "patch" else ""

    def _machine(self) -> Machine:
        request = self._request
        if self._feeds[0] != (key := _feeds_key(request)):
            model, path = request.source.model, request.source.path
            plan = FeedPlan.remembered(model, path, request.sources)
            self._feeds = key, load_feeds(model, plan).feeds
        inputs = request.shown.model.graph.inputs
        feeds = {name: value for name, value in self._feeds[1].items() if name in inputs}
        machine = request.session.machine(feeds, True, request.batch_limit, request.shown)
        self._running = request
        return machine

    def _latest(self, machine: Machine) -> Machine:
        old, new = self._running, self._request
        if old is new:
            return machine
        if (old.shown, old.batch_limit, self._feeds[0]) == (
            new.shown,
            new.batch_limit,
            _feeds_key(new),
        ):
            self._running = new
            return machine
        return self._machine()


def _feeds_key(request: Request) -> Any:
    """Equal for as long as reading the sources again would give the same feeds."""
    graph = request.source.model.graph
    files = [source.path for source in request.sources.values()]
    stamps = [file.stat().st_mtime_ns for file in files if file.exists()]
    return dict(graph.inputs), list(graph.required_inputs), dict(request.sources), stamps


def _step(result: Result, depth: int) -> Step:
    assert result.node is not None
    binding, flops = result.binding, 2 * result.multiply_adds
    fallback = binding is not None and binding.fallback
    return Step(0, result.node, depth, result.seconds, result.kernel, flops, fallback)


def _surveyed(step: Step, result: Result, thumbnails: bool) -> Step:
    found = result.statistics
    return step._replace(
        statistics=found[0] if found else None,
        nbytes=sum(each.nbytes for each in found),
        nonfinite=any(each.nonfinite for each in found),
        thumbnail=thumbnail(result.values[0]) if thumbnails and result.values else None,
    )
