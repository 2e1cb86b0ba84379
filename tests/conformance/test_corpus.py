"""Real ONNX models give their stored results without the fallback."""

import os
from pathlib import Path

import numpy as np
import pytest

from opscope.engine import Workspace
from opscope.engine.graph.dims import Expr
from opscope.engine.session import Session
from tests.conformance.node_cases import fits
from tests.conformance.peer import noise
from tests.support.corpus import arrays_beside, assert_matches, corpus_file
from tests.support.models import run_onnxruntime

TOLERANCES = {
    "bidi_lstm": 1e-3,
    "dtln_keras_lstm": 1e-3,
    "ext_weights": 1e-3,
    "fastestdet": 1e-3,
    "loop_scan_outputs": 1e-3,
    "mnist_cntk": 1e-3,
    "mobilenetv2_keras_tf2onnx": 1e-3,
    "mobilenetv2_qdq": 5e-2,
    "ocr_cls": 1e-3,
    "ocr_det": 1e-3,
    "silero_vad": 1e-3,
    "squeezenet_fp16": 2e-2,
    "super_resolution": 1e-3,
    "tiny_gpt2_ort_contrib": 1e-3,
    "ultraface_rfb320": 1e-3,
}


def finished(path, feeds):
    session = Session.open(path)
    session.settle()
    machine = session.machine(feeds, fallback=False)
    machine.finish()
    return session.snapshot.analysis, machine


@pytest.mark.parametrize("name", TOLERANCES)
def test_results_and_every_layout(name):
    path = corpus_file(f"onnx/{name}.onnx")
    feeds = arrays_beside(path, "inputs")
    analysis, machine = finished(path, feeds)
    assert_matches(machine.outputs(), arrays_beside(path, "expected"), TOLERANCES[name])
    sizes = {
        str(dim): size
        for tensor, value in feeds.items()
        for dim, size in zip(analysis.layout(tensor).shape, value.shape, strict=True)
        if isinstance(dim, Expr)
    }
    for tensor in analysis.graph.topology.producer:
        assert fits(analysis.layout(tensor), machine.tensor(tensor), sizes), tensor


def test_the_voice_detectors_other_branch():
    path = corpus_file("onnx/silero_vad.onnx")
    feeds = {"input": noise(3, 288) / 4, "state": noise(2, 3, 128), "sr": np.array(8000)}
    assert_matches(finished(path, feeds)[1].outputs(), run_onnxruntime(path, feeds))


def _single_nodes():
    folder = Path(os.environ.get("OPSCOPE_CORPUS", "absent")) / "operators"
    return sorted(file.name for file in folder.glob("*") if file.suffix in (".onnx", ".xml"))


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", _single_nodes() or ["none"])
def test_single_nodes_at_the_edges_of_their_definitions(name, optimize):
    path = corpus_file(f"operators/{name}")
    ws, expected = Workspace.open(path), arrays_beside(path, "expected")
    # That file leaves open the length of an offset, which has to be 1.
    pinned = ["RotaryEmbedding 'node' works only if n is 1"] * (name == "rotary_open_offset.onnx")
    assert [problem.message for problem in ws.problems] == pinned
    outputs = ws.run(arrays_beside(path, "inputs"), optimize=optimize, fallback=False)
    for tensor, want in expected.items():
        np.testing.assert_allclose(outputs[tensor], want, 5e-3, 5e-3, strict=True)
