"""ONNX Runtime."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opscope.engine.compare.runtimes.record import (
    LEVELS,
    Answer,
    Kernel,
    ProviderError,
    Request,
    Runtime,
)

_CPU, _PROVIDER = "CPUExecutionProvider", "ExecutionProvider"
_LEVELS = ("DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL")
# It has no numpy form for the narrowest types, and would fail the whole run over one.
_UNREADABLE = ("bfloat16", "float8", "float4", "int4", "int2")
_TIMED = "_kernel_time"


def _run(request: Request) -> Answer:
    model, provider = request.model, _provider(request.provider)
    if request.exposed:
        model = _exposing(request)
    # Only its profile tells, in every version, which provider got each node.
    session = _session(request, model, provider, _options(request, profiled=provider != _CPU))
    tensors = _outputs(session, request)
    events = _events(session) if provider != _CPU else []
    return _answer(provider, events)._replace(tensors=tensors)


def _profile(request: Request) -> Answer:
    import onnx

    provider, optimised = _provider(request.provider), request.folder / "optimised.onnx"
    options = _options(request, profiled=True)
    options.optimized_model_filepath = str(optimised)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "optimised.data"
    )
    try:
        session = _session(request, request.model, provider, options)
        nodes = {n.name: n for n in _nodes(onnx.load(optimised, load_external_data=False).graph)}
    except Exception:  # a graph that a provider has compiled cannot be saved
        session, nodes = _session(request, request.model, provider, _options(request, True)), {}
    for _ in range(request.runs):
        _outputs(session, request)
    events = _events(session)
    runs = [event for event in events if event["name"] == "model_run"]
    seconds: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * len(runs))
    index = 0
    for event, own in _own_times(events):
        while index + 1 < len(runs) and event["ts"] >= runs[index + 1]["ts"]:
            index += 1
        seconds[event["name"].removesuffix(_TIMED), event["args"]["op_name"]][index] += own / 1e6
    kernels = []
    for (name, kind), times in seconds.items():
        node = nodes.get(name, onnx.NodeProto())
        # A kernel on blocked channels is named after the tensor that it replaces.
        computes = [name.rpartition("_nchwc")[0].removesuffix("_bn").removesuffix("_mul")]
        kernels.append(Kernel(name, kind, times, [name], computes, [*node.input], [*node.output]))
    whole = [run["dur"] / 1e6 for run in runs]
    return _answer(provider, events)._replace(kernels=kernels, run_seconds=whole)


def _provider(asked: str) -> str:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    available: list[str] = onnxruntime.get_available_providers()
    for name in available:
        if (asked or _CPU).lower() in (name.lower(), name.removesuffix(_PROVIDER).lower()):
            return name
    raise ProviderError(f"has no provider '{asked}' here, only {', '.join(available)}")


def _options(request: Request, profiled: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if request.level:
        name = f"ORT_{_LEVELS[LEVELS.index(request.level)]}"
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, name)
    options.enable_profiling = profiled
    options.profile_file_prefix = str(request.folder / "profile")
    return options


def _session(request: Request, model: Path, provider: str, options: Any) -> Any:
    import onnxruntime

    session = onnxruntime.InferenceSession(
        model, options, [provider], disabled_optimizers=set(request.without), enable_fallback=0
    )
    session.disable_fallback()
    if provider not in session.get_providers():
        raise ProviderError(f"could not start {provider}, and put the CPU in its place")
    return session


def _exposing(request: Request) -> Path:
    import onnx

    proto = onnx.load(request.model, load_external_data=False)
    produced = {name for node in proto.graph.node for name in node.output}
    inner = produced - {output.name for output in proto.graph.output}
    proto.graph.output.extend(onnx.ValueInfoProto(name=n) for n in request.exposed if n in inner)
    path = request.model.with_name("exposed.onnx")  # beside the weights
    path.write_bytes(proto.SerializeToString())
    return path


def _outputs(session: Any, request: Request) -> dict[str, Any]:
    wanted = [o.name for o in session.get_outputs() if not any(t in o.type for t in _UNREADABLE)]
    feeds = {n: x.astype(object) if x.dtype.kind == "U" else x for n, x in request.feeds.items()}
    return dict(zip(wanted, session.run(wanted, feeds), strict=True))


def _events(session: Any) -> list[dict[str, Any]]:
    events: list[dict[str, Any]] = json.loads(Path(session.end_profiling()).read_bytes())
    return sorted(events, key=lambda event: (event["ts"], -event["dur"]))


def _own_times(events: list[dict[str, Any]]) -> list[list[Any]]:
    """Each kernel's event and its microseconds, less those of the subgraphs that it ran."""
    found: list[list[Any]] = []
    around: list[list[Any]] = []
    for event in (each for each in events if each["name"].endswith(_TIMED)):
        while around and event["ts"] >= around[-1][0]["ts"] + around[-1][0]["dur"]:
            around.pop()
        if around:
            around[-1][1] = max(0, around[-1][1] - event["dur"])
        found.append([event, event["dur"]])
        around.append(found[-1])
    return found


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _answer(provider: str, events: list[dict[str, Any]]) -> Answer:
    import onnxruntime

    ran_on = {e["name"]: e["args"]["provider"] for e in events if e["name"].endswith(_TIMED)}
    elsewhere, notes = sum(where != provider for where in ran_on.values()), []
    if ran_on and elsewhere == len(ran_on):
        raise ProviderError(f"gave {provider} none of the nodes, and ran them all on the CPU")
    if elsewhere:
        notes.append(f"{elsewhere} of {len(ran_on)} kernels ran on the CPU, not on {provider}.")
    return Answer(onnxruntime.__version__, provider, notes=notes)


RUNTIME = Runtime(
    name="onnxruntime",
    title="ONNX Runtime",
    module="onnxruntime",
    package="onnxruntime",
    levels=LEVELS,
    run=_run,
    profile=_profile,
    lossy_rewrites={
        "WeightBiasQuantization": "quantises the float weights of a layer that stands between a "
        "DequantizeLinear and a QuantizeLinear"
    },
)
