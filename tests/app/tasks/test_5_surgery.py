"""Cut off a detector's post-processing, normalise its input, save, export and run elsewhere."""

import shutil

import numpy as np
import onnx

from opscope.engine import Workspace
from tests.support import stand_ins
from tests.support import user as do
from tests.support.corpus import assert_matches, corpus_file
from tests.support.models import run_onnxruntime


def test_surgery(ui, tmp_path):
    source = corpus_file("onnx/ultraface_rfb320.onnx")
    ui.open(path := shutil.copyfile(source, tmp_path / "faces.onnx"))
    graph = ui.document.snapshot.model.graph
    # The first two Concat nodes gather the raw scores and box offsets of all four heads.
    heads = [n for n in graph.sorted_nodes() if n.type == "Concat" and len(n.inputs) == 4]
    assert len(heads) == 2
    ui.click_node(heads[0].label)
    do.add_to_selection(ui, heads[1].label)
    do.from_context_menu(ui, "Cut off everything after")

    do.click_tensor(ui, "input")
    ui.press("Ctrl+K")
    do.type_text(ui, "power")
    ui.type_into(ui.find("attribute:scale"), str(1 / 128))
    ui.type_into(ui.find("attribute:shift"), str(-127 / 128))
    (problem,) = ui.document.snapshot.problems
    assert "other runtimes will refuse" in problem.message
    ui.press("Ctrl+S")
    ui.press("Ctrl+Alt+S")
    do.choose_file(ui, exported := tmp_path / "standard.onnx")

    assert ui.document.snapshot.path == path and not ui.document.snapshot.modified
    assert "Power" in {node.op_type for node in onnx.load(path).graph.node}
    onnx.checker.check_model(exported, full_check=True)
    types = {(node.domain, node.op_type) for node in onnx.load(exported).graph.node}
    assert {domain for domain, _ in types} == {""} and types.isdisjoint(
        {("", "Softmax"), ("", "Exp")}
    )

    pixels = np.random.default_rng(0).integers(0, 256, (1, 3, 240, 320)).astype(np.float32)
    got = run_onnxruntime(exported, {"input": pixels})
    assert_matches(Workspace.open(path).run({"input": pixels}), got)
    original, names = onnx.load(source), [head.outputs[0] for head in heads]
    original.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    expected = run_onnxruntime(original, {"input": (pixels - 127) / 128})
    assert_matches(got, {name: expected[name] for name in names}, 1e-5)


def test_surgery_on_a_generated_model(ui, tmp_path):
    ui.open(path := stand_ins.network(tmp_path))
    original = onnx.load(path)
    ui.click_node("relu1")
    do.from_context_menu(ui, "Cut off everything after")
    do.click_tensor(ui, "x")
    ui.press("Ctrl+K")
    do.type_text(ui, "power")
    ui.type_into(ui.find("attribute:scale"), "2")
    ui.press("Ctrl+Alt+S")
    do.choose_file(ui, exported := tmp_path / "standard.onnx")

    got = run_onnxruntime(exported, stand_ins.FEEDS)
    original.graph.output.append(onnx.helper.make_empty_tensor_value_info("relu1"))
    expected = run_onnxruntime(original, {"x": 2 * stand_ins.FEEDS["x"]})
    assert list(got) == ["relu1"]
    assert_matches(got, {"relu1": expected["relu1"]}, 1e-5)
