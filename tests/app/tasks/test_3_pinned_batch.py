"""Why does batch 4 fail?"""

import pytest

from tests.support.corpus import corpus_file


def set_batch(ui, name, text):
    ui.type_into(ui.find(f"shape:{name}"), text)
    return [p for p in ui.document.snapshot.problems if p.severity == "error"]


def test_the_problem_leads_to_the_constant_and_one_click_fixes_it(ui):
    ui.click(ui.window.welcome.samples["primitives"])
    (problem,) = set_batch(ui, "image", "4x3x64x96")
    panel, graph = ui.window.panels["Problems"], ui.document.snapshot.model.graph
    assert problem.node == "head" and not panel.visibleRegion().isEmpty()

    ui.click_row(panel.table, 0)
    assert {graph.nodes[i].label for i in ui.document.marks.highlighted} == {
        "flatten",
        "squash",
        "head",
    }
    assert [graph.nodes[i].label for i in ui.document.selection.nodes] == ["head"]
    ui.click(ui.find("cause:one_row"))
    assert ui.document.selection.tensor == "one_row"

    ui.click(ui.find("repair"))
    snapshot = ui.document.snapshot
    assert [p for p in snapshot.problems if p.severity == "error"] == []
    assert snapshot.analysis.layout("scores").dims == (4, 4)
    assert not ui.document.marks.highlighted


@pytest.mark.parametrize(
    ("model", "name", "shape"),
    [("mnist_cntk", "Input3", "4, 1, 28, 28"), ("fastestdet", "input.1", "4 3 352 352")],
)
def test_on_a_real_model(ui, model, name, shape):
    ui.open(corpus_file(f"onnx/{model}.onnx"))
    assert set_batch(ui, name, shape)
    ui.click(ui.find("repair"))
    snapshot = ui.document.snapshot
    assert [p for p in snapshot.problems if p.severity == "error"] == []
    assert snapshot.analysis.layout(snapshot.model.graph.outputs[0]).dims[0] == 4
