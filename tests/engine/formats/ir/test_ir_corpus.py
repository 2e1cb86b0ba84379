"""Real IR, legacy and denoiser models: opening, running, saving and converting them."""

import shutil

import numpy as np
import onnx
import openvino as ov
import pytest
from lxml import etree

from opscope.engine import Workspace
from opscope.engine.errors import OpscopeError
from opscope.engine.formats.to_onnx.refusal import NotStandardError
from tests.support.cli import opscope
from tests.support.corpus import arrays_beside, assert_matches, corpus_file, large_model
from tests.support.ir_models import assert_sizes_match_ports, noise, run_openvino
from tests.support.models import run_onnxruntime

DETECTORS = [
    "ir/face-detection-adas-0001_v10_fp16.xml",
    "ir/face-detection-retail-0004_v10_fp16.xml",
    "ir/face-detection-retail-0004_v10_int8.xml",
    "legacy/face-detection-adas-0001_v3_fp16.xml",
    "legacy/face-detection-retail-0004_v4_fp16.xml",
    "legacy/face-detection-retail-0005_v6_fp32.xml",
]
STANDARD = [
    "ir/landmarks-regression-retail-0009_v11_fp16.xml",
    "ir/samplenet_v10_fp32.xml",
    "ir/vehicle-attributes-0039_v10_fp32.xml",
    "legacy/crowd-counting_v6_fp32.xml",
    "legacy/deeplabv3_v4_fp16.xml",
    "legacy/face-reidentification-retail-0095_v5_fp16.xml",
    "legacy/head-pose-estimation-adas-0001_v6_fp16.xml",
    "legacy/landmarks-regression-retail-0009_v4_fp32.xml",
    "legacy/samplenet_v2_fp32.xml",
    "legacy/vehicle-attributes-0039_v6_fp32.xml",
    "tza/rt_ldr_alb_nrm.tza",
    "tza/rt_ldr_small.tza",
]
WITHOUT_WEIGHTS = [
    "ir/rm_lstm4f_v10_stateful.xml",
    "legacy/action-recognition-0001-decoder_v6.xml",
    "legacy/googlenet-v1_v6.xml",
    "legacy/license-plate-recognition-0001_v6.xml",
    "legacy/traffic-light-ssd_v6.xml",
]
RUNNABLE = [*DETECTORS, *STANDARD, "ir/summator_v10_stateful.xml"]
EVERY = [*RUNNABLE, *WITHOUT_WEIGHTS, "tza/rt_hdr.tza", "tza/rt_alb_large.tza"]


def detections(rows):
    rows = rows[0, 0, : np.argmax(np.append(rows[0, 0, :, 0], -1) == -1)]
    return rows[rows[:, 2] > 0.3]


def assert_agrees(outputs, expected, name):
    if name in DETECTORS:
        outputs, expected = ({k: detections(x[k]) for k in expected} for x in (outputs, expected))
        assert all(len(rows) for rows in expected.values())
    assert_matches(outputs, expected, 5e-2 if "int8" in name else 1e-3)


def layers_of(path):
    root = etree.parse(path).getroot()
    return {x.get("id"): etree.tostring(x, with_tail=False) for x in root.iterfind("layers/layer")}


def test_the_lists_cover_the_corpus():
    files = (x for kind in ("ir", "legacy", "tza") for x in corpus_file(kind).iterdir())
    assert {f"{x.parent.name}/{x.name}" for x in files if x.suffix in (".xml", ".tza")} == {*EVERY}


@pytest.mark.parametrize("name", EVERY)
def test_opens_with_its_ports_sizes_and_saves_the_same_bytes(name, tmp_path):
    ws = Workspace.open(path := corpus_file(name))
    assert [x.severity for x in ws.problems] == ["warning"] * (name in WITHOUT_WEIGHTS)
    assert_sizes_match_ports(path)
    ws.save(tmp_path / path.name)
    wanted = [x for x in (path, path.with_suffix(".bin")) if x.exists()]
    assert sorted(x.name for x in tmp_path.iterdir()) == sorted(x.name for x in wanted)
    assert all((tmp_path / x.name).read_bytes() == x.read_bytes() for x in wanted)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", RUNNABLE)
def test_matches_its_expected_results(name, optimize):
    path = corpus_file(name)
    outputs = Workspace.open(path).run(arrays_beside(path, "inputs"), optimize)
    assert_agrees(outputs, arrays_beside(path, "expected"), name)


@pytest.mark.parametrize("name", STANDARD)
def test_converted_it_matches_in_onnxruntime(name, tmp_path):
    path, out = corpus_file(name), tmp_path / "out.onnx"
    assert opscope("convert", path, out).status == 0
    onnx.checker.check_model(out, full_check=True)
    assert_matches(
        run_onnxruntime(out, arrays_beside(path, "inputs")), arrays_beside(path, "expected")
    )


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_converts_up_to_its_last_layer(name, tmp_path):
    path, out = corpus_file(name), tmp_path / "out.onnx"
    ws, feeds = Workspace.open(path), arrays_beside(path, "inputs")
    with pytest.raises(NotStandardError, match="DetectionOutput") as caught:
        ws.save(out)
    assert len(caught.value.cut) == 3
    ws.extract(outputs=caught.value.cut)
    ws.save(out)
    assert_matches(run_onnxruntime(out, feeds), ws.run(feeds), 5e-2 if "int8" in name else 1e-3)


@pytest.mark.parametrize("name", [x for x in EVERY if x.endswith(".xml")])
def test_an_edit_leaves_the_other_layers_as_they_were(name, tmp_path):
    ws = Workspace.open(path := corpus_file(name))
    ws.insert_node("Clamp", ws.inputs[0], attributes={"min": -200.0, "max": 200.0}, name="limit")
    ws.save(out := tmp_path / path.name)
    before, after = layers_of(path), layers_of(out)
    assert len(after) == len(before) + 1
    assert before.items() <= after.items()
    again = Workspace.open(out)
    assert (again.inputs, again.outputs, {*again.nodes}) == (ws.inputs, ws.outputs, {*ws.nodes})
    if name in RUNNABLE:
        feeds = arrays_beside(path, "inputs")
        want = run_openvino(out, feeds).values() if name[:2] == "ir" else again.run(feeds).values()
        assert_agrees(ws.run(feeds), dict(zip(ws.outputs, want, strict=True)), name)


@pytest.mark.parametrize("name", WITHOUT_WEIGHTS)
def test_a_run_names_the_missing_weights(name):
    ws = Workspace.open(path := corpus_file(name))
    feeds = {x: np.zeros(ws.layout(x).dims, np.float32) for x in ws.inputs}
    for optimize in (False, True):
        with pytest.raises(OpscopeError, match=f"{path.stem}.bin"):
            ws.run(feeds, optimize)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("ir/face-detection-retail-0004_v10_fp16.xml", (1, 3, 200, 340)),
        ("legacy/face-detection-retail-0004_v4_fp16.xml", (2, 3, 200, 340)),
        ("legacy/face-detection-adas-0001_v3_fp16.xml", (1, 3, 192, 320)),
        ("legacy/crowd-counting_v6_fp32.xml", (1, 1, 96, 128)),
        ("legacy/samplenet_v2_fp32.xml", (5, 3, 32, 32)),
    ],
)
def test_a_new_input_size_is_saved_in_every_port(name, shape, tmp_path):
    ws = Workspace.open(corpus_file(name))
    ws.set_input_shape(ws.inputs[0], shape)
    ws.save(out := tmp_path / "resized.xml")
    again, feeds = Workspace.open(out), {ws.inputs[0]: abs(noise(*shape)) * 100}
    assert not again.problems
    assert again.layout(ws.inputs[0]).dims == shape
    assert_sizes_match_ports(out)
    assert_matches(again.run(feeds), ws.run(feeds))
    if name.startswith("ir"):
        (want,) = run_openvino(out, feeds).values()
        assert_matches(ws.run(feeds), {ws.outputs[0]: want})


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("name", ["resnet50", "minilm", "vit"])
def test_large_models_as_openvino_converts_them(name, half, tmp_path):
    model = ov.convert_model(large_model(name))
    ov.save_model(model, path := tmp_path / "model.xml", compress_to_fp16=half)
    ws = Workspace.open(path)
    feeds = {ws.inputs[0]: noise(2, 3, 224, 224)}
    if name == "minilm":
        words = np.random.default_rng(0).integers(1000, 20000, (2, 19))
        mask = (np.arange(19) < [[19], [12]]).astype(np.int64)
        feeds = {"input_ids": words, "attention_mask": mask, "token_type_ids": 0 * words}
    expected = run_openvino(path, feeds)
    assert not ws.problems
    for optimize in (False, True):
        assert_matches(ws.run(feeds, optimize), expected)
    ws.save(tmp_path / "back.onnx")
    assert_matches(run_onnxruntime(tmp_path / "back.onnx", feeds), expected)
    shutil.rmtree(tmp_path)
