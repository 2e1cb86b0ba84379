"""Saving, exporting and comparing the real TFLite models."""

import zipfile

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import OpResolverType

from opscope.engine import Workspace
from tests.conformance.test_tflite_corpus import EXACT, ROUNDED, model
from tests.support.corpus import arrays_beside, assert_matches, corpus_file
from tests.support.tflite_peer import assert_saves, exported, in_litert

MEDIAPIPE = ("hair_segmentation", "selfie_fp16")  # which only XNNPACK runs


def test_unedited_saves(tmp_path):
    paths = sorted(corpus_file("tflite").glob("*.tflite"))
    assert len(paths) >= 27
    for path in paths:
        Workspace.open(path).save(tmp_path / path.name)
        assert (tmp_path / path.name).read_bytes() == path.read_bytes(), path.name


@pytest.mark.parametrize("name", EXACT + ROUNDED)
def test_an_edited_save_gives_litert_the_same_model(name, tmp_path):
    workspace, feeds = Workspace.open(path := model(name)), arrays_beside(path, "inputs")
    given = [feeds[key] for key in workspace.inputs]
    for key, tensor in workspace._session.model.graph.constants.items():
        workspace.set_tensor(key, tensor.array) if tensor.size > 500 else None
    workspace.remove_unused()
    left = [feeds[key] for key in workspace.inputs]
    workspace.rename_tensor(workspace.inputs[0], "renamed")
    workspace.save(saved := tmp_path / path.name)
    resolver = OpResolverType.AUTO if name in MEDIAPIPE else OpResolverType.BUILTIN_REF
    np.testing.assert_equal(in_litert(saved, left, resolver), in_litert(path, given, resolver))
    assert zipfile.is_zipfile(saved) == zipfile.is_zipfile(path)


def test_custom_options(tmp_path):
    workspace = Workspace.open(path := model("ssd_mobilenet_uint8"))
    workspace.set_attribute(workspace.nodes[-1], "max_detections", 4)
    outputs = assert_saves(workspace, tmp_path / path.name, arrays_beside(path, "inputs"))
    assert outputs[workspace.outputs[0]].shape == (1, 4, 4)
    workspace = Workspace.open(path := model("selfie_fp16"))
    (node,) = (node for node in workspace.nodes if "TransposeBias" in node)
    workspace.set_attribute(node, "padding", "VALID")
    feeds = arrays_beside(path, "inputs")
    assert_saves(workspace, tmp_path / path.name, feeds, 1e-3, resolver=OpResolverType.AUTO)


@pytest.mark.parametrize(
    ("name", "transposes"),
    [("resnet8", 1), ("blazeface_fp16", 5), ("dtln_1", 0), ("selfie_fp16", 1), ("basic_pitch", 2)],
)
def test_an_export_matches_in_onnx_runtime(name, transposes, tmp_path):
    path = model(name)
    feeds = arrays_beside(path, "inputs")
    outputs, counts = exported(Workspace.open(path), tmp_path / "model.onnx", feeds)
    assert_matches(outputs, arrays_beside(path, "expected"))
    assert counts["Transpose"] == transposes  # at the inputs and the outputs


@pytest.mark.parametrize("name", ["resnet8_int8", "mobilenet_v1_uint8", "mobilenet_v2_torch_int8"])
def test_a_quantised_export_is_qdq(name, tmp_path):
    path = model(name)
    feeds = arrays_beside(path, "inputs")
    outputs, counts = exported(Workspace.open(path), tmp_path / "model.onnx", feeds)
    assert counts["Transpose"] <= 1 and counts["QuantizeLinear"] >= counts["Conv"] > 0
    for key, want in arrays_beside(path, "expected").items():
        assert outputs[key].dtype == want.dtype
        assert np.abs(outputs[key].astype(int) - want).max() <= 12  # LiteRT's kernels differ by 11


def test_an_lstm_against_one_that_is_spelled_out():
    source = corpus_file("onnx/dtln_keras_lstm.onnx")
    for ours, theirs in ((source, model("dtln_1")), (model("dtln_1"), source)):
        verdict = Workspace.open(ours).compare(theirs, arrays_beside(ours, "inputs"))
        assert verdict.outputs_agree and not verdict.differs() and not verdict.cause
        ends = {name for found in verdict.differences for name in (found.tensor, found.twin.name)}
        assert {"lstm_4_Y", "lstm_4_Y_c", "lstm_5_Y", "lstm_5_Y_c", "biased_tensor_name"} <= ends


@pytest.mark.parametrize("names", [("resnet8", "resnet8_int8"), ("resnet8_int8", "resnet8")])
def test_float_against_int8_ranks_the_layers(names):
    ours, theirs = map(model, names)
    verdict = Workspace.open(ours).compare(theirs, arrays_beside(ours, "inputs"))
    assert verdict.outputs_agree and len(verdict.ranking) == 15  # RESHAPE adds no error
    own = [found.own.overall for found in verdict.ranking]
    assert own == sorted(own, reverse=True) and own[0] < 0.05
    assert verdict.ranking[0].node.type == "FULLY_CONNECTED"


@pytest.mark.parametrize("place", [0, 7, 18, 31])
def test_a_fault_in_an_export_is_found(place, tmp_path):
    workspace = Workspace.open(path := model("blazeface_fp16"))
    workspace.save(export := tmp_path / "model.onnx")
    proto = onnx.load(export)
    node = [node for node in proto.graph.node if node.op_type == "Conv"][place]
    faulty = Workspace.open(export)
    faulty.set_tensor(node.input[1], faulty.constant(node.input[1]) * np.float32(1.05))
    feeds = arrays_beside(path, "inputs")
    assert not workspace.compare(export, feeds).differs()
    assert workspace.compare(faulty, feeds).cause == [node.name]
    assert faulty.compare(path, feeds).cause == [f"{node.name}/Transpose"] * (not place) + [
        node.name
    ]


@pytest.mark.parametrize(
    ("name", "agrees"),
    [("mobilenet_v1_uint8", True), ("mobilenet_v2_torch_int8", True), ("lyra_decoder", False)],
)
def test_litert_only_rounds_otherwise(name, agrees):
    verdict = Workspace.open(path := model(name)).compare("litert", arrays_beside(path, "inputs"))
    assert (verdict.outputs_agree, verdict.cause) == (agrees, [])
    assert "differs by rounding, and not by a fault" in str(verdict)


@pytest.mark.parametrize("name", ["hair_segmentation", "hey_mycroft_while", "lyra_quantizer"])
def test_litert_agrees_on_floats(name):
    workspace = Workspace.open(model(name))
    for signature in workspace.signatures[1:]:
        workspace.use_signature(signature)
    verdict = workspace.compare("litert")
    assert not verdict.differs() and len(verdict.differences) > 20


def test_an_export_that_only_rounds_otherwise(tmp_path):
    workspace = Workspace.open(path := model("mobilenet_v1_uint8"))
    workspace.save(tmp_path / "model.onnx")
    export, feeds = Workspace.open(tmp_path / "model.onnx"), arrays_beside(path, "inputs")
    for verdict in (workspace.compare(export, feeds), export.compare(workspace, feeds)):
        assert not verdict.cause and "the difference is rounding" in str(verdict)
    node = workspace._session.model.locate("CONV_2D#10")[1]
    workspace.set_tensor(node.inputs[2], workspace.constant(node.inputs[2]) * 9 // 10)
    assert workspace.compare(export, feeds).cause == [node.label]
