"""Real TFLite models against the stored results of LiteRT's reference kernels."""

import json
import zlib

import numpy as np
import pytest

from opscope.engine import Workspace
from opscope.engine.editing.signatures import UseSignature
from opscope.engine.session import Session
from tests.support.corpus import arrays_beside, assert_matches, corpus_file

# A computed float is rounded to a code in these, so its last bit can flip one.
ROUNDED = ("dtln_2_dynamic", "kws_dynamic", "lyra_decoder", "yamnet")
EXACT = (
    "basic_pitch", "blazeface_fp16", "dilated_conv", "dtln_1", "hair_segmentation",
    "hey_mycroft_while", "keyword_svdf_int8", "lyra_quantizer", "micro_speech_int8", "mnist_lstm",
    "mnist_lstm_int8", "mobilenet_v1_uint8", "mobilenet_v2_torch_int8", "nnse_lstm_int16",
    "resnet8", "resnet8_int8", "sdpa_composite", "seanet_deconv_int16", "selfie_fp16",
    "ssd_mobilenet_uint8", "toy_llm_kv_cache",
)  # fmt: skip
# LiteRT never writes this unread output of a WHILE, so its checksum is of stale memory.
UNWRITTEN = {"sequential/net/while4"}


def model(name):
    return corpus_file(f"tflite/{name}.tflite")


def assert_results(outputs, expected, name):
    assert_matches(outputs, expected, 5e-2 if name in ROUNDED else 1e-3)
    for key, want in expected.items():
        assert outputs[key].dtype == want.dtype
        if want.dtype.kind in "iu":
            np.testing.assert_array_equal(outputs[key], want)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", EXACT + ROUNDED)
def test_results(name, optimize):
    path = model(name)
    workspace, feeds = Workspace.open(path), arrays_beside(path, "inputs")
    assert not workspace.problems
    assert_results(workspace.run(feeds, optimize=optimize), arrays_beside(path, "expected"), name)
    if path.with_suffix(".expected2.npz").exists():
        outputs = workspace.run(feeds, optimize=optimize)
        assert_results(outputs, arrays_beside(path, "expected2"), name)
    # A later run repeats recorded kernel calls, which must read the new inputs.
    for each in ({key: x if x.dtype == np.int32 else 0 * x for key, x in feeds.items()}, feeds):
        workspace.reset_state()
        outputs = workspace.run(each, optimize=optimize)
    assert_results(outputs, arrays_beside(path, "expected"), name)


def test_checksums():
    paths = sorted(corpus_file("tflite").glob("*.crc.json"))
    assert paths
    for checksums in paths:
        path = model(checksums.name.removesuffix(".crc.json"))
        session = Session.open(path)
        session.settle()
        machine = session.machine(arrays_beside(path, "inputs"))
        machine.finish()
        for name in session.model.graph.topology.producer:
            stated = session.snapshot.analysis.layout(name).shape
            assert stated is None or len(stated) == machine.tensor(name).ndim, name
        names = session.model.graph.origin.names
        wrong = {
            names[int(index)]
            for index, crc in json.loads(checksums.read_text()).items()
            if zlib.crc32(machine.tensor(names[int(index)]).tobytes()) != crc
        }
        assert wrong <= UNWRITTEN, path.name


@pytest.mark.parametrize(
    ("name", "signature"), [("lyra_quantizer", "encode"), ("toy_llm_kv_cache", "signature_2")]
)
def test_other_signatures(name, signature):
    session = Session.open(path := model(name))
    session.apply(UseSignature(signature))
    outputs = Workspace(session).run(arrays_beside(path, f"{signature}.inputs"))
    assert_results(outputs, arrays_beside(path, f"{signature}.expected"), name)


def test_a_file_that_only_tflite_micro_takes():
    workspace = Workspace.open(path := model("person_detect_int8"))
    assert [problem.severity for problem in workspace.problems] == ["warning"]
    outputs = workspace.run(arrays_beside(path, "inputs"))
    for key, want in arrays_beside(path, "expected_micro").items():
        assert np.abs(outputs[key].astype(int) - want).max() <= 3


def test_unknown_operators_open():
    problems = Workspace.open(model("micro_speech_frontend")).problems
    assert problems and all("'Signal" in problem.message for problem in problems)
