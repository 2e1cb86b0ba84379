"""Models as ONNX Runtime's optimisers and quantisers write them."""

import onnx
import pytest

from opscope.engine import Workspace
from tests.engine.test_real_models import large_feeds
from tests.support.corpus import arrays_beside, assert_matches, corpus_file, large_model
from tests.support.models import run_onnxruntime


def optimise(source, target, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def quantise_dynamically(source, target, feeds):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(source, target, weight_type=QuantType.QUInt8, extra_options=options)


def quantise_statically(source, target, feeds):
    from onnxruntime import quantization as q

    class Samples(q.CalibrationDataReader):
        left = iter([feeds])

        def get_next(self):
            return next(self.left, None)

    codes = {"activation_type": q.QuantType.QUInt8, "weight_type": q.QuantType.QUInt8}
    q.quantize_static(source, target, Samples(), q.QuantFormat.QOperator, **codes)


def fuse_transformer(source, target, feeds):
    from onnxruntime.transformers.optimizer import FusionOptions, optimize_model

    options = FusionOptions("bert")
    options.enable_shape_inference = False  # it needs sympy
    optimize_model(str(source), "bert", 12, 384, options, 0).save_model_to_file(str(target))


def check(source, feeds, tools, operator, tolerance, folder):
    path = folder / "source.onnx"
    onnx.save(onnx.load(source), path)  # the quantisers write beside their input
    for tool in tools:
        source, path = path, folder / f"{tool.__name__}.onnx"
        tool(source, path, feeds)
    assert operator in {node.op_type for node in onnx.load(path).graph.node}
    workspace, expected = Workspace.open(path), run_onnxruntime(path, feeds)
    assert not workspace.problems
    for optimize in (False, True):
        assert_matches(workspace.run(feeds, optimize, fallback=False), expected, tolerance)


@pytest.mark.parametrize(
    ("name", "tool", "operator", "tolerance"),
    [
        ("mobilenetv2_keras_tf2onnx", optimise, "FusedConv", 1e-3),
        ("mobilenetv2_qdq", optimise, "QLinearConv", 5e-2),
        ("fastestdet", quantise_statically, "QLinearConcat", 5e-2),
        ("fastestdet", quantise_dynamically, "ConvInteger", 5e-2),
        ("dtln_keras_lstm", quantise_dynamically, "DynamicQuantizeLSTM", 5e-2),
    ],
)
def test_corpus_model(name, tool, operator, tolerance, tmp_path):
    path = corpus_file(f"onnx/{name}.onnx")
    check(path, arrays_beside(path, "inputs"), [tool], operator, tolerance, tmp_path)


@pytest.mark.parametrize(
    ("name", "tools", "operator", "tolerance"),
    [
        ("gpt2", [optimise], "FastGelu", 1e-3),
        ("minilm", [fuse_transformer], "EmbedLayerNormalization", 1e-3),
        ("minilm", [fuse_transformer, quantise_dynamically], "QAttention", 0.15),
        ("minilm_quantized", [optimise], "MatMulIntegerToFloat", 0.15),
    ],
)
def test_large_model(name, tools, operator, tolerance, tmp_path):
    check(large_model(name), large_feeds(name, 2, 24), tools, operator, tolerance, tmp_path)
