"""The child process of `runtimes.py`. It reads a request from a folder and writes tensors there."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np


def _onnxruntime(model: Path, feeds: dict[str, Any], names: list[str]) -> dict[str, Any]:
    import onnx
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    proto = onnx.load(model, load_external_data=False)
    produced = {name for node in proto.graph.node for name in node.output}
    inner = produced - {output.name for output in proto.graph.output}
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name in inner)
    model.write_bytes(proto.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    # It has no numpy form for the narrowest types, and would fail the whole run over one.
    unreadable = ("bfloat16", "float8", "float4", "int4", "int2")
    wanted = [o.name for o in session.get_outputs() if not any(t in o.type for t in unreadable)]
    feeds = {name: x.astype(object) if x.dtype.kind == "U" else x for name, x in feeds.items()}
    return dict(zip(wanted, session.run(wanted, feeds), strict=True))


def _openvino(model: Path, feeds: dict[str, Any], names: list[str]) -> dict[str, Any]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    graph, wanted = core.read_model(model), set(names)
    ports = {}
    for node in graph.get_ordered_ops():
        if node.get_type_name() not in ("Constant", "Parameter", "Result", "Assign"):
            for port in node.outputs():
                known = port.get_names()
                if not known and model.suffix == ".xml" and port.get_index() == 0:
                    known = {node.get_friendly_name()}
                ports.update(dict.fromkeys(known & wanted, port))
    results = [openvino.opset1.result(port) for port in ports.values()]
    first = len(graph.get_results())
    graph.add_results(results)
    compiled = core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    given = {}
    for index, port in enumerate(graph.inputs):
        known = [*port.get_names(), port.get_node().get_friendly_name()]
        given[index] = feeds[next(name for name in known if name in feeds)]
    values = compiled(given)
    return {name: values[first + index] for index, name in enumerate(ports)}


def main(folder: Path) -> None:
    request = json.loads((folder / "request.json").read_bytes())
    feeds = {name: np.load(folder / f"feed{i}.npy") for i, name in enumerate(request["feeds"])}
    run = _onnxruntime if request["runtime"] == "onnxruntime" else _openvino
    try:
        results = run(folder / request["model"], feeds, request["names"])
    except Exception as error:  # each runtime has exception types of its own
        sys.exit(" ".join(str(error).replace(str(folder), "").split()) or type(error).__name__)
    for index, name in enumerate(request["names"]):
        if isinstance(value := results.get(name), np.ndarray):
            value = value.astype(str) if value.dtype.hasobject else value
            np.save(folder / f"result{index}.npy", value, allow_pickle=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
