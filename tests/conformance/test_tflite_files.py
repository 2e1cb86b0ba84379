"""Saving, exporting and comparing the real TFLite models."""

import zipfile

import numpy as np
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
