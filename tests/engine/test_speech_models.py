"""Text to speech, whose output's length depends on the values of its input."""

import numpy as np
import onnx

from opscope.engine import Workspace
from tests.support.corpus import assert_matches, large_model
from tests.support.models import run_onnxruntime

# Piper's phoneme numbers. On random ones it can magnify float32 rounding to 1e-3, in any runtime.
HELLO_WORLD = [20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17]
THIS_IS_A_TEST = [41, 74, 31, 3, 74, 38, 3, 50, 3, 32, 120, 61, 31, 32, 10]


def test_piper_without_noise_matches_onnxruntime():
    workspace = Workspace.open(path := large_model("piper"))
    for phonemes in (HELLO_WORLD, THIS_IS_A_TEST):
        ids = [1, 0, *(x for phoneme in phonemes for x in (phoneme, 0)), 2]
        feeds = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.array([0, 1, 0], np.float32),
        }
        assert_matches(workspace.run(feeds, fallback=False), run_onnxruntime(path, feeds))
    noisy = workspace.run({**feeds, "scales": np.array([0.667, 1, 0.8], np.float32)})
    assert np.isfinite(noisy["output"]).all()


def test_kokoro_matches_onnxruntime_on_both_sides_of_its_excitation():
    """It takes the sine of phases in the thousands, and then the phases of near-empty bins.

    Both magnify rounding errors, so the second half starts from ONNX Runtime's spectrum.
    """
    model = onnx.load(path := large_model("kokoro"))
    nodes = list(model.graph.node)
    sine = next(n for n in nodes if n.op_type == "Sin" and "l_sin_gen" in n.name)
    spectrum = next(n.output[0] for n in nodes if n.op_type == "STFT")
    before = [name for node in nodes[: nodes.index(sine)] for name in node.output if name]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, [*before, spectrum]))
    feeds = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }
    expected = run_onnxruntime(model, feeds)

    debugger = Workspace.open(path).debug(feeds)
    debugger.resume()
    assert debugger.current is None
    assert debugger.tensor("waveform").shape == expected["waveform"].shape
    assert np.isfinite(debugger.tensor("waveform")).all()
    for name in before:
        assert_matches({name: debugger.tensor(name)}, {name: expected[name]})

    debugger.patch(spectrum, expected[spectrum])
    debugger.resume()
    assert_matches({"waveform": debugger.tensor("waveform")}, {"waveform": expected["waveform"]})
