"""Finding the guilty tensor in real models."""

import random

import numpy as np
import onnx
import pytest

from opscope.engine.compare import targets
from opscope.engine.compare.tolerance import Tolerance
from opscope.engine.feeds.samples import complete_feeds
from opscope.engine.formats.onnx.read import model_from_proto
from tests.support import stand_ins
from tests.support.cli import opscope
from tests.support.corpus import arrays_beside, corpus_file, large_model
from tests.support.models import session_of
from tests.support.twins import renamed, weights_of, with_scaled_weight


def load(name, folder=None):
    if name in ("network", "quantised_network"):
        return onnx.load(getattr(stand_ins, name)(folder)), stand_ins.FEEDS
    if name == "minilm":
        proto = onnx.load(large_model(name))
        return proto, complete_feeds(model_from_proto(proto), {})[0]
    path = corpus_file(f"onnx/{name}.onnx")
    return onnx.load(path), arrays_beside(path, "inputs")


def compare(session, other, feeds):
    target = targets.OtherModel("the copy", model_from_proto(other))
    return targets.compare(session.snapshot.analysis, feeds, session.store, target)


@pytest.mark.parametrize("name", ["network", "fastestdet", "ocr_cls", "minilm"])
def test_a_scaled_weight_is_found_at_its_node_under_any_names(name, tmp_path):
    proto, feeds = load(name, tmp_path)
    session, weights = session_of(proto), weights_of(proto)
    readers = [
        n for n in proto.graph.node if n.op_type in ("Conv", "MatMul") and n.input[1] in weights
    ]
    for index, node in enumerate(random.Random(0).sample(readers, 4)):
        other = with_scaled_weight(proto, node.input[1], 1.05)
        comparison = compare(session, renamed(other) if index else other, feeds)
        assert comparison.verdict(Tolerance()).first_difference == node.output[0]
        assert comparison.unmatched == [] == comparison.unmatched_in_reference
        culprits = [d.tensor for d in comparison.differences if d.finding(Tolerance()) == "culprit"]
        assert culprits == [node.output[0]]
        (change,) = comparison.reference.changes
        assert (change.kind, change.node_id) == (
            "weight",
            session.model.graph.producer(node.output[0]).id,
        )
        assert change.amount == pytest.approx(0.05 / 1.05, rel=1e-3)


@pytest.mark.parametrize("name", ["network", "ocr_cls", "ultraface_rfb320", "minilm"])
def test_a_fused_and_renamed_copy_lines_up_and_agrees(name, tmp_path):
    import onnxruntime

    proto, feeds = load(name, tmp_path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 4
    onnxruntime.InferenceSession(proto.SerializeToString(), options)
    fused = renamed(onnx.load(tmp_path / "fused.onnx"))
    assert len(fused.graph.node) < 0.8 * len(proto.graph.node)
    comparison = compare(session_of(proto), fused, feeds)
    assert comparison.verdict(Tolerance()).first_difference is None
    heavy = [
        node.output[0]
        for node in fused.graph.node
        if "Conv" in node.op_type or "MatMul" in node.op_type
    ]
    assert len(set(heavy) & set(comparison.unmatched_in_reference)) <= 0.1 * len(heavy)


@pytest.mark.parametrize("rename", [False, True])
@pytest.mark.parametrize("quantised_first", [False, True])
def test_a_quantised_twin_is_compared_by_its_real_values(quantised_first, rename):
    (first, feeds), (second, _) = load("mobilenetv2_keras_tf2onnx"), load("mobilenetv2_qdq")
    first, second = (second, first) if quantised_first else (first, second)
    comparison = compare(session_of(first), renamed(second) if rename else second, feeds)
    convolutions = [d for d in comparison.differences if d.node.type == "Conv"]
    assert len(convolutions) == 52
    assert min(found.own.cosine for found in comparison.differences) > 0.99
    first = comparison.verdict(Tolerance()).first_difference
    assert first in [found.tensor for found in comparison.differences[2:]]


@pytest.mark.parametrize("order", [1, -1])
def test_a_generated_quantised_twin_lines_up_without_names(order, tmp_path):
    first, second = (load(x, tmp_path)[0] for x in ("network", "quantised_network")[::order])
    found = compare(session_of(first), renamed(second), stand_ins.FEEDS).differences
    assert sum(each.node.type == "Conv" for each in found) == stand_ins.BLOCKS
    assert 0.99 < min(each.own.cosine for each in found) < 1


def test_float_against_int8_gives_one_answer_in_both_directions():
    paths = [corpus_file(f"ir/face-detection-retail-0004_v10_{x}.xml") for x in ("fp16", "int8")]
    feeds = paths[0].with_suffix(".inputs.npz")
    forth, back = (
        opscope("compare", *files, "--inputs", feeds, "--json").json
        for files in (paths, paths[::-1])
    )
    assert forth["cause"] == back["cause"] != []
    assert forth["culprits"] == [back["tensors"][name]["twin"] for name in back["culprits"]]


FLOAT32_MODELS = """bidi_lstm dtln_keras_lstm ext_weights fastestdet loop_scan_outputs mnist_cntk
mobilenetv2_keras_tf2onnx ocr_cls ocr_det silero_vad super_resolution tiny_gpt2_ort_contrib
ultraface_rfb320"""


@pytest.mark.parametrize(
    ("file", "runtime"),
    [
        *((f"onnx/{name}.onnx", "onnxruntime") for name in FLOAT32_MODELS.split()),
        ("onnx/mnist_cntk.onnx", "openvino"),
        ("ir/samplenet_v10_fp32.xml", "openvino"),
        ("legacy/samplenet_v2_fp32.xml", "onnxruntime"),
    ],
)
def test_the_runtimes_agree_with_us_on_every_tensor(file, runtime):
    path = corpus_file(file)
    feeds = path.with_suffix(".inputs.npz")
    outcome = opscope("compare", path, "--against", runtime, "--inputs", feeds, "--json")
    assert (outcome.status, outcome.json["first_difference"]) == (0, None)
    assert outcome.json["outputs_agree"] and outcome.json["cause"] == []
    assert arrays_beside(path, "expected").keys() <= {
        key for name in outcome.json["tensors"] for key in (name, f"{name}@every8")
    }
    assert len(outcome.json["unmatched"]) <= len(outcome.json["tensors"]) / 10


@pytest.mark.parametrize(
    "name", ["landmarks-regression-retail-0009_v4_fp32", "head-pose-estimation-adas-0001_v6_fp16"]
)
def test_a_legacy_model_agrees_with_its_conversion(name, tmp_path):
    path = corpus_file(f"legacy/{name}.xml")
    assert opscope("convert", path, tmp_path / "converted.onnx").status == 0
    outcome = opscope("compare", path, tmp_path / "converted.onnx", "--json")
    assert (outcome.status, outcome.json["unmatched"]) == (0, [])


@pytest.mark.parametrize(("name", "tensors"), [("network", 30), ("ocr_det", 300)])
def test_both_sides_together_stay_within_the_budget(name, tensors, tmp_path):
    proto, feeds = load(name, tmp_path)
    session, peaks = session_of(proto), []
    target = targets.OtherModel("the copy", model_from_proto(proto))
    analysis, store = session.snapshot.analysis, session.store
    targets.compare(analysis, feeds, store, target)
    budget = (store.nbytes + target.store.nbytes) // 4
    store.set_budget(budget)
    feeds = {name: np.flip(x, -1) for name, x in feeds.items()}
    note = lambda _: peaks.append(store.nbytes + target.store.nbytes)  # noqa: E731
    comparison = targets.compare(analysis, feeds, store, target, report=note)
    assert (
        len(comparison.differences) > tensors
        and comparison.verdict(Tolerance()).first_difference is None
    )
    assert budget / 2 < max(peaks) <= budget
