"""The run worker's side of the debugger. Only that thread may touch a `Host`."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from opscope.app.jobs import Job
from opscope.app.running.report import Fed, Progress, Reading, Report, Request, Step
from opscope.app.running.stepping import all_without_cards, last_with_card
from opscope.app.viewer.thumbnail import thumbnail
from opscope.engine.analysis.channel_order import channels_last_tensors
from opscope.engine.analysis.real_values import find_quantisation
from opscope.engine.compiler.cost import peak_flops
from opscope.engine.errors import (
    CancelledError,
    InternalError,
    NotFoundError,
    OpscopeError,
    RunError,
)
from opscope.engine.feeds.beside import find_beside
from opscope.engine.feeds.runs import Run
from opscope.engine.feeds.series import open_runs
from opscope.engine.feeds.sources import FeedPlan
from opscope.engine.formats.files.weights_file import unmapped
from opscope.engine.formats.registry import format_of
from opscope.engine.graph.model import Model
from opscope.engine.graph.stored import Stored
from opscope.engine.kernels.jit import reporting_compiles
from opscope.engine.ops.core.base import Constant
from opscope.engine.runtime.breakpoints import Breakpoints
from opscope.engine.runtime.debugger import Debugger
from opscope.engine.runtime.machine import Machine
from opscope.engine.runtime.result import Result
from opscope.engine.runtime.timeline import Timeline

_NO_STOPS = Breakpoints()
_FEW = 16  # elements that a step keeps a copy of
_QUIET_SECONDS = 0.2  # a command that ends sooner shows no progress
_SURVEY_SECONDS = 0.15  # statistics are taken in slices, so that a click need not wait for them


class Host:
    """`breakpoints` gives those that hold in a run. Any thread may read `progress`."""

    def __init__(self, request: Request, breakpoints: Callable[[int], Breakpoints]) -> None:
        self._request = self._running = request
        self._breakpoints = breakpoints
        self._debugger: Debugger | None = None
        self._timeline: Timeline | None = None
        self._fed_from: Timeline | None = None  # the one that the machine has its feeds from
        self._key: Any = None  # of the timeline's feeds
        self._steps: dict[int, Step] = {}  # by the token of the result
        self._computed: set[int] = set()
        self._channels_last: tuple[Model | None, set[str]] = None, set()
        self._started, self._pausing = False, False
        self._on_step: Callable[[], None] = lambda: None
        self.progress: Progress | None = None

    @property
    def debugger(self) -> Debugger:
        if self._debugger is None:
            # A cycle would keep a closed model's tensors until the next full collection.
            host = weakref.proxy(self)
            self._debugger = Debugger(self._machine(), lambda machine: host._latest(machine))
            self._debugger.on_step = lambda: host._on_step()
            self._debugger.breakpoints = self._breakpoints(self.timeline.run.index)
        return self._debugger

    @property
    def timeline(self) -> Timeline:
        if self._timeline is None:
            request = self._request
            model, self._key = request.source.model, _feeds_key(request)
            runs = open_runs(model, request.plan.suited_to(model, request.source.path))
            self._timeline = Timeline(runs, request.session.mutable_buffers)
        return self._timeline

    def follow(self, request: Request) -> None:
        self._request, store = request, request.session.store
        if request.budget and request.budget != store.budget:
            store.set_budget(request.budget)
        if self._timeline and self._key != _feeds_key(request):
            if self._timeline.is_many or request.plan.is_many:
                self._debugger, self._started, self.progress = None, False, None
            self._timeline = None

    def current_run(self, model: Model, plan: FeedPlan) -> Run | None:
        """The run that the user has gone to, if it is one of many. For any thread."""
        timeline, request = self._timeline, self._request
        is_same = request.plan == plan and request.source.model.graph.inputs == model.graph.inputs
        return timeline.run if timeline and timeline.is_many and is_same else None

    def command(self, job: Job, action: Callable[[Host], object]) -> None:
        """A node's failure is not raised: the report has it as the stop."""
        began = time.monotonic()

        def on_step() -> None:
            nonlocal began
            debugger, index = self.debugger, self.timeline.run.index
            if debugger.breakpoints is not _NO_STOPS:
                debugger.breakpoints = self._breakpoints(index)
            if self._pausing:
                debugger.pause()
            if job.cancelled or time.monotonic() - began > _QUIET_SECONDS:
                began, root = time.monotonic(), debugger.machine.root
                share = root.position / len(root.nodes)
                if progress := self._publish():
                    job.report((index + share) / progress.count, f"At {progress.title}")
                else:
                    job.report(share, f"Running node {root.position + 1:,} of {len(root.nodes):,}")

        def on_compile(family: str) -> None:
            with suppress(CancelledError):  # numba must not be left half way
                job.report(None, f"Compiling the {family.replace('_', ' ')} kernels, once only")

        with reporting_compiles(on_compile):
            debugger, self._pausing = self.debugger, False
            debugger.breakpoints = self._breakpoints(self.timeline.run.index)
            debugger.machine.computed_ids, self._started, self._on_step = set(), True, on_step
            try:
                action(self)
                self._note(overwrite=False)
            except RunError as error:
                if self.debugger.stop is None or isinstance(error, InternalError):
                    raise
            finally:
                self._on_step = lambda: None
                self._computed = self._debugger.machine.computed_ids if self._debugger else set()

    def play(self) -> None:
        """Go on to the next stop, or to the end of the last run. From there, start again."""
        timeline, debugger = self.timeline, self.debugger
        if not timeline.is_many:
            if debugger.current is None:
                debugger.restart(keep_patches=True)
            debugger.resume()
            return
        self._note(overwrite=False)
        if self._is_outdated or (debugger.current is None and timeline.is_at_end):
            self.start_over()
        while not self.debugger.resume() and self._note(overwrite=True) and self._go_on():
            pass

    def go_to(self, index: int) -> None:
        if self._is_outdated:
            self.start_over()
        if self.timeline.run.index != index:
            self.timeline.rewind(index)
            self._debugger = None
        self._pass_on_to(index)

    def measure_again(self) -> None:
        """Repeat the runs so far, and come back to the current one."""
        index, last = self.timeline.run.index, len(self.timeline.records) - 1
        self.start_over()
        self._pass_on_to(max(index, last))
        if not self._pausing:
            self.go_to(index)

    def start_over(self) -> None:
        if self.timeline.is_many:
            self._timeline = self._debugger = None
        self.debugger.restart()

    def pause(self) -> None:
        """For the GUI thread."""
        self._pausing = True
        if (debugger := self._debugger) is not None:
            debugger.pause()

    @property
    def _is_outdated(self) -> bool:
        return self.timeline.is_many and self.timeline.runs.model is not self._request.source.model

    def _pass_on_to(self, index: int) -> None:
        while True:
            self.debugger.breakpoints = _NO_STOPS
            self.debugger.resume()
            if not self._note(False) or self.timeline.run.index >= index or not self._go_on():
                return

    def _note(self, overwrite: bool) -> bool:
        """Whether the current run is finished, in which case the timeline records it."""
        if self.debugger.current is not None:
            return False
        if self._is_outdated:
            self.timeline.rewind_state()
        else:
            self.timeline.note(self.debugger, self._request.watched, overwrite)
        return True

    def _go_on(self) -> bool:
        if self._pausing or not self.timeline.go_on():
            return False
        self._debugger = None
        return True

    def _publish(self) -> Progress | None:
        self.progress = self._progress()
        return self.progress

    def _progress(self) -> Progress | None:
        if (timeline := self._timeline) is None or not timeline.is_many or not self._started:
            return None
        runs, run, records = timeline.runs, timeline.run, tuple(timeline.records)
        expected = max(runs.count - len(runs.skipped), len(records) + 1, run.index + 1)
        progress = Progress(
            run.index,
            len(records) if timeline.is_complete else expected,
            run.label,
            records,
            timeline.text,
            len(runs.skipped),
            tuple(runs.notes),
            self._is_outdated,
        )
        return self.progress if progress == self.progress else progress

    def _fed(self) -> Fed:
        if (timeline := self._timeline) is None:
            return Fed()
        plan, feeding = timeline.runs.plan, timeline.run.feeding
        sources = feeding.sources(plan)
        tokenizer = plan.tokenizer or find_beside(plan.model_path, "tokenizer.json")
        return Fed(sources, feeding.rate or plan.rate, feeding.tokens, feeding.past, tokenizer)

    def report(self, survey: bool, thumbnails: bool) -> Report:
        self._publish()
        store = self._request.session.store
        idle = Report(kept_bytes=store.nbytes, budget=store.budget, fed=self._fed())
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
        hidden = all_without_cards(self._running.shown.analysis)
        for order, (depth, result) in enumerate(results):
            step = known.get(result.token) or _step(result, depth)
            wants_picture = thumbnails and step.thumbnail is None and result.values is not None
            if step.statistics is None or wants_picture:
                if time.monotonic() < deadline:
                    is_last = thumbnails and any(map(self._is_channels_last, step.node.outputs[:1]))
                    step = _surveyed(step, result, thumbnails, is_last)
                else:
                    surveyed = False
            if (step.order, step.has_card) != (order, has_card := step.node.id not in hidden):
                step = step._replace(order=order, has_card=has_card)
            steps[step.node.id] = self._steps[result.token] = step
        stale = debugger.stale
        return replace(
            idle,
            started=True,
            steps=steps,
            stale=stale,
            current=machine.node,
            last=last_with_card(machine.frame, self._running.shown.analysis),
            position=machine.root.position,
            total=len(machine.root.nodes),
            stack=tuple(debugger.stack),
            stop=debugger.stop and replace(debugger.stop, slots=dict.fromkeys(debugger.stop.slots)),  # type: ignore[arg-type]
            patches=tuple(name for patches in machine.patches.values() for name in patches),
            computed=len(self._computed & steps.keys()),
            peak_flops=peak_flops() if survey and any(s.flops for s in steps.values()) else 0.0,
            surveyed=surveyed,
            fed=self._fed(),
            sizes=_sizes(machine, (step for step in steps.values() if step.node.id not in stale)),
        )

    def read(self, name: str) -> Reading:
        """Raises `NotFoundError` for a tensor that has not been computed."""
        reading = self._read(name)
        reading = reading._replace(
            value=unmapped(reading.value),
            fed=self._fed(),
            channels_last=self._is_channels_last(name),
        )
        shown = self._request.shown
        graphs = (graph for graph, node in shown.model.walk() if name in node.reads + node.outputs)
        graph = next(graphs, shown.model.graph)
        with suppress(OpscopeError):  # its scales have not been computed, or do not fit
            if quantisation := find_quantisation(graph, name, shown.analysis.binder):
                real = quantisation.real_values(self._logical(name), self._logical)
                scales = quantisation.own or [self._read(x).identity for x in quantisation.sources]
                return reading._replace(real=real, identity=(reading.identity, scales))
        return reading

    def _is_channels_last(self, name: str) -> bool:
        shown = self._request.shown
        if not format_of(shown.model).channels_last:
            return False
        if self._channels_last[0] is not shown.model:
            found = channels_last_tensors(shown.model, shown.analysis.binder)
            self._channels_last = shown.model, found
        return name in self._channels_last[1]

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
                return Reading(
                    machine.value(slot), None, self._remark(result), (result.token, port)
                )
        for graph, node in shown.model.walk():
            tensor = graph.constants.get(name)
            binding = shown.analysis.binder.try_bind(node) if name in node.outputs else None
            if binding and isinstance(binding.op, Constant):
                tensor = binding.op.tensor
            if tensor is not None:
                return Reading(tensor.array, identity=(tensor.token, 0))
        if self._started and self.debugger.current is None and not self.debugger.stale:
            raise NotFoundError(f"'{name}' has no value: the run did not go through its node.")
        producer = shown.model.graph.producer(name)
        state = shown.analysis.states.get(producer.id) if producer else None
        if state and (state.error or state.blocked_by is not None):
            where = "its node" if state.error else "a node before it"
            raise NotFoundError(f"'{name}' has no value: {where} has an error. See Problems.")
        raise NotFoundError(f"'{name}' has not been computed yet. Press F5 to run, or F10 to step.")

    def _remark(self, result: Result) -> str:
        limit = self._request.batch_limit
        if limit and result.binding and result.binding.op.limits_batch:
            return f"Items from {limit} on are stale: the batch limit left them as they were."
        return "Patched." if result.kernel == "patch" else ""

    def _machine(self) -> Machine:
        request = self._request
        inputs = request.shown.model.graph.inputs
        feeds = {name: value for name, value in self.timeline.run.feeds.items() if name in inputs}
        machine = request.session.machine(feeds, True, request.batch_limit, request.shown)
        self._running, self._fed_from = request, self._timeline
        return machine

    def _latest(self, machine: Machine) -> Machine:
        old, new = self._running, self._request
        if (old.shown, old.batch_limit, self._fed_from) == (
            new.shown,
            new.batch_limit,
            self.timeline,
        ):
            self._running = new
            return machine
        return self._machine()


def _feeds_key(request: Request) -> Any:
    """Equal for as long as reading the sources again would give the same feeds."""
    graph = request.source.model.graph
    files = [source.path for source in request.plan.sources.values()]
    stamps = [file.stat().st_mtime_ns for file in files if file.exists()]
    return dict(graph.inputs), list(graph.required_inputs), request.plan, stamps


def _step(result: Result, depth: int) -> Step:
    assert result.node is not None
    binding, flops = result.binding, 2 * result.multiply_adds
    fallback = binding is not None and binding.fallback
    shapes = tuple(map(result.shape, range(len(result.values or result.statistics))))
    return Step(
        0, result.node, depth, result.seconds, result.kernel, flops, fallback, shapes=shapes
    )


def _sizes(machine: Machine, steps: Iterable[Step]) -> dict[tuple[int, str], tuple[int, ...]]:
    root = machine.root
    fed = ((name, root.scope.slots.get(name)) for name in root.graph.required_inputs)
    sizes = {(-1, name): slot[0].shape(slot[1]) for name, slot in fed if slot}
    for step in steps:
        for name, shape in zip(step.node.outputs, step.shapes, strict=False):
            sizes[step.node.id, name] = shape
    return {key: shape for key, shape in sizes.items() if shape is not None}


def _surveyed(step: Step, result: Result, thumbnails: bool, channels_last: bool) -> Step:
    found = result.statistics
    value = result.values[0] if result.values else None
    is_few = isinstance(value, np.ndarray) and value.size <= _FEW
    return step._replace(
        few=np.array(value) if is_few else None,
        statistics=found[0] if found else None,
        nbytes=sum(each.nbytes for each in found),
        nonfinite=any(each.nonfinite for each in found),
        thumbnail=thumbnail(result.values[0], channels_last)
        if thumbnails and result.values
        else None,
    )
