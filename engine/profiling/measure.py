"""Times a model's nodes over several runs."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from statistics import median
from typing import Any

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compare.graph_index import GraphIndex
from opscope.engine.compare.runtimes.process import RefusalError, RuntimeProcess, has_primitives
from opscope.engine.compare.runtimes.record import Kernel
from opscope.engine.compare.runtimes.registry import Deployment
from opscope.engine.errors import OpscopeError
from opscope.engine.feeds.conform import conform_feeds
from opscope.engine.profiling.attribution import Attribution, marked
from opscope.engine.profiling.profile import REPEATS, NodeTime, Profile
from opscope.engine.provenance.modules import lineages_in
from opscope.engine.runtime.machine import Machine, RunOptions
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.store import Store

_WARM_UP = 2  # runs that compile, pack weights and allocate, and are left out


def profile_model(
    analysis: Analysis,
    runs: Iterable[Mapping[str, Any]],
    deployment: Deployment | None = None,
    repeats: int = REPEATS,
    wait: Callable[[], None] = lambda: None,
) -> Profile:
    """In Opscope, unless a deployment is given. Each of the feeds is run `repeats` times.

    `wait` is called often, and may raise to cancel.
    """
    if repeats < 1:
        raise OpscopeError(f"a profile needs 1 or more runs, not {repeats}")
    analysis = analysis.settled()[0] if analysis.invalid else analysis
    feeds = (conform_feeds(analysis.graph, each) for each in runs)
    if deployment is None:
        return _in_opscope(analysis, feeds, repeats, wait)
    with RuntimeProcess(deployment, wait) as process:
        return _in_runtime(analysis, feeds, repeats, process)


def _in_opscope(
    analysis: Analysis, runs: Iterable[Mapping[str, Any]], repeats: int, wait: Callable[[], None]
) -> Profile:
    model, store, options = analysis.model, Store(), RunOptions(faults=analysis.faults)
    timed: list[dict[int, float]] = []
    kernels: dict[int, str] = {}
    whole: list[float] = []
    for feeds in runs:
        for turn in range(_WARM_UP + repeats):
            store.forget_runs()
            machine = Machine(model, analysis.binder, store, MutableBuffers(), feeds, options)
            seconds: dict[int, float] = defaultdict(float)
            start = time.perf_counter()
            while machine.node is not None:
                wait()
                machine.finished = []
                machine.step()
                for frame, node in machine.finished:
                    # What depends on no input is worked out once, as in any runtime.
                    if (result := frame.results[node.id]).roots:
                        seconds[node.id] += result.seconds * (result.inner is None)
                        kernels[node.id] = result.kernel
            if turn >= _WARM_UP:
                whole.append(time.perf_counter() - start)
                timed.append(seconds)
    nodes = {
        node.label: NodeTime(node, median(x[node.id] for x in timed), kernels.get(node.id, ""))
        for _, node in model.walk()
    }
    return Profile("Opscope", len(whole), nodes, median(whole), lineages=lineages_in(model))


def _in_runtime(
    analysis: Analysis, runs: Iterable[Mapping[str, Any]], repeats: int, process: RuntimeProcess
) -> Profile:
    model, title = analysis.model, process.deployment.title
    standard = has_primitives(model) or not process.is_native(model)
    path = process.write(Analysis(marked(model)), standard=standard)
    kernels: dict[tuple[str, str], Kernel] = {}
    whole: list[float] = []
    for feeds in runs:
        try:
            answer = process.profile(path, feeds, _WARM_UP + repeats)
        except RefusalError:  # once more with the nodes' own names, for the runtime's message
            process.run(process.write(analysis, standard=standard), feeds)
            raise
        for kernel in answer.kernels:
            before = kernels.get(key := (kernel.name, kernel.type))
            times = [*(before.seconds if before else ()), *kernel.seconds[-repeats:]]
            kernels[key] = kernel._replace(seconds=times)
        whole += answer.run_seconds[-repeats:]
    for key, kernel in kernels.items():  # one in a branch takes no time in the runs that skip it
        skipped = [0.0] * (len(whole) - len(kernel.seconds))
        kernels[key] = kernel._replace(seconds=[*kernel.seconds, *skipped])
    found = Attribution(GraphIndex(analysis, feeds), list(kernels.values()))
    narrow = f", computing in {answer.precision}" * bool(answer.precision)
    what = "an export to standard ONNX" if standard else "the model"
    note = f"Version {answer.version} ran {what} on {answer.provider}{narrow}."
    nodes = {each.node.label: each for each in found.times.values()}
    profile = Profile(title, len(whole), nodes, median(whole), found.unassigned_seconds)
    return replace(profile, notes=[note, *answer.notes], lineages=lineages_in(model))
