"""Compares the outputs of many runs, to find the one that deserves a closer look."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compare import targets
from opscope.engine.compare.agreement import RunCheck
from opscope.engine.compare.coded_ends import is_recoded, share_scales
from opscope.engine.compare.graph_index import GraphIndex
from opscope.engine.compare.node_matching import pair_names
from opscope.engine.compare.outputs import Top, check_output
from opscope.engine.compare.references import feeds_for
from opscope.engine.compare.runtimes.process import RuntimeProcess
from opscope.engine.compare.sides import real_values
from opscope.engine.compare.tolerance import EXACT, Tolerance, coarsest
from opscope.engine.errors import OpscopeError, RunError
from opscope.engine.feeds.carrying import has_mutable_buffers
from opscope.engine.feeds.conform import conform_feeds
from opscope.engine.feeds.files import kind_of, read_file
from opscope.engine.feeds.generation import Generation
from opscope.engine.feeds.loading import Feeding
from opscope.engine.feeds.runs import Run, Runs, carried_feeds
from opscope.engine.feeds.sources import FeedPlan
from opscope.engine.graph.model import Model
from opscope.engine.runtime.machine import Machine, RunOptions
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.store import Store

Wait = Callable[[], None]


class Survey(NamedTuple):
    """`feeds` are those that the reference needs of its own for the `worst` run."""

    each_run: list[RunCheck]
    worst: Run
    feeds: Mapping[str, Any]
    notes: list[str]


def own_pictures(
    model: Model, other: Model, plan: FeedPlan, feeding: Feeding, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The pictures as the reference reads them, where it has other `options` or takes integers."""
    feeds: dict[str, Any] = {}
    inputs = pair_names(list(model.graph.required_inputs), list(other.graph.required_inputs))
    for name, path in feeding.files.items():
        if name not in inputs or kind_of(path) != "image":
            continue
        types = model.graph.inputs[name].dtype, other.graph.inputs[inputs[name]].dtype
        is_whole = any(dtype is not None and dtype.kind in "iu" for dtype in types)
        is_passed_on = is_recoded(model.graph, name, other.graph, inputs[name])
        if options or (is_whole and types[0] != types[1] and not is_passed_on):
            images = replace(plan.sources[name].images, **options)
            feeds |= read_file(path, other, inputs[name], images).feeds
    return feeds


def survey(
    analysis: Analysis,
    runs: Runs,
    store: Store,
    target: targets.Target,
    tolerance: Tolerance,
    pictures: Mapping[str, Any],
    report: Callable[[float | None], None] = lambda _: None,
) -> Survey:
    """Each side carries its own state. `pictures` are the reference's own options for those."""
    ours, checks = _Engine(analysis, store, lambda: report(None)), []
    worst: tuple[Any, Run, Mapping[str, Any]] | None = None
    with ExitStack() as stack:
        theirs = _follower(runs, target, analysis, pictures, stack, lambda: report(None))
        for run in runs:
            report(min(run.index / runs.count, 1))
            try:
                run.outputs = ours.run(run.feeds, run.begins)
                outputs = theirs.run(run)
            except RunError as error:
                error.args = (f"in {run.title}, {error}",)
                raise
            checks.append(check := _check(runs, run, ours, theirs, outputs))
            if worst is None or check.severity(tolerance) > worst[0]:
                worst = check.severity(tolerance), replace(run, outputs=None), theirs.own
    assert worst is not None
    notes = [f"{note[0].upper()}{note[1:]}." for note in runs.notes]
    if has_mutable_buffers(analysis.model):
        notes.append("The tensors were compared with the mutable buffers freshly filled.")
    return Survey(checks, worst[1], worst[2], notes)


class _Engine:
    """One model on our engine, with mutable buffers that last from run to run."""

    def __init__(self, analysis: Analysis, store: Store, wait: Wait) -> None:
        self.analysis = analysis.settled()[0] if analysis.invalid else analysis
        self._store, self._wait, self._buffers = store, wait, MutableBuffers()
        self._index: GraphIndex | None = None

    @property
    def index(self) -> GraphIndex:
        assert self._index is not None
        return self._index

    def run(self, feeds: Mapping[str, Any], begins: bool) -> dict[str, Any]:
        analysis, feeds = self.analysis, conform_feeds(self.analysis.graph, feeds)
        self._index = self._index or GraphIndex(analysis, feeds)
        self._buffers = MutableBuffers() if begins else self._buffers
        options = RunOptions(faults=analysis.faults)
        self._machine = machine = Machine(
            analysis.model, analysis.binder, self._store, self._buffers, feeds, options
        )
        while machine.node is not None:
            self._wait()
            machine.step()
        return machine.outputs()

    def stored(self, name: str) -> Any:
        return self._machine.value(self._machine.slot(name))

    def real(self, name: str, value: Any) -> Any:
        return real_values(self.index, self, name, value)


class _Follower:
    """The reference. `twins` maps the model's outputs to its own, and `own` has its own feeds."""

    def __init__(self, runs: Runs, model: Model) -> None:
        self.runs, self.model = runs, model
        ours = runs.model.graph
        self.twins = pair_names(ours.outputs, model.graph.outputs)
        inputs = pair_names(list(ours.required_inputs), list(model.graph.required_inputs))
        pairs = ((self.twins.get(output), inputs.get(name)) for output, name in runs.carry.items())
        self._carry = {output: name for output, name in pairs if output and name}
        self.own: Mapping[str, Any] = {}
        self._outputs: Mapping[str, Any] = {}

    def run(self, run: Run) -> Mapping[str, Any]:
        state = {} if run.begins else carried_feeds(self.model, self._carry, self._outputs)
        self._outputs = self._run(run, state)
        return self._outputs

    def _run(self, run: Run, state: dict[str, Any]) -> Mapping[str, Any]:
        raise NotImplementedError

    def real(self, ours: _Engine, name: str) -> tuple[Any, str]:
        """The twin of an output in real numbers, and the precision that it was computed in."""
        raise NotImplementedError

    def scores(self, run: Run) -> Any:
        assert isinstance(self.runs, Generation)
        return self.runs.scores(run, self._outputs)


class _InRuntime(_Follower):
    def __init__(self, runs: Runs, analysis: Analysis, process: RuntimeProcess) -> None:
        super().__init__(runs, runs.model)
        self._process, self._path, self._precision = process, process.write(analysis), EXACT

    def _run(self, run: Run, state: dict[str, Any]) -> Mapping[str, Any]:
        answer = self._process.run(self._path, run.feeds | state)
        self._precision = answer.precision or EXACT
        return dict(answer.tensors)

    def real(self, ours: _Engine, name: str) -> tuple[Any, str]:
        return ours.real(name, self._outputs[name]), self._precision


class _OnEngine(_Follower):
    def __init__(
        self, runs: Runs, target: targets.OtherModel, pictures: Mapping[str, Any], wait: Wait
    ) -> None:
        super().__init__(runs, target.model)
        self._title, self._pictures, self._wait = target.title, pictures, wait
        self._engine, self._store = (
            _Engine(Analysis(target.model), target.store, wait),
            target.store,
        )
        self._generation: Generation | None = None
        if isinstance(runs, Generation):  # it may keep its cache in another way, or keep none
            self._generation = Generation(
                target.model, runs.plan.suited_to(target.model, runs.plan.model_path)
            )
            if self._generation.count != runs.count:
                raise OpscopeError(f"{target.title} takes the prompt in another number of runs")

    def _run(self, run: Run, state: dict[str, Any]) -> Mapping[str, Any]:
        runs = self.runs
        if (generation := self._generation) is not None:
            step = (
                generation.after(self._step, self._outputs, run)
                if run.index
                else generation.first()
            )
            if step is None:
                raise OpscopeError(f"{self._title} cannot take the text of {run.title}")
            self._step: Run = step
            self.own = step.feeds if generation.carry.keys() != self._carry.keys() else {}
            return self._engine.run(step.feeds, run.begins)
        self.own = own_pictures(runs.model, self.model, runs.plan, run.feeding, self._pictures)
        model, feeds, _ = feeds_for(
            self._engine.analysis.model, self._title, runs.model, run.feeds, {**self.own, **state}
        )
        if model is not self._engine.analysis.model:  # it has adopted other sizes
            self._engine = _Engine(Analysis(model), self._store, self._wait)
        return self._engine.run(feeds, run.begins)

    def real(self, ours: _Engine, name: str) -> tuple[Any, str]:
        engine, twin = self._engine, self.twins[name]
        share_scales(ours.index, engine.index)
        return engine.real(twin, self._outputs[twin]), engine.index.precision.get(twin, EXACT)

    def scores(self, run: Run) -> Any:
        assert self._generation is not None
        return self._generation.scores(self._step, self._outputs)


def _follower(
    runs: Runs,
    target: targets.Target,
    analysis: Analysis,
    pictures: Mapping[str, Any],
    stack: ExitStack,
    wait: Wait,
) -> _Follower:
    if isinstance(target, targets.OtherModel):
        return _OnEngine(runs, target, pictures, wait)
    if not isinstance(target, targets.OtherRuntime):
        raise OpscopeError("saved tensors or another input are the reference of one run, not many")
    if has_mutable_buffers(analysis.model):
        raise OpscopeError("a runtime starts each run with fresh mutable buffers: compare one run")
    return _InRuntime(runs, analysis, stack.enter_context(RuntimeProcess(target.deployment, wait)))


def _check(
    runs: Runs, run: Run, ours: _Engine, theirs: _Follower, outputs: Mapping[str, Any]
) -> RunCheck:
    assert run.outputs is not None
    checks = []
    for name, twin in theirs.twins.items():
        if twin not in outputs or name in ours.index.by_chance:
            continue
        (other, precision), value = theirs.real(ours, name), ours.real(name, run.outputs[name])
        precision = coarsest([precision, ours.index.precision.get(name, EXACT)])
        is_scores = isinstance(runs, Generation) and name == runs.scores_output(run.outputs)
        if is_scores and value.shape != other.shape:  # only one side has a cache
            value, other = runs.scores(run, run.outputs), theirs.scores(run)  # type: ignore[attr-defined]
        check = check_output(name, value, other, precision)
        if isinstance(runs, Generation):
            top = (
                _next_token(runs.scores(run, run.outputs), theirs.scores(run))
                if is_scores
                else None
            )
            check = replace(check, top=top)
        checks.append(replace(check, top=None) if name in runs.carry else check)
    if not checks:
        raise OpscopeError("no output has a twin that could be compared over the runs")
    # Of a cache's many outputs, only the worst is kept.
    states = [check for check in checks if check.name in runs.carry]
    kept = [max(states, key=lambda c: RunCheck(0, "", [c]).error)] if states else []
    return RunCheck(
        run.index + 1, run.label, [c for c in checks if c.name not in runs.carry] + kept
    )


def _next_token(ours: Any, theirs: Any) -> Top:
    chosen, expected = int(ours.argmax()), int(theirs.argmax())
    is_broken = np.isnan(ours).any() or np.isnan(theirs).any()
    return Top("next token", chosen, expected, int(is_broken or chosen != expected), 1)
