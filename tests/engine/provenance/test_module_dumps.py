"""Comparing with arrays that are keyed by modules. None of this needs PyTorch."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from opscope.engine import OpscopeError, Workspace
from opscope.engine.compare.text import spreadsheet_rows
from tests.support.cli import opscope
from tests.support.twins import copy_of

EXPORTED = Path(__file__).parent / "exported"
BAD, DUMP = EXPORTED / "bad.onnx", EXPORTED / "modules.npz"
TANH = 'tiny_net.py:9: return nn.functional.gelu(x, approximate="tanh")'
both_exporters = pytest.mark.parametrize("file", ["good.onnx", "traced.onnx"])


@pytest.fixture
def arrays():
    with np.load(DUMP) as saved:
        return dict(saved)


def compare(file, arrays):
    return Workspace.open(EXPORTED / file).compare(arrays)


def operators(verdict):
    return {found.twin.name: found.node.type for found in verdict.differences}


def as_simple_hooks_keep_them(arrays):
    """The last call of each module, and the first part of its output."""
    kept = {key.removesuffix("[0]").removesuffix("@2"): x for key, x in arrays.items()}
    kept["y"] = kept.pop("forward()")
    return {key: x for key, x in kept.items() if not key.endswith(("@1", "[1]", "(input)"))}


@both_exporters
def test_calls_parts_and_a_fused_batch_norm_find_their_nodes(file, arrays):
    verdict = compare(file, arrays)
    assert (verdict.outputs_agree, verdict.differs(), verdict.cause) == (True, False, [])
    expected = {"stem.bn": "Conv", "stem.relu@1": "Relu", "layers.1[0]": "Add"}
    assert (expected | {"layers.1[1]": "Tanh"}).items() <= operators(verdict).items()
    assert (len(verdict.differences), verdict.unmatched_in_reference) == (23, ["stem.conv"])


@both_exporters
@pytest.mark.parametrize("wrapper", ["", "module.", "_orig_mod.model."])
def test_the_keys_of_simple_hooks_and_of_a_wrapped_model(file, wrapper, arrays):
    kept = as_simple_hooks_keep_them(arrays)
    verdict = compare(file, {k if k in "xy" else wrapper + k: x for k, x in kept.items()})
    assert (verdict.outputs_agree, verdict.differs(), verdict.cause) == (True, False, [])
    assert len(verdict.differences) == 12


@both_exporters
def test_an_output_that_was_overwritten_in_place_is_no_difference(file, arrays):
    verdict = compare(file, arrays | {"stem.bn": arrays["stem.relu@1"]})
    assert (verdict.differs(), verdict.cause) == (False, [])


@both_exporters
def test_a_fault_in_a_fused_convolution_is_not_explained_away(file, arrays):
    ws = Workspace.open(EXPORTED / file)
    (conv,) = ws.find("type:Conv")
    verdict = ws.compare(arrays | {"x": arrays["x"] * 1.05})
    assert verdict.cause == [conv]


@both_exporters
def test_an_input_that_an_exporter_has_merged_away_is_no_twin(file, arrays):
    verdict = compare(file, arrays | {"head(input)": arrays["head(input)"] * 1.5})
    assert (verdict.differs(), verdict.cause) == (False, [])


@both_exporters
def test_a_scale_that_an_exporter_has_moved_to_the_next_module_is_no_difference(file, arrays):
    moved = {key: arrays[key] * 2 for key in ("layers.1.dense(input)", "layers.1.dense")}
    verdict = compare(file, arrays | moved)
    assert (verdict.differs(), verdict.cause) == (False, [])


def test_no_node_is_blamed_for_inputs_that_were_not_saved(arrays, tmp_path):
    ws, x = Workspace.open(EXPORTED / "good.onnx"), arrays.pop("x")
    np.savez(tmp_path / "outputs.npz", **arrays)
    outcome = opscope("compare", EXPORTED / "good.onnx", tmp_path / "outputs.npz", "--json")
    assert (outcome.status, outcome.json["cause"]) == (1, [])
    assert "'x' is not in outputs.npz" in outcome.out
    assert ws.compare(arrays, {"x": x * 1.05}).cause == ws.find("type:Conv")


def test_a_fault_between_modules_is_not_laid_on_the_next_one():
    ws = Workspace.open(EXPORTED / "traced.onnx")
    ws.change_type("/Mul_1", "Add")
    verdict = ws.compare(DUMP)
    assert verdict.cause == ["/Mul_1"] and "Source: tiny_net.py:52" in repr(verdict)


@both_exporters
@pytest.mark.parametrize("hooks", [dict, as_simple_hooks_keep_them])
def test_a_gross_fault_anywhere_leaves_the_pairs_after_it_sound(file, hooks, arrays):
    original = onnx.load(EXPORTED / file)
    for place, node in enumerate(original.graph.node):
        if node.op_type in ("Constant", "Identity"):
            continue
        model = copy_of(original)
        fault = onnx.helper.make_node("Neg", ["before"], node.output, f"{node.name}_fault")
        fault.metadata_props.extend(node.metadata_props)
        model.graph.node[place].output[0] = "before"
        model.graph.node.insert(place + 1, fault)
        assert fault.name in Workspace.open(model).compare(hooks(arrays)).cause


def test_the_cause_has_its_module_and_line_wherever_it_is_told(tmp_path):
    outcome = opscope("compare", BAD, DUMP, "--report", tmp_path / "report.html")
    assert "layers.1.act (WrongGelu)" in outcome.out and f"Source: {TANH}" in outcome.out
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<td>layers.1.act (WrongGelu)<br>" in page and "approximate=&#34;tanh&#34;" in page
    found = opscope("compare", BAD, DUMP, "--json").json
    (gelu,) = found["cause_nodes"]
    assert ([gelu["node"]], gelu["module"]) == (found["cause"], "layers.1.act")
    assert (gelu["class"], gelu["source"]["line"]) == ("WrongGelu", 9)
    titles, *rows = spreadsheet_rows(Workspace.open(BAD).compare(DUMP))
    (row,) = [dict(zip(titles, row, strict=True)) for row in rows if "cause" in row]
    assert (row["module"], row["class"], row["source"]) == ("layers.1.act", "WrongGelu", TANH)


def test_a_saved_result_gives_the_same_verdict(arrays, tmp_path):
    ws, x = Workspace.open(BAD), arrays.pop("x")
    first = ws.compare(arrays, {"x": x})
    first.save(tmp_path / "saved.npz")
    assert ws.compare(tmp_path / "saved.npz").to_json()["tensors"] == first.to_json()["tensors"]
    with pytest.raises(OpscopeError, match=r"must end in \.npz"):
        first.save(tmp_path / "saved.npy")
    with pytest.raises(OpscopeError, match="only a comparison with a PyTorch module"):
        ws.compare(BAD).save(tmp_path / "other.npz")


def test_pytorch_is_not_imported_without_a_module(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('imported')\n")
    code = "import sys; from opscope.engine import Workspace as W; "
    code += "print(W.open(sys.argv[1]).compare(sys.argv[2]).cause)"
    done = subprocess.run(
        [sys.executable, "-c", code, BAD, DUMP], cwd=tmp_path, capture_output=True, text=True
    )
    assert "node_gelu_1" in done.stdout, done.stderr
