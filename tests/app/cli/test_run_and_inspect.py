import shutil

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from opscope.resources import SAMPLES, sample_path
from tests.support.cli import opscope
from tests.support.models import doubling_loop, make_model, run_onnxruntime

DIGITS = sample_path("digits")
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


@pytest.mark.parametrize("flags", [(), ("--optimize",), ("--all", "--no-fallback")])
def test_run_saves_what_onnxruntime_computes(flags, tmp_path):
    inputs, out = DIGITS.with_suffix(".inputs.npz"), tmp_path / "out.npz"
    outcome = opscope("run", DIGITS, "--inputs", inputs, "--save", out, "--json", *flags)
    assert outcome.status == 0 and outcome.json["stopped_at"] is None
    want = run_onnxruntime(DIGITS, dict(np.load(inputs)))["probabilities"]
    np.testing.assert_allclose(np.load(out)["probabilities"], want, atol=1e-5)
    assert (len(np.load(out)) > 1) == ("--all" in flags)


@pytest.mark.parametrize("stem", SAMPLES)
def test_an_input_that_is_not_given_gets_sample_data(stem):
    outcome = opscope("run", sample_path(stem))
    assert outcome.status == 0 and "seeded sample data for" in outcome.out


def test_the_stop_on_nan_names_the_node_its_elements_and_their_sources():
    model = sample_path("planted_nan")
    inputs = model.with_suffix(".inputs.npz")
    outcome = opscope("run", model, "--inputs", inputs, "--stop-on", "nonfinite", "--json")
    assert (outcome.status, outcome.json["stopped_at"]) == (1, "deviation")
    element = outcome.json["stop"]["elements"][0]
    assert float(element["inputs"]["add_epsilon"]) < 0


@pytest.mark.parametrize("shape", ["4,1,28,28", "4x1x28x28", "[4, 1, 28, 28]"])
def test_inspect_sets_the_shape_first(shape):
    report = opscope("inspect", DIGITS, "--shape", f"image={shape}", "--json").json
    assert report["tensors"]["probabilities"]["dims"] == [4, 10]
    assert set(report["nodes"][0]) >= {"name", "type", "inputs", "outputs"}


def test_an_error_in_the_graph_is_a_finding():
    outcome = opscope("inspect", DIGITS, "--shape", "image=1,3,28,28", "--json")
    assert outcome.status == 1 and outcome.json["problems"][0]["severity"] == "error"


@pytest.mark.parametrize("command", ["inspect", "run"])
@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("missing.onnx", None, "o such file"),
        ("empty.onnx", b"", "empty"),
        ("cut.onnx", DIGITS.read_bytes()[:5000], "truncated"),
        ("notes.onnx", b"Dear diary, today I trained a network.", "not"),
        ("pointer.onnx", LFS_POINTER, "LFS"),
        ("model.pt", b"PK\x03\x04" + bytes(26) + b"archive/data.pkl", "torch.onnx.export"),
        ("model.h5", b"\x89HDF\r\n\x1a\n" + bytes(40), "model.export"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line(command, name, contents, cause, tmp_path):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    outcome = opscope(command, tmp_path / name)
    (line,) = outcome.err.splitlines()
    assert (outcome.status, outcome.out) == (2, "") and name in line and cause in line


def test_awkward_paths_in_a_read_only_folder(tmp_path):
    folder = tmp_path / "мои модели 模型"
    folder.mkdir()
    shutil.copy(DIGITS, folder / "My Digits.ONNX")
    folder.chmod(0o555)
    try:
        assert opscope("run", folder / "My Digits.ONNX").status == 0
        assert len(list(folder.iterdir())) == 1
    finally:
        folder.chmod(0o755)


@pytest.mark.parametrize("command", ["inspect", "run"])
def test_names_cannot_drive_the_terminal(command, tmp_path):
    name = "\x1b[2J[red]y"
    model = make_model([make_node("Relu", ["x"], [name], name=name)], {"x": [2]}, [name])
    onnx.save(model, tmp_path / "a.onnx")
    out = opscope(command, tmp_path / "a.onnx").out
    assert "\x1b" not in out and "[red]y" in out


def test_version_and_help():
    assert opscope("--version").out.startswith("opscope 0.")
    assert "opscope run model.onnx" in opscope("--help").out


@pytest.mark.parametrize("flags", [(), ("--optimize",)])
def test_the_time_limit_ends_an_endless_loop(flags, tmp_path):
    onnx.save(doubling_loop(2**62), path := tmp_path / "endless.onnx")
    outcome = opscope("run", path, "--time-limit", 0.2, *flags)
    assert outcome.status == 2 and "the time limit of 0.2 s ran out at '" in outcome.err


def test_the_time_limit_leaves_a_quicker_run_alone():
    assert opscope("run", DIGITS, "--time-limit", 600).out == opscope("run", DIGITS).out != ""
    assert "more than 0 seconds" in opscope("run", DIGITS, "--time-limit", 0).err
