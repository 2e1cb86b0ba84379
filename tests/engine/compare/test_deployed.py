"""The run of the file itself in another runtime."""

import numpy as np
import pytest

from opscope.engine import Workspace
from opscope.engine.compare.runtimes import deployed, onnx_runtime
from opscope.engine.compare.runtimes.process import RefusalError, RuntimeProcess
from opscope.engine.compare.runtimes.record import ProviderError
from opscope.resources import sample_path
from tests.support.cli import opscope
from tests.support.deployed_models import between_quantisers, written

DIGITS = sample_path("digits")


def against(model, runtime="onnxruntime", *more):
    return opscope("compare", model, "--against", runtime, *more, "--json")


def said(outcome):
    return " ".join(outcome.json["verdict"])


def tamper(monkeypatch, change):
    """`change(answer, level, exposed)` gives what the runtime is to have answered."""
    run = RuntimeProcess.run

    def tampered(self, model, feeds, level=None, **more):
        answer = run(self, model, feeds, "disabled", **more)
        level = (self.deployment.level if level is None else level) or "all"
        return change(answer._replace(tensors=dict(answer.tensors)), level, more.get("exposed"))

    monkeypatch.setattr(RuntimeProcess, "run", tampered)


def test_a_float_layer_that_the_runtime_quantises_is_reported_with_its_level(tmp_path):
    path = between_quantisers(tmp_path / "m.onnx", outlier=300)
    outcome = against(path)
    assert (outcome.status, outcome.json["outputs_agree"]) == (1, False)
    assert outcome.json["first_difference"] is None
    assert outcome.json["cause"] == ["conv", "d", "q2"]
    assert "at level 'basic'" in said(outcome) and "WeightBiasQuantization" in said(outcome)
    assert against(path, "onnxruntime", "--level", "disabled").status == 0


def test_the_same_rewrite_within_tolerance_is_a_note(tmp_path):
    outcome = against(between_quantisers(tmp_path / "m.onnx"))
    assert outcome.status == 0
    assert "From level 'basic'" in said(outcome) and "'conv' (Conv)" in said(outcome)


def test_sound_models_raise_no_alarm(tmp_path):
    int8 = between_quantisers(tmp_path / "m.onnx", quantised_weights=True)
    for model, runtime in ((int8, "onnxruntime"), (DIGITS, "onnxruntime"), (DIGITS, "openvino")):
        outcome = against(model, runtime)
        assert (outcome.status, outcome.json["outputs_agree"]) == (0, True)
        assert "ran the file itself at its defaults" in said(outcome)
        assert "From level" not in said(outcome)


def test_a_file_that_the_runtime_refuses_is_a_finding_with_a_cure(tmp_path):
    ws = Workspace.open(DIGITS)
    ws.insert_node("Power", "image", attributes={"scale": 2.0}, name="twice")
    ws.save(tmp_path / "m.onnx")
    outcome = against(tmp_path / "m.onnx")
    assert (outcome.status, outcome.json["cause"]) == (1, ["twice"])
    assert "--standard" in outcome.json["verdict"][0]
    ws.save(tmp_path / "standard.onnx", standard=True)
    assert against(tmp_path / "standard.onnx").status == 0


def test_a_crash_in_one_optimisation_is_bisected(monkeypatch):
    def change(answer, level, exposed):
        if level in ("extended", "all"):
            raise RefusalError("ONNX Runtime crashed: Segmentation fault")
        return answer

    tamper(monkeypatch, change)
    outcome = against(DIGITS)
    assert outcome.status == 1
    assert "Segmentation fault" in said(outcome) and "at level 'extended'" in said(outcome)


@pytest.mark.parametrize(
    ("narrow", "wide", "status", "words"),
    [
        (lambda y: y * 1.03, 1, 0, "computes in bfloat16"),
        (lambda y: y + 0.2 * (np.arange(y.size) == 7), 1, 0, "overall, which is rounding"),
        (lambda y: y * 1.5, 1, 1, "it computes in bfloat16 by default"),
        (lambda y: y * 1.03, 1.03, 1, "even at level 'disabled'"),
    ],
)
def test_narrow_numbers_are_named_and_hide_no_fault(
    tmp_path, monkeypatch, narrow, wide, status, words
):
    def change(answer, level, exposed):
        y = answer.tensors["y"]
        if level == "all":
            return answer._replace(precision="bfloat16", tensors={"y": narrow(y).astype(y.dtype)})
        return answer if exposed else answer._replace(tensors={"y": y * wide})

    tamper(monkeypatch, change)
    path = written(tmp_path / "m.onnx", "g (float[500] x) => (float[500] y) { y = Tanh(x) }")
    outcome = against(path, "openvino")
    assert outcome.status == status and words in said(outcome)


@pytest.mark.parametrize(("error", "count", "status"), [(0.07, 3, 0), (0.2, 3, 1), (0.07, 1500, 1)])
def test_a_few_flipped_codes_are_no_fault(tmp_path, monkeypatch, error, count, status):
    def change(answer, level, exposed):
        y = answer.tensors["y"].copy()
        y.flat[:count] += error * abs(y).max() * (level == "all")
        return answer._replace(tensors={**answer.tensors, "y": y})

    tamper(monkeypatch, change)
    monkeypatch.setattr(deployed.Search, "shrink", lambda *_: None)
    outcome = against(between_quantisers(tmp_path / "m.onnx", quantised_weights=True))
    assert outcome.status == status and ("round the other way" in said(outcome)) != status


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--against onnxruntime --provider Quantum", "has no provider 'Quantum' here, only"),
        ("--against openvino --provider AUTO:QPU,CPU", "has no device 'QPU' here"),
        ("--against openvino --level basic", "has no level 'basic', only disabled, all"),
        ("--against tensorflow", "none of the runtimes: onnxruntime, openvino"),
        ("other.onnx --level basic", "need --against"),
    ],
)
def test_what_is_not_there_is_an_error(options, words):
    outcome = opscope("compare", DIGITS, *options.split())
    assert outcome.status == 2 and words in outcome.err


def test_a_provider_that_takes_no_node_is_an_error():
    import onnxruntime

    if "AzureExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("this build has no provider that leaves a plain model to the CPU")
    outcome = opscope("compare", DIGITS, "--against", "onnxruntime", "--provider", "azure")
    assert outcome.status == 2 and "ran them all on the CPU" in outcome.err


def test_a_provider_that_leaves_work_to_the_cpu_is_found_out():
    def events(*providers):
        return [
            {"name": f"{i}_kernel_time", "args": {"provider": x}} for i, x in enumerate(providers)
        ]

    assert not onnx_runtime._answer("GPU", events("GPU")).notes
    assert (
        "1 of 2 kernels ran on the CPU" in onnx_runtime._answer("GPU", events("GPU", "CPU"))[3][0]
    )
    with pytest.raises(ProviderError, match="none of the nodes"):
        onnx_runtime._answer("GPU", events("CPU", "CPU"))
