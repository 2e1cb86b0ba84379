"""OpenVINO. It always optimises, so its level "disabled" only rules out narrower numbers."""

from __future__ import annotations

import sys
from collections import defaultdict
from functools import cache
from typing import Any

from opscope.engine.compare.runtimes.record import Answer, Kernel, ProviderError, Request, Runtime

_PRECISION = "INFERENCE_PRECISION_HINT"
_NARROW = {"bf16": "bfloat16", "f16": "float16"}
_CHOOSERS = ("AUTO", "HETERO", "MULTI", "BATCH")  # devices that hand the work on to others


def _run(request: Request) -> Answer:
    graph = _core().read_model(request.model)
    import openvino

    ports = {n: i for i, port in enumerate(graph.outputs) for n in _names(port, request)}
    wanted, inner = set(request.exposed) - ports.keys(), {}
    for node in graph.get_ordered_ops() if wanted else ():
        if node.get_type_name() not in ("Constant", "Parameter", "Result", "Assign"):
            for port in node.outputs():
                inner.update(dict.fromkeys(_names(port, request) & wanted, port))
    ports |= {name: len(graph.outputs) + index for index, name in enumerate(inner)}
    graph.add_results([openvino.opset1.result(port) for port in inner.values()])
    compiled = _compile(graph, request, {})
    values = compiled(_feeds(graph, request))
    return _answer(compiled)._replace(tensors={name: values[i] for name, i in ports.items()})


def _profile(request: Request) -> Answer:
    graph = _core().read_model(request.model)
    tensors = {
        node.get_friendly_name(): [name for port in node.outputs() for name in port.get_names()]
        for node in graph.get_ordered_ops()
    }
    compiled = _compile(graph, request, {"PERF_COUNT": "YES"})
    inference, feeds = compiled.create_infer_request(), _feeds(graph, request)
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    totals: dict[tuple[str, str], float] = defaultdict(float)
    whole = []
    for count in range(1, request.runs + 1):
        inference.infer(feeds)
        whole.append(inference.latency / 1e3)
        for step in inference.profiling_info:
            if step.status.name == "EXECUTED":
                # It reports the mean of all runs so far.
                key = step.node_name, step.node_type
                total = step.real_time.total_seconds() * count
                seconds[key].append(total - totals[key])
                totals[key] = total
    steps = {n.get_friendly_name(): n for n in compiled.get_runtime_model().get_ordered_ops()}
    kernels = []
    for (name, kind), times in seconds.items():
        sources, reads = [name], []
        if (node := steps.get(name)) is not None:
            sources = node.get_rt_info()["originalLayersNames"].astype(str).split(",")
            reads = [port.get_node().get_friendly_name() for port in node.input_values()]
        computes = [tensor for source in sources for tensor in tensors.get(source, ())]
        kernels.append(Kernel(name, kind, times, sources, computes, reads, [name]))
    return _answer(compiled)._replace(kernels=kernels, run_seconds=whole)


@cache
def _core() -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino.Core()


def _names(port: Any, request: Request) -> set[str]:
    """An IR port with no name of its own goes by its layer's."""
    names: set[str] = port.get_names()
    if port.get_node().get_type_name() == "Result":
        port = port.get_node().input_value(0)
    if not port.get_names() and request.model.suffix == ".xml" and port.get_index() == 0:
        return names | {port.get_node().get_friendly_name()}
    return names | set(port.get_names())


def _feeds(graph: Any, request: Request) -> dict[int, Any]:
    given = {}
    for index, port in enumerate(graph.inputs):
        known = [*port.get_names(), port.get_node().get_friendly_name()]
        given[index] = request.feeds[next(name for name in known if name in request.feeds)]
    return given


def _compile(graph: Any, request: Request, settings: dict[str, str]) -> Any:
    core, device = _core(), request.provider.upper() or "CPU"
    present = core.available_devices
    chooser, _, listed = device.partition(":")
    for name in filter(None, listed.split(",")) if chooser in _CHOOSERS else [device]:
        if not any(name in (each, each.partition(".")[0]) for each in present):
            raise ProviderError(f"has no device '{name}' here, only {', '.join(present)}")
    if request.level == "disabled":
        settings["EXECUTION_MODE_HINT"] = "ACCURACY"
        if chooser in _CHOOSERS or "FP32" in core.get_property(device, "OPTIMIZATION_CAPABILITIES"):
            settings[_PRECISION] = "f32"
    if chooser == "AUTO":  # or it would answer from the CPU while the device compiles
        settings |= {"ENABLE_STARTUP_FALLBACK": "NO", "ENABLE_RUNTIME_FALLBACK": "NO"}
    return core.compile_model(graph, device, settings)


def _answer(compiled: Any) -> Answer:
    import openvino

    devices = compiled.get_property("EXECUTION_DEVICES")
    devices = [devices] if isinstance(devices, str) else devices
    if _PRECISION in compiled.get_property("SUPPORTED_PROPERTIES"):
        used = {compiled.get_property(_PRECISION).get_type_name()}
    else:  # a device that hands the work on has no precision of its own
        steps = compiled.get_runtime_model().get_ordered_ops()
        infos = [step.get_rt_info() for step in steps]
        used = {i["runtimePrecision"].astype(str) for i in infos if "runtimePrecision" in i}
    precision = next((name for short, name in _NARROW.items() if short in used), "")
    return Answer(openvino.__version__.partition("-")[0], ", ".join(devices), precision)


RUNTIME = Runtime(
    name="openvino",
    title="OpenVINO",
    module="openvino",
    package="openvino",
    levels=("disabled", "all"),
    run=_run,
    profile=_profile,
)
