"""Small models written in ONNX's text form."""

import numpy as np
import onnx


def write_text_model(path, text, opset=17, ir_version=8, **constants):
    """Each node of the main graph is named as its first output."""
    local = ', "local" : 1' if "local" in text else ""
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}{local}]>'
    model = onnx.parser.parse_model(header + text)
    for node in model.graph.node:
        node.name = node.output[0]
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, path)
    return path
