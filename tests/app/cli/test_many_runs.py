"""`opscope run` over folders, chunks and steps."""

import json
import wave

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from PIL import Image

from opscope.app.cli.parser import run_command_line
from tests.support.corpus import corpus_file
from tests.support.models import make_model


@pytest.fixture
def run(tmp_path, capsys):
    """Gives the JSON report, with what was saved under `saved`."""

    def call(model, *options, status=0):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, model := tmp_path / "model.onnx")
        out = tmp_path / "out.npz"
        arguments = ["run", model, "--save", out, "--json", *options]
        got, printed = run_command_line(list(map(str, arguments))), capsys.readouterr()
        assert got == status, printed.err
        if status == 2:
            return printed.err
        return json.loads(printed.out) | {"saved": dict(np.load(out)) if out.exists() else {}}

    return call


def unary(kind, shape):
    return make_model([make_node(kind, ["x"], ["y"], "node")], {"x": shape}, ["y"])


def summing(state="state", following="stateN"):
    nodes = [
        make_node("ReduceSum", ["x"], ["y"]),
        make_node("Add", [state, "y"], [following]),
    ]
    return make_model(nodes, {"x": [1, "n"], state: [1, 3]}, ["y", following])


def write_wav(path, samples, rate=8000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.int16(np.asarray(samples) * 32768).tobytes())
    return path


def folder_of(folder, arrays):
    folder.mkdir()
    for index, array in enumerate(arrays):
        np.save(folder / f"{index:02}.npy", np.float32(array))
    return folder


def test_a_folder_gives_a_run_for_each_file_that_can_be_read(run, tmp_path):
    folder = folder_of(tmp_path / "in", arrays := np.arange(12).reshape(3, 4))
    (folder / "01 notes.txt").write_text("hello")
    (folder / ".DS_Store").write_text("hidden")
    report = run(unary("Neg", [4]), "--input", f"x={folder}")
    assert report["runs"] == 3 and report["text"] is None
    assert list(report["skipped"]) == [str(folder / "01 notes.txt")]
    np.testing.assert_array_equal(report["saved"]["y"], -arrays)
    found = report["outputs"]["y"]
    assert found["dims"] == [3, 4]
    assert (found["mean"], found["std"]) == pytest.approx((-arrays.mean(), arrays.std()))


def test_outputs_whose_sizes_differ_keep_the_last(run, tmp_path):
    folder = folder_of(tmp_path / "in", [[1, 2], [3], [4, 5]])
    assert run(unary("Neg", ["n"]), "--input", f"x={folder}")["saved"]["y"].tolist() == [-4, -5]


def test_a_stop_names_its_run(run, tmp_path):
    folder = folder_of(tmp_path / "in", [[1], [4], [-1], [9]])
    report = run(unary("Sqrt", [1]), "--input", f"x={folder}", "--stop-on", "nonfinite", status=1)
    assert report["stop"]["run"] == 2 and "run 3 (02.npy)" in report["stop"]["message"]


@pytest.mark.parametrize(
    "names", [("state", "stateN"), ("h0", "hn"), ("cache_in", "cache_out"), ("input_3", "stack")]
)
def test_chunks_carry_an_evident_state(run, tmp_path, names):
    sound = write_wav(tmp_path / "a.wav", samples := np.arange(11) / 16)
    report = run(summing(*names), "--input", f"x={sound}", "--chunk", 4, "--hop", 3)
    sums = [samples[start : start + 4].sum() for start in (0, 3, 6)]
    np.testing.assert_array_equal(report["saved"][names[1]][:, 0, 0], np.cumsum(sums))


def test_each_recording_of_a_folder_starts_afresh(run, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in "ab":
        write_wav(folder / f"{name}.wav", [0.25] * 4)
    saved = run(summing(), "--input", f"x={folder}", "--chunk", 2)["saved"]
    assert saved["stateN"][:, 0, 0].tolist() == [0.5, 1, 0.5, 1]


def test_steps_carry_only_what_is_evident_or_asked_for(run):
    options = ("--value", "x=1,2", "--steps", 3)
    assert run(unary("Neg", [2]), *options)["saved"]["y"][:, 0].tolist() == [-1, -1, -1]
    saved = run(unary("Neg", [2]), *options, "--carry", "y=x")["saved"]
    assert saved["y"][:, 0].tolist() == [-1, 1, -1]
    assert run(summing(), *options, "--carry", "none")["carried"] == {}
    assert "no output 'z'" in run(unary("Neg", [2]), *options, "--carry", "z=x", status=2)


@pytest.mark.parametrize(
    ("shape", "text", "expected"),
    [
        ([3], "0.5,1,-2", [0.5, 1, -2]),
        ([3], "[0.5, 1, -2]", [0.5, 1, -2]),
        ([3], "0.5 1 -2", [0.5, 1, -2]),
        ([2, 2], "7", [[7, 7], [7, 7]]),
        ([2, 2], "1,2,3,4", [[1, 2], [3, 4]]),
        (["a", "b"], "[[1],[2]]", [[1], [2]]),
        (["a", "b"], "1,2", [[1, 2]]),
    ],
)
def test_typed_values(run, shape, text, expected):
    assert run(unary("Identity", shape), "--value", f"x={text}")["saved"]["y"].tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"), [("0,5;1;2", "decimal"), ("1,2", "expects 3"), ("a", "'a'")]
)
def test_typed_values_that_do_not_fit(run, text, cause):
    assert cause in run(unary("Identity", [3]), "--value", f"x={text}", status=2)


def test_a_mean_comes_from_the_options_or_else_the_configuration(run, tmp_path):
    Image.new("RGB", (4, 4), (51, 102, 153)).save(picture := tmp_path / "a.png")
    config = {
        "image_mean": [0.1, 0.2, 0.3],
        "image_std": [0.5] * 3,
        "size": {"height": 2, "width": 3},
    }
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    for options, expected in (
        ((), [0.2, 0.4, 0.6]),
        (("--mean", "0.2", "--std", "1,2,4"), [0, 0.1, 0.1]),
        (("--normalise", "0..255"), [51, 102, 153]),
    ):
        y = run(unary("Identity", [1, 3, "h", "w"]), "--input", f"x={picture}", *options)["saved"][
            "y"
        ]
        assert y.shape == (1, 3, 2, 3)
        np.testing.assert_allclose(y[0, :, 0, 0], expected, atol=1e-5)


def test_audio_is_resampled_and_saved_at_its_rate(run, tmp_path):
    pytest.importorskip("soxr")
    tone = lambda rate: 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate)  # noqa: E731
    sound, out = write_wav(tmp_path / "a.wav", tone(44100), 44100), tmp_path / "out.wav"
    options = ("--input", f"x={sound}", "--rate", 16000, "--chunk", 400, "--save", out)
    run(unary("Identity", [1, "n"]), *options)
    with wave.open(str(out)) as file:
        assert file.getparams()[:4] == (1, 2, 16000, 1600)
        samples = np.frombuffer(file.readframes(1600), np.int16) / 32768
    np.testing.assert_allclose(samples[100:-100], tone(16000)[100:-100], atol=1e-3)


def test_what_is_not_audio_is_not_saved_as_audio(run, tmp_path):
    error = run(unary("Neg", [3, 16, 16]), "--save", tmp_path / "out.wav", status=2)
    assert "no output looks like audio" in error


def test_silero_matches_a_loop_over_onnx_runtime(run):
    model, sound = corpus_file("onnx/silero_vad.onnx"), corpus_file("audio/speech.wav")
    peer = pytest.importorskip("onnxruntime").InferenceSession(model)
    with wave.open(str(sound)) as file:
        samples = np.frombuffer(file.readframes(-1), np.int16) / np.float32(32768)
    state, expected = np.zeros((2, 1, 128), np.float32), []
    for start in range(0, len(samples) - 575, 512):
        feeds = {"input": samples[None, start : start + 576], "state": state, "sr": np.array(16000)}
        output, state = peer.run(None, feeds)
        expected.append(output)
    saved = run(model, "--input", f"input={sound}", "--chunk", 576, "--hop", 512)["saved"]
    np.testing.assert_allclose(saved["output"], expected, atol=1e-4)
