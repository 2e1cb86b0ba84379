"""Real ONNX models give the reference's results without the fallback, in the inferred layouts."""

import numpy as np
import pytest

from opscope.engine.graph.dims import Expr, Unknown, substitute, symbols_of
from opscope.engine.graph.stored import Stored
from opscope.engine.session import Session
from tests.support.corpus import arrays_beside, assert_matches, corpus_file, large_model
from tests.support.models import run_onnxruntime

TOLERANCES = {"squeezenet_fp16": 2e-2, "mobilenetv2_qdq": 5e-2, "minilm_quantized": 0.15}
CORPUS = [
    "bidi_lstm",
    "dtln_keras_lstm",
    "ext_weights",
    "fastestdet",
    "loop_scan_outputs",
    "mnist_cntk",
    "mobilenetv2_keras_tf2onnx",
    "mobilenetv2_qdq",
    "ocr_cls",
    "ocr_det",
    "silero_vad",
    "squeezenet_fp16",
    "super_resolution",
    "tiny_gpt2_ort_contrib",
    "ultraface_rfb320",
]


def opened(path):
    session = Session.open(path)
    session.settle()
    assert not [p.message for p in session.snapshot.problems if p.severity == "error"]
    return session


def run_checking_layouts(session, feeds):
    """Every tensor must have the type, the sizes and the small contents that were inferred."""
    machine, analysis = session.machine(feeds, fallback=False), session.snapshot.analysis
    machine.finish()
    sizes = {
        dim.text: size
        for name, value in feeds.items()
        for dim, size in zip(analysis.layout(name).shape, value.shape, strict=True)
        if isinstance(dim, Expr)
    }

    def come_true(inferred, real):
        pairs = zip(inferred, real, strict=True)
        return all(isinstance(a, Unknown) or substitute(a, sizes) == b for a, b in pairs)

    for name in analysis.graph.topology.producer:
        fact, value = analysis.fact(name), machine.value(machine.slot(name))
        assert fact.dtype == value.dtype, name
        assert fact.layout.shape is None or come_true(fact.shape, value.shape), name
        if fact.content is not None and fact.dtype.kind in "ib":
            assert come_true(fact.content.ravel().tolist(), value.ravel().tolist()), name
    return machine


def assert_fully_resolved(session):
    analysis = session.snapshot.analysis
    inputs = analysis.graph.required_inputs.values()
    known = {name for layout in inputs for dim in layout.shape for name in symbols_of(dim)}
    assert known
    for name, fact in analysis.facts.items():
        assert all(not isinstance(d, Unknown) and symbols_of(d) <= known for d in fact.shape), name


@pytest.mark.parametrize("name", CORPUS)
def test_corpus_model(name):
    path = corpus_file(f"onnx/{name}.onnx")
    machine = run_checking_layouts(opened(path), arrays_beside(path, "inputs"))
    assert_matches(machine.outputs(), arrays_beside(path, "expected"), TOLERANCES.get(name, 1e-3))


def test_every_size_of_the_text_detector_follows_from_its_input():
    assert_fully_resolved(opened(corpus_file("onnx/ocr_det.onnx")))


@pytest.mark.parametrize("name", ["ocr_det", "mobilenetv2_keras_tf2onnx"])
def test_feature_maps_stay_blocked(name):
    path = corpus_file(f"onnx/{name}.onnx")
    session = opened(path)
    machine = session.machine(arrays_beside(path, "inputs"))
    machine.finish()
    nodes = session.snapshot.analysis.graph.nodes.values()
    outputs = [node.outputs[0] for node in nodes if node.type != "Constant"]
    values = {tensor: machine.value(machine.slot(tensor)) for tensor in outputs}
    maps = {tensor: x for tensor, x in values.items() if x.ndim == 4 and x.shape[1] >= 4}
    assert len(maps) > 100
    assert not [tensor for tensor, x in maps.items() if not isinstance(x, Stored)]


def large_feeds(name, batch, length):
    rng = np.random.default_rng(batch)
    if name in ("resnet50", "vit"):
        return {"pixel_values": rng.standard_normal((batch, 3, 224, 224), np.float32)}
    ids = rng.integers(1000, 20000, (batch, length))
    if name == "gpt2":
        return {"input_ids": ids}
    mask = np.ones_like(ids)
    mask[-1, -2:] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


@pytest.mark.parametrize("name", ["resnet50", "vit", "minilm", "minilm_quantized", "gpt2"])
def test_large_model(name):
    session = opened(path := large_model(name))
    assert_fully_resolved(session)
    for batch, length in ((1, 37), (3, 8)):
        feeds = large_feeds(name, batch, length)
        outputs = run_checking_layouts(session, feeds).outputs()
        assert_matches(outputs, run_onnxruntime(path, feeds), TOLERANCES.get(name, 1e-3))
