"""Each format's own runtime computes the results that Opscope is held to."""

from __future__ import annotations

import json
import logging
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from scripts.corpus.inputs import Arrays, Slots, inputs_for, picture

# The runtimes report to their makers unless told not to, so they are imported after this.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

# Tests only open, draw and save these.
_NOT_RUN = {
    "nested_if_loop_scan", "nested_local_function", "super_resolution_2017_no_opset",
    "sklearn_randomforest", "rm_lstm4f_v10_stateful", "micro_speech_frontend",
    "person_detect_int8", "rt_hdr", "rt_alb_large",
}  # fmt: skip
_ONLY_IN_XNNPACK = {"hair_segmentation", "selfie_fp16"}  # they have MediaPipe's own operators


def _save(model: Path, kind: str, arrays: Arrays) -> None:
    np.savez_compressed(model.with_suffix(f".{kind}.npz"), **arrays)


def _feeds(model: Path, slots: Slots, kind: str = "inputs") -> Arrays:
    """Inputs that lie beside the model are kept, so that you can supply your own."""
    if not (path := model.with_suffix(f".{kind}.npz")).exists():
        _save(model, kind, inputs_for(model, slots))
    with np.load(path) as arrays:
        return dict(arrays)


def _onnx(model: Path) -> None:
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    slots = {}
    for entry in session.get_inputs():
        code = onnx.TensorProto.DataType.Value(entry.type[len("tensor(") : -1].upper())
        shape = tuple(size if isinstance(size, int) else 1 for size in entry.shape)
        slots[entry.name] = shape, onnx.helper.tensor_dtype_to_np_dtype(code)
    names = [entry.name for entry in session.get_outputs()]
    results = session.run(names, _feeds(model, slots))
    _save(model, "expected", dict(zip(names, results, strict=True)))


def _ir(model: Path) -> None:
    import openvino

    compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    slots = {port.any_name: (tuple(port.shape), np.dtype("f4")) for port in compiled.inputs}
    results = compiled(_feeds(model, slots))
    _save(model, "expected", {port.any_name: results[port] for port in compiled.outputs})


def _by_name(details: Any) -> dict[str, dict[str, Any]]:
    return {entry["name"] or f"tensor_{entry['index']}": entry for entry in details}


def _slots(details: dict[str, dict[str, Any]]) -> Slots:
    return {name: (tuple(x["shape"]), np.dtype(x["dtype"])) for name, x in details.items()}


def _checksums(interpreter: Any, model: Path) -> dict[int, int]:
    """Of each integer tensor that a node writes, since some outputs are nearly constant."""
    from ai_edge_litert.schema_py_generated import ModelT

    graph = ModelT.InitFromPackedBuf(model.read_bytes(), 0).subgraphs[0]
    written = {int(index) for operator in graph.operators for index in operator.outputs}
    return {
        entry["index"]: zlib.crc32(interpreter.get_tensor(entry["index"]).tobytes())
        for entry in interpreter.get_tensor_details()
        if entry["index"] in written and np.dtype(entry["dtype"]).kind in "iu"
    }


def _tflite(model: Path) -> None:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def fresh(**options: bool) -> Any:
        kernels = OpResolverType["AUTO" if model.stem in _ONLY_IN_XNNPACK else "BUILTIN_REF"]
        return Interpreter(str(model), experimental_op_resolver_type=kernels, **options)

    interpreter = fresh(experimental_preserve_all_tensors=model.stem not in _ONLY_IN_XNNPACK)
    inputs = _by_name(interpreter.get_input_details())
    feeds = _feeds(model, _slots(inputs))
    for name, entry in inputs.items():
        if tuple(entry["shape"]) != feeds[name].shape:
            interpreter.resize_tensor_input(entry["index"], feeds[name].shape)
    interpreter.allocate_tensors()

    def run() -> Arrays:
        for name, entry in inputs.items():
            interpreter.set_tensor(entry["index"], feeds[name])
        interpreter.invoke()
        outputs = _by_name(interpreter.get_output_details())
        return {name: interpreter.get_tensor(entry["index"]) for name, entry in outputs.items()}

    _save(model, "expected", first := run())
    if checksums := _checksums(interpreter, model):
        model.with_suffix(".crc.json").write_text(json.dumps(checksums))
    second = run()
    if any(not np.array_equal(first[name], second[name]) for name in first):  # it has a state
        _save(model, "expected2", second)

    for signature in interpreter.get_signature_list():
        runner = fresh().get_signature_runner(signature)
        takes, gives = runner.get_input_details(), runner.get_output_details()
        if (named := _by_name(takes.values())).keys() == inputs.keys():
            continue
        feeds = _feeds(model, _slots(named), f"{signature}.inputs")
        results = runner(**{key: feeds[entry["name"]] for key, entry in takes.items()})
        _save(model, f"{signature}.expected", {gives[k]["name"]: x for k, x in results.items()})


def _tza(model: Path) -> None:
    from pyoidn import denoise

    # The denoiser holds these very weights, and picks them by its inputs and its quality.
    names = ["color", "albedo", "normal"] if "alb_nrm" in model.stem else ["color"]
    feeds = _feeds(model, dict.fromkeys(names, ((1, 3, 128, 160), np.dtype("f4"))))
    images = [feeds[name][0].transpose(1, 2, 0) for name in names]
    output = denoise(*images, quality="fast" if "small" in model.stem else "balanced")
    _save(model, "expected", {"output": output.transpose(2, 0, 1)[None]})


# By folder. No runtime of today opens the models in `legacy`.
_RUNTIMES: dict[str, tuple[str, Callable[[Path], None]]] = {
    "onnx": (".onnx", _onnx),
    "ir": (".xml", _ir),
    "tflite": (".tflite", _tflite),
    "tza": (".tza", _tza),
}


def runnable_models(folder: Path) -> list[Path]:
    found = (x for kind, (suffix, _) in _RUNTIMES.items() for x in folder.glob(f"{kind}/*{suffix}"))
    return sorted(model for model in found if model.stem not in _NOT_RUN)


def compute_results(model: Path) -> None:
    _RUNTIMES[model.parent.name][1](model)


def quantise_mobilenet(path: Path) -> None:
    from onnxruntime.quantization import QuantFormat, quantize_static

    folder, names = path.parents[1], ("astronaut", "chelsea", "coffee")
    pictures = (picture(-1, 1, name)(folder, (1, 3, 128, 128)) for name in names)
    feeds = iter([{"input_1:0": pixels.astype("f4")} for pixels in pictures])
    logging.getLogger().setLevel(logging.ERROR)  # it advises on steps that this model needs not
    quantize_static(
        path.with_name("mobilenetv2_keras_tf2onnx.onnx"),
        path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        QuantFormat.QDQ,
        per_channel=True,
    )
