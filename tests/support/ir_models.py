"""IR files for tests, and OpenVINO as their reference."""

from functools import cache

import numpy as np
import onnx
import openvino as ov
from lxml import etree

from opscope.engine import Workspace
from opscope.engine.analysis.infer import Analysis
from opscope.engine.formats.detect import read_model
from tests.support.corpus import assert_matches
from tests.support.models import run_onnxruntime

_PRECISIONS = {"float32": "FP32", "float16": "FP16", "int32": "I32", "int64": "I64"}


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


@cache
def _core():
    return ov.Core()


def compiled(model):
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return _core().compile_model(model, "CPU", settings)


def run_openvino(model, feeds):
    """`model` is a path or an `ov.Model`."""
    runner = compiled(model)
    results = runner(feeds)
    return {
        (port.any_name if port.names else index): np.array(results[port])
        for index, port in enumerate(runner.outputs)
    }


def openvino_model(build, arrays, dynamic=False):
    """The model that `build` makes of parameters x0, x1, ..., giving y0, y1, ..., and its feeds.

    With `dynamic`, all sizes of the first parameter but the channels are left open.
    """
    feeds = {f"x{index}": np.asarray(array) for index, array in enumerate(arrays)}
    parameters = []
    for name, array in feeds.items():
        is_open = dynamic and not parameters
        shape = [-1 if is_open and axis != 1 else size for axis, size in enumerate(array.shape)]
        parameters.append(ov.opset13.parameter(shape, array.dtype, name=name))
        parameters[-1].output(0).set_names({name})
    built = build(*parameters)
    ports = built if isinstance(built, list) else built.outputs()
    for index, port in enumerate(ports):
        port.set_names({f"y{index}"})
    return ov.Model(ports, parameters), feeds


def small_ir():
    def build(x):
        o, ones = ov.opset13, [[1, 1]] * 4
        features = o.relu(o.add(o.convolution(x, noise(4, 3, 3, 3), *ones), noise(1, 4, 1, 1)))
        return o.softmax(o.reduce_mean(features, [2, 3]), 1)

    return openvino_model(build, [noise(1, 3, 8, 8)])[0]


def assert_sizes_match_ports(path):
    scopes = Analysis(read_model(path)).settled()[0].nested()
    for scope in scopes:
        for name, port in scope.graph.declared.items():
            found = scope.layout(name).dims
            assert len(found) == len(port.dims), name
            for size, written in zip(found, port.dims, strict=True):
                assert size == written or written is None or isinstance(size, str), name


def assert_runs_and_exports(path, feeds, expected, exports=True, tolerance=1e-4, warning=None):
    """On both pipelines, and as ONNX in ONNX Runtime."""
    ws = Workspace.open(path)
    found = [problem.message for problem in ws.problems]
    assert [warning in text for text in found] == [True] if warning else not found, found
    results = [ws.run(feeds), ws.run(feeds, optimize=True)]
    if exports:
        ws.save(exported := path.with_suffix(".onnx"))
        onnx.checker.check_model(exported, full_check=True)
        results.append(run_onnxruntime(exported, feeds))
    for outputs in results:
        assert_matches(outputs, expected, tolerance)
        assert [outputs[name].dtype for name in expected] == [x.dtype for x in expected.values()]


class LegacyNet:
    """Writes IR of versions 2 to 7. A tensor is (layer id, port id, shape)."""

    def __init__(self, version=6, weights=None):
        self.root = etree.Element("body" if weights is not None else "net")
        if weights is None:
            self.root.attrib.update({"name": "test", "version": str(version), "batch": "1"})
        self.weights = bytearray() if weights is None else weights
        self._layers, self._edges = (etree.SubElement(self.root, x) for x in ("layers", "edges"))

    def add(self, kind, name, inputs, shapes, data=None, precision="FP32", **blobs):
        """An input of (None, None, shape) is left unconnected."""
        number = str(len(self._layers))
        self.last = etree.SubElement(
            self._layers, "layer", id=number, name=name, precision=precision, type=kind
        )
        if data:
            etree.SubElement(self.last, "data", {key: _text(x) for key, x in data.items()})
        outputs = [(number, str(port), shape) for port, shape in enumerate(shapes, len(inputs))]
        for side, tensors, first in (("input", inputs, 0), ("output", outputs, len(inputs))):
            holder = etree.SubElement(self.last, side) if tensors else None
            for index, (_, _, shape) in enumerate(tensors, first):
                port = etree.SubElement(holder, "port", id=str(index))
                for size in shape:
                    etree.SubElement(port, "dim").text = str(size)
        for index, (layer, port, _) in enumerate(inputs):
            if layer is not None:
                ends = {"from-layer": layer, "from-port": port, "to-layer": number}
                etree.SubElement(self._edges, "edge", ends | {"to-port": str(index)})
        holder = etree.SubElement(self.last, "blobs") if blobs else None
        for tag, array in blobs.items():
            etree.SubElement(holder, tag, offset=str(len(self.weights)), size=str(array.nbytes))
            self.weights += array.tobytes()
        return outputs[0] if len(outputs) == 1 else outputs

    def input(self, name, array):
        return self.add("Input", name, [], [array.shape], precision=_PRECISIONS[array.dtype.name])

    def const(self, array):
        name, precision = f"const{len(self._layers)}", _PRECISIONS[array.dtype.name]
        return self.add("Const", name, [], [array.shape], precision=precision, custom=array)

    def save(self, path):
        path.write_bytes(etree.tostring(self.root, pretty_print=True))
        path.with_suffix(".bin").write_bytes(self.weights)
        return path


def _text(value):
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
