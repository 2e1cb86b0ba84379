"""Comparing with a `torch.nn.Module`. These tests run only where PyTorch is installed."""

import runpy
from pathlib import Path

import pytest

from opscope.engine import OpscopeError, Workspace
from tests.support.corpus import large_model

torch = pytest.importorskip("torch")
EXPORTED = Path(__file__).parent / "exported"
TINY = runpy.run_path(str(EXPORTED / "tiny_net.py"))
FEEDS = {"x": TINY["example"]()}


@pytest.fixture
def net():
    return TINY["TinyNet"].seeded()


def modules_of_cause(ws, verdict):
    return {ws.node(name).module for name in verdict.cause}


@pytest.mark.parametrize("file", ["good.onnx", "traced.onnx"])
def test_a_fault_is_found_in_its_module_and_none_without(net, file):
    ws = Workspace.open(EXPORTED / file)
    verdict = ws.compare(net, FEEDS)
    assert (verdict.outputs_agree, verdict.cause, len(verdict.differences)) == (True, [], 23)
    net.layers[2].dense.bias.data += 0.01
    verdict = ws.compare(net, FEEDS)
    assert modules_of_cause(ws, verdict) == {"layers.2.dense"}
    assert "tiny_net.py:30" in repr(verdict)


def test_the_saved_result_is_compared_without_the_module(net, tmp_path):
    ws = Workspace.open(EXPORTED / "bad.onnx")
    verdict = ws.compare(net, FEEDS)
    verdict.save(tmp_path / "modules.npz")
    assert modules_of_cause(ws, verdict) == {"layers.1.act"}
    assert ws.compare(tmp_path / "modules.npz").to_json()["tensors"] == verdict.to_json()["tensors"]


def test_the_guides_script(net, tmp_path, monkeypatch):
    pytest.importorskip("onnxscript")
    guide = (Path(__file__).parents[3] / "docs" / "guide.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec(guide.partition("```py\n")[2].partition("```")[0], names := {"module": net, **FEEDS})
    assert names["result"].outputs_agree and (tmp_path / "modules.npz").exists()


def test_training_mode_is_warned_of_and_the_module_stays_as_it_was(net):
    before = {name: value.clone() for name, value in net.state_dict().items()}
    draws = torch.get_rng_state()
    with pytest.warns(UserWarning, match="training mode") as warned:
        verdict = Workspace.open(EXPORTED / "good.onnx").compare(net.train(), FEEDS)
    assert warned[0].filename == __file__ and "training mode" in repr(verdict)
    assert all(torch.equal(value, before[name]) for name, value in net.state_dict().items())
    assert torch.equal(torch.get_rng_state(), draws)
    assert all(part.training and not part._forward_hooks for part in net.modules())


def test_a_module_that_fails_says_how_it_was_called_and_keeps_no_hook(net):
    net.head = torch.nn.Linear(5, 3).eval()
    with pytest.raises(OpscopeError, match="TinyNet failed when called with x, by name"):
        Workspace.open(EXPORTED / "good.onnx").compare(net, FEEDS)
    assert not any(part._forward_hooks for part in net.modules())


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_module_runs_in_its_own_type(net, dtype):
    verdict = Workspace.open(EXPORTED / "good.onnx").compare(net.to(dtype), FEEDS)
    assert (verdict.outputs_agree, verdict.cause, net.head.weight.dtype) == (True, [], dtype)


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("name", ["minilm", "resnet", "whisper"])
def test_pretrained_models_from_both_exporters(name, dynamo):
    folder = large_model(name).parent
    pytest.importorskip("transformers")
    from tests.support import torch_models

    module, feeds, path = torch_models.exported(name, dynamo, folder)
    ws = Workspace.open(path)
    verdict = ws.compare(module, feeds)
    assert (verdict.outputs_agree, verdict.differs(), verdict.cause) == (True, False, [])
    assert len(verdict.differences) >= 40
    guilty = "model." + torch_models.MODELS[name][1](module.model)
    found = modules_of_cause(ws, ws.compare(module, feeds))
    assert found and all(module.startswith(guilty) for module in found)
