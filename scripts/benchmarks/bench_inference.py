"""Whole models against ONNX Runtime and OpenVINO: float32, batch 1, a new input each time.

`python -m benchmarks.bench_inference MODEL` lists that model's slowest nodes instead.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from benchmarks.timing import Figure, Skipped, model_path, onnxruntime_session, race

from opscope.engine import Workspace
from opscope.engine.compiler.cost import peak_flops
from opscope.engine.compiler.program import Program
from opscope.engine.kernels.threads import MOST_THREADS, set_thread_count
from opscope.engine.ops.core.cost import multiply_adds
from opscope.engine.runtime.machine import RunOptions
from opscope.engine.session import Session

Feeds = dict[str, Any]
_SPIN_SECONDS = 0.06  # the peers' idle threads spin for a while, and would slow the next contestant


class Case(NamedTuple):
    """`kept` and `optimized` are the targets for the two ratios."""

    model: str
    shape: tuple[int, ...]
    kept: float | None
    optimized: float
    rounds: int
    scales: bool = False


CASES = (
    Case("resnet50", (1, 3, 224, 224), 1.2, 0.9, 41, scales=True),
    Case("minilm", (1, 128), 1.25, 1.0, 101),
    Case("vit", (1, 3, 224, 224), 1.25, 1.0, 15, scales=True),
    Case("ocr_det", (1, 3, 640, 640), None, 1.2, 15),
    Case("mobilenetv2_keras_tf2onnx", (1, 3, 128, 128), None, 1.2, 300),
)


def _feeds(session: Session, shape: tuple[int, ...]) -> Callable[[int], Feeds]:
    """Every input differs from the round before, so no result can be reused."""
    rng = np.random.default_rng(0)

    def sample(name: str, dtype: Any, index: int) -> Any:
        if dtype.kind == "f":
            return rng.standard_normal(shape, np.float32)
        if "mask" in name or "type" in name:
            return (np.arange(shape[-1]) < shape[-1] - index).astype(dtype).reshape(shape)
        return rng.integers(1000, 20000, shape, dtype)

    inputs = session.model.graph.required_inputs
    made = [{name: sample(name, x.dtype, i) for name, x in inputs.items()} for i in range(3)]
    return lambda index: made[index % len(made)]


def _openvino(path: Path, feeds: Feeds, threads: int) -> Any:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: value.shape for name, value in feeds.items()})
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    settings |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    return core.compile_model(model, "CPU", settings).create_infer_request()


def _with_every_output(path: Path) -> bytes:
    model = onnx.load(path)
    known = {output.name for output in model.graph.output}
    for node in (node for node in model.graph.node if node.op_type != "Constant"):
        model.graph.output.extend(onnx.ValueInfoProto(name=x) for x in {*node.output} - known)
    return model.SerializeToString()


def _contestants(case: Case, session: Session, threads: int) -> dict[str, Callable[[int], Any]]:
    path, workspace, feeds = model_path(case.model), Workspace(session), _feeds(session, case.shape)
    ort, openvino = onnxruntime_session(path, threads), _openvino(path, feeds(0), threads)

    def ours(index: int, optimize: bool) -> Any:
        set_thread_count(threads)
        return workspace.run(feeds(index), optimize=optimize)

    contestants: dict[str, Callable[[int], Any]] = {
        "kept": partial(ours, optimize=False),
        "ONNX Runtime": lambda i: ort.run(None, feeds(i)),
        "optimized": partial(ours, optimize=True),
        "OpenVINO": lambda i: openvino.infer(feeds(i)),
    }
    want = contestants["ONNX Runtime"](0)[0]
    for name in ("kept", "optimized"):
        got = next(iter(contestants[name](0).values()))
        assert np.abs(got - want).max() <= 1e-3 * max(np.abs(want).max(), 1e-3), (case.model, name)
    if case.kept is None:
        everything = onnxruntime_session(_with_every_output(path), threads)
        contestants["all outputs"] = lambda i: everything.run(None, feeds(i))
    return contestants


def _two_threads(name: str, case: Case, alone: dict[str, Any]) -> Iterator[Figure]:
    """One thread runs in the same rounds, since a shared machine's speed drifts."""
    paired = _contestants(case, Session.open(model_path(case.model)), 2)
    one = {f"one {mode}": alone[mode] for mode in ("kept", "ONNX Runtime", "optimized")}
    times = race(paired | one, case.rounds, _SPIN_SECONDS)
    yield from _ratios(f"{name}, 2 threads", times, None, None)
    detail = f"ONNX Runtime's is {times['one ONNX Runtime'] / times['ONNX Runtime']:.2f}"
    for mode in ("kept", "optimized"):
        speed_up = times[f"one {mode}"] / times[mode]
        yield Figure(f"{name}: {mode}, speed-up of 2 threads", speed_up, "x", None, 1.6, detail)


def _figures(case: Case) -> Iterator[Figure]:
    session, name = Session.open(model_path(case.model)), case.model.partition("_keras")[0]
    alone = _contestants(case, session, 1)
    yield from _ratios(name, race(alone, case.rounds), case.kept, case.optimized)
    if case.scales and MOST_THREADS > 1:
        yield from _two_threads(name, case, alone)
    plan = _program(session, _feeds(session, case.shape)(0)).compilation.plan
    target, detail = 1.2 if case.model == "resnet50" else None, f"{plan.size / 2**20:.1f} MiB"
    yield Figure(f"{name}: pool", plan.size / plan.peak, "x the live peak", target, None, detail)


def _ratios(
    name: str, times: dict[str, float], kept: float | None, optimized: float | None
) -> Iterator[Figure]:
    def figure(title: str, ours: str, peer: str, target: float | None) -> Figure:
        detail = f"{1e3 * times[ours]:.2f} ms against {1e3 * times[peer]:.2f}"
        unit = "x ONNX Runtime" if peer == "all outputs" else f"x {peer}"
        return Figure(f"{name}: {title}", times[ours] / times[peer], unit, target, None, detail)

    yield figure("every tensor kept", "kept", "ONNX Runtime", kept)
    if "all outputs" in times:
        yield figure("every tensor kept by both", "kept", "all outputs", None)
    best = min(("ONNX Runtime", "OpenVINO"), key=times.__getitem__)
    yield figure("optimised, over the best peer", "optimized", best, optimized)


def measure() -> Iterator[Figure]:
    missing = []
    for case in CASES:
        try:
            yield from _figures(case)
        except Skipped as reason:
            missing.append(str(reason))
    if missing:
        raise Skipped("; ".join(missing))


def _program(session: Session, feeds: Feeds) -> Program:
    return session.optimizer.program(session.snapshot.analysis, feeds)


def print_profile(case: Case, count: int = 25) -> None:
    """The best of several optimised runs, for each node, on one thread."""
    set_thread_count(1)
    session = Session.open(model_path(case.model))
    feeds = _feeds(session, case.shape)
    program, runs = _program(session, feeds(0)), [dict[str, float]() for _ in range(case.rounds)]
    for index, seconds in enumerate(runs):
        program.run(feeds(index), session.mutable_buffers, RunOptions(), seconds)
    analysis = program.compilation.last.analysis
    nodes = [node for node in analysis.graph.nodes.values() if node.label in runs[-1]]
    best = {node: min(run[node.label] for run in runs) for node in nodes}
    print(f"{1e3 * sum(best.values()):.3f} ms; the peak is {peak_flops() / 1e9:.0f} GFLOP/s")
    for node in sorted(best, key=best.__getitem__, reverse=True)[:count]:
        binding, result = analysis.binder.bind(node), analysis.facts[node.outputs[0]].layout
        shapes: Any = [fact and fact.shape for fact in analysis.operand_facts(binding)]
        work: Any = 2 * multiply_adds(binding.op, analysis.operand_facts(binding))
        share = f"{work / best[node] / peak_flops():4.0%} of the peak" if work else ""
        print(f"{1e3 * best[node]:8.3f} ms  {share:17} {node.type:28.28} {shapes[:2]} -> {result}")


if __name__ == "__main__":
    print_profile(next(case for case in CASES if case.model.startswith(sys.argv[1])))
