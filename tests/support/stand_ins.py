"""Generated models with the build of real ones, so that each feature has a test with no corpus."""

from types import SimpleNamespace

import numpy as np
import onnx
import openvino as ov

from tests.support.ir_models import noise
from tests.support.models import make_model, named

BLOCKS = 12
FEEDS = {"x": noise(1, 3, 32, 32)}


def network(folder):
    """BLOCKS of Conv, BatchNormalization and Relu, then a head. Every shape is stored."""
    nodes, constants, last, channels = [], {}, "x", 3
    for i in range(BLOCKS):
        norm = {f"{part}{i}": 1 + noise(8, seed=i) / 10 for part in ("scale", "variance")}
        constants |= {f"w{i}": noise(8, channels, 3, 3, seed=i) / (2 * channels**0.5), **norm}
        constants |= {f"{part}{i}": noise(8, seed=i + 50) / 10 for part in ("bias", "mean")}
        operands = (f"{part}{i}" for part in ("scale", "bias", "mean", "variance"))
        nodes += [
            named("Conv", f"conv{i}", last, f"w{i}", pads=[1] * 4),
            named("BatchNormalization", f"norm{i}", f"conv{i}", *operands),
            named("Relu", last := f"relu{i}", f"norm{i}"),
        ]
        channels = 8
    nodes += [
        named("LeakyRelu", "leak", last, alpha=0.1),
        named("GlobalAveragePool", "pool", "leak"),
        named("Softmax", "scores", "pool", axis=1),
    ]
    model = make_model(nodes, FEEDS, ["scores"], constants, opset=17)
    onnx.save(onnx.shape_inference.infer_shapes(model), path := folder / "network.onnx")
    return path


def quantised_network(folder):
    """The same in QDQ form, as ONNX Runtime's quantiser writes it."""
    from onnxruntime.quantization import quantize_static

    feeds = iter([FEEDS, {"x": abs(FEEDS["x"]).clip(0, 1)}])
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantize_static(network(folder), path := folder / "int8.onnx", reader, per_channel=True)
    return path


def summator(folder):
    """An IR whose output is the sum of its inputs so far."""
    x = ov.opset13.parameter([1, 1], np.float32, name="x")
    total = ov.opset13.add(ov.opset6.read_value(ov.opset13.constant([[0]], np.float32), "sum"), x)
    model = ov.Model([ov.opset13.result(total)], [ov.opset6.assign(total, "sum")], [x])
    ov.save_model(model, path := folder / "summator.xml", compress_to_fp16=False)
    return path
