"""y = x @ a + b with its weights in a file of their own, and a reader that shares no code."""

from xml.etree import ElementTree

import numpy as np
import onnx
from onnx.helper import make_node

from tests.support.models import make_model

_PORT = '<port id="{}" precision="FP32" names="{}">{}</port>'


def write_onnx(path, size=8, value=1.0, location="w.data"):
    nodes = [
        make_node("MatMul", ["x", "a"], ["t"], "dot"),
        make_node("Add", ["t", "b"], ["y"], "add"),
    ]
    weights = {"a": np.full((size, size), value, "f"), "b": np.full(size, value, "f")}
    model, data = make_model(nodes, {"x": [1, size]}, ["y"], weights), b""
    model = onnx.shape_inference.infer_shapes(model)
    for tensor in model.graph.initializer:
        onnx.external_data_helper.set_external_data(
            tensor, location, len(data), len(tensor.raw_data)
        )
        data += tensor.raw_data
        tensor.ClearField("raw_data")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    (path.parent / location).write_bytes(data)
    return path


def write_ir(path, size=8, value=1.0):
    row, square, line = (1, size), (size, size), (size,)
    constant = 'element_type="f32" shape="{}" offset="{}" size="{}"'.format
    layers = [
        ("x", "Parameter", f'element_type="f32" shape="1,{size}"', [], ("x", row)),
        ("a", "Const", constant(f"{size},{size}", 0, 4 * size * size), [], ("a", square)),
        ("b", "Const", constant(size, 4 * size * size, 4 * size), [], ("b", line)),
        ("dot", "MatMul", 'transpose_a="false" transpose_b="false"', [0, 1], ("t", row)),
        ("add", "Add", 'auto_broadcast="numpy"', [3, 2], ("y", row)),
        ("out", "Result", "", [4], None),
    ]

    def port(number, name, shape):
        return _PORT.format(number, name, "".join(f"<dim>{n}</dim>" for n in shape))

    text, edges = "", ""
    for index, (name, kind, data, sources, result) in enumerate(layers):
        reads = "".join(port(i, "", layers[s][4][1]) for i, s in enumerate(sources))
        text += f'<layer id="{index}" name="{name}" type="{kind}" version="opset1"><data {data}/>'
        text += f"<input>{reads}</input>" if reads else ""
        text += f"<output>{port(9, *result)}</output></layer>" if result else "</layer>"
        for slot, source in enumerate(sources):
            edges += (
                f'<edge from-layer="{source}" from-port="9" to-layer="{index}" to-port="{slot}"/>'
            )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f'<net name="n" version="11"><layers>{text}</layers><edges>{edges}</edges></net>'
    )
    path.with_suffix(".bin").write_bytes(np.full(size * size + size, value, "f").tobytes())
    return path


def write_model(folder, kind, size=8, value=1.0):
    """The model's file and its weights' file."""
    if kind == "ir":
        return write_ir(folder / "m.xml", size, value), folder / "m.bin"
    return write_onnx(folder / "m.onnx", size, value), folder / "w.data"


def contents(path):
    """The name of the Add node, and the bytes of each weight."""
    if (data := path.read_bytes()).startswith(b"<"):
        layers = {x.get("name"): x for x in ElementTree.fromstring(data).iter("layer")}
        name = next(name for name, layer in layers.items() if layer.get("type") == "Add")
        held = [layers[key].find("data") for key in "ab"]
        places = [(path.with_suffix(".bin"), x.get("offset"), x.get("size")) for x in held]
    else:
        graph = onnx.ModelProto.FromString(data).graph
        name = graph.node[1].name
        held = [{e.key: e.value for e in x.external_data} for x in graph.initializer]
        places = [(path.parent / x["location"], x["offset"], x["length"]) for x in held]
    return name, *(file.read_bytes()[int(at) :][: int(size)] for file, at, size in places)


def contents_of_workspace(ws):
    return ws.nodes[1], ws.constant("a").tobytes(), ws.constant("b").tobytes()


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}
