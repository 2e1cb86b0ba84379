"""Profiles, reducing and a runtime's settings, in the window."""

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from opscope.app.editing.prompt import Prompt
from opscope.resources import sample_path
from tests.support.deployed_models import between_quantisers
from tests.support.gestures import answer_file_dialog, choose, selected_labels
from tests.support.user import banner_text, click_banner


def step_down(ui, box, times=1):
    for _ in range(times):
        QTest.keyClick(box, Qt.Key.Key_Down)
    ui.wait()


def prompt(ui):
    (shown,) = (each for each in ui.window.findChildren(Prompt) if each.isVisible())
    return shown


def test_a_profile_fills_steps_and_colours_the_graph(ui):
    ui.open(sample_path("digits"))
    ui.window.show_panel("Steps")
    steps = ui.window.panels["Steps"]
    step_down(ui, steps.source, 2)
    assert ui.document.marks.colouring.title == "Time in ONNX Runtime"
    table = steps.profile_view.table
    ui.click_row(table, 0)
    assert selected_labels(ui) == [table.rows[0].node.label]
    step_down(ui, steps.grouping)
    table = steps.profile_view.table
    ui.click_row(table, [row.name for row in table.rows].index("Conv"))
    assert sorted(selected_labels(ui)) == ["conv1", "conv2"]
    QTest.keyClick(steps.source, Qt.Key.Key_Home)
    assert ui.document.marks.colouring is None and not steps.profile_view.isVisible()


def test_a_missing_provider_leaves_steps_as_it_was(ui):
    ui.open(sample_path("digits"))
    choose(ui, "Compare", "With a runtime's provider or level…")
    ui.type_into(prompt(ui).fields[1], "Quantum")
    assert "no provider 'Quantum'" in banner_text(ui)
    choose(ui, "Run", "Profile in ONNX Runtime")
    assert "no provider 'Quantum'" in banner_text(ui)
    assert ui.window.panels["Steps"].source.currentText() == "This run"


def test_a_reduced_model_opens_on_its_feeds(ui, tmp_path):
    ui.open(between_quantisers(tmp_path / "m.onnx", outlier=300))
    choose(ui, "Compare", "Reduce to a small failing model…")
    answer_file_dialog(tmp_path / "small.onnx")
    QTest.keyClick(prompt(ui), Qt.Key.Key_Return)
    ui.wait(lambda: "Reduced 8 nodes to 3" in banner_text(ui))
    click_banner(ui, "Open it")
    assert len(ui.document.snapshot.model.graph.nodes) == 3
    choose(ui, "Compare", "With ONNX Runtime")
    assert ui.window.panels["Compare"].verdict.text().startswith("The outputs differ")
