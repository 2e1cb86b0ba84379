import onnx

from tests.app.editing.test_coming_back import crash
from tests.support import user as do
from tests.support.rewriting import noise, written
from tests.support.user import labels


def open_cluttered(ui, tmp_path):
    text = """g (float[1,3,6,5] x) => (float[1,2,4,3] y) {
        n = Neg(b) a = Conv(x, w, n) i = Identity(a) y = Softmax<axis=1>(i)}"""
    ui.open(path := written(tmp_path / "m.onnx", text, 11, w=noise(2, 3, 3, 3), b=noise(2)))
    do.rest(ui)
    return path, ui.window.panels["Changes"]


def test_simplify_lists_its_changes_under_a_verdict(ui, tmp_path):
    _, changes = open_cluttered(ui, tmp_path)
    do.from_menu(ui, "Edit", "Model", "Simplify")
    ui.wait(lambda: "agree" in changes.rewrites.verdict.text())
    assert (
        labels(ui) == ["a", "y"] and changes.summary.text() == "Simplify: 2 changes, 2 nodes now."
    )
    assert [row.removed for row in changes.rewrites.table.rows] == [("n",), ("i",)]
    ui.press("Ctrl+Z")
    assert len(labels(ui)) == 4 and not changes.rewrites.isVisible()


def test_the_other_commands_ask_and_apply(ui, tmp_path):
    path, changes = open_cluttered(ui, tmp_path)
    ui.click_node("n")
    do.from_menu(ui, "Edit", "Model", "Fold the selection to its value")
    assert labels(ui) == ["a", "i", "y"]
    do.from_menu(ui, "Edit", "Model", "Change the opset…")
    ui.press("Down")
    ui.press("Down")
    ui.press("Return")
    do.from_menu(ui, "Edit", "Model", "Make an input NHWC or uint8…")
    ui.press("Return")
    ui.press("Return")
    ui.wait(lambda: "agree" in changes.rewrites.verdict.text())
    do.from_menu(ui, "Edit", "Model", "Set metadata…")
    do.type_text(ui, "licence")
    do.type_text(ui, "MIT")
    crash(ui)
    with do.next_start(ui) as second:
        do.click_banner(second, "Recover")
        assert second.document.snapshot.edits == ui.document.snapshot.edits
        assert labels(second) == labels(ui)
        do.from_menu(second, "File", "Save")
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    assert (model.opset_import[0].version, model.metadata_props[0].value) == (13, "MIT")
    assert model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8
