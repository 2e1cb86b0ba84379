"""Small models that runtimes rewrite."""

import numpy as np
import onnx
from onnx import numpy_helper, parser


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def written(path, text, **constants):
    """A model from ONNX's text form. Each node is named as its first output."""
    model = parser.parse_model('<ir_version: 8, opset_import: ["" : 17, "own" : 1]>\n' + text)
    holders = [model.graph, *model.functions]
    for holder in holders:
        for node in holder.node:
            node.name = node.name or node.output[0]
            holders += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, path)
    return path


def between_quantisers(path, outlier=1.0, quantised_weights=False):
    """A Conv with float weights, of which one filter is `outlier` times as large as the rest."""
    weights = noise(8, 3, 3, 3) / 10
    weights[0] *= outlier
    constants, first = {"w": weights}, ""
    if quantised_weights:
        codes = np.rint(weights * 200).clip(-63, 63).astype(np.int8)  # 7 bits saturate nowhere
        constants = {"codes": codes, "ws": np.float32(1 / 200), "wz": np.int8(0)}
        first = "w = DequantizeLinear(codes, ws, wz)"
    text = f"""g (float[1,3,16,16] x) => (float[1,8,14,14] y) {{
        {first}
        bounded = Tanh(x)
        q = QuantizeLinear(bounded, s, z)
        d = DequantizeLinear(q, s, z)
        conv = Conv(d, w)
        q2 = QuantizeLinear(conv, s2, z)
        d2 = DequantizeLinear(q2, s2, z)
        negated = Neg(d2)
        y = Tanh(negated)
    }}"""
    scales = {"s": np.float32(1 / 127), "s2": np.float32(1 / 64), "z": np.uint8(128)}
    return written(path, text, **constants, **scales)
