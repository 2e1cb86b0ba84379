import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QDialog, QLineEdit

from tests.support import user as do


@pytest.fixture
def editor(ui, model):
    do.click_tensor(ui, "w")
    ui.press("Ctrl+E")
    return ui.window.findChild(QDialog, "constant_editor")


def values(ui, name="w"):
    return ui.document.snapshot.model.graph.constants[name].array


def type_in_cell(ui, editor, row, column, text):
    table = editor.table
    ui.click(table.viewport(), table.visualRect(table.model().index(row, column)).center())
    QTest.keyClick(table, Qt.Key.Key_F2)
    (field,) = (w for w in table.findChildren(QLineEdit) if w.isVisible())
    QTest.keyClicks(field, text)
    QTest.keyClick(field, Qt.Key.Key_Return)
    ui.wait()


def test_a_typed_value_is_an_edit_and_nonsense_is_refused(ui, editor):
    type_in_cell(ui, editor, 1, 2, "-0.5")
    assert values(ui)[1, 2] == -0.5
    type_in_cell(ui, editor, 0, 0, "many")
    assert "many" in editor.refusal.text() and len(ui.document.snapshot.edits) == 1
    ui.press("Ctrl+Z")
    assert editor.table.model().index(1, 2).data() == "5.0"


def test_filling_loading_and_changing_shape_and_type(ui, editor, tmp_path):
    ui.click(editor.buttons["one"])
    np.testing.assert_array_equal(values(ui), np.ones((3, 3)))
    np.save(tmp_path / "eye.npy", np.eye(3))
    ui.click(editor.buttons["load"])
    do.choose_file(ui, tmp_path / "eye.npy")
    assert values(ui).dtype == np.float32 and values(ui).tolist() == np.eye(3).tolist()
    ui.type_into(editor.shape, "3, 4")
    assert values(ui).tolist() == np.eye(3, 4).tolist() and "second" in do.errors(ui)[0]
    QTest.keyClick(editor.dtype, Qt.Key.Key_Down)
    ui.wait()
    assert values(ui).dtype.name == editor.dtype.currentText() != "float32"


def test_a_shared_weight_names_its_readers_and_is_copied_for_one(ui, editor):
    assert "first, second" in editor.shared.text()
    ui.click(editor.buttons["unshare"])
    ui.click(editor.buttons["zero"])
    assert do.node(ui, "first").inputs[1] == "w_copy" and not editor.shared.isVisible()
    assert not values(ui, "w_copy").any() and values(ui).any()
