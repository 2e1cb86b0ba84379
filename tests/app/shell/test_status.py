"""The status bar and the banner say only what is true now."""

import onnx
from PySide6.QtWidgets import QLabel

from opscope.resources import sample_path
from tests.support import user as do
from tests.support.gestures import choose
from tests.support.models import doubling_loop


def test_the_nodes_of_a_loop_are_counted_once(ui, tmp_path):
    onnx.save(doubling_loop(9), tmp_path / "loop.onnx")
    ui.open(tmp_path / "loop.onnx")
    ui.press("F5")
    report = ui.window.runner.report
    assert report.computed == len(report.steps) == len(do.labels(ui))
    outer = len(ui.document.snapshot.model.graph.nodes)
    said = [field.text() for field in ui.window.statusBar().findChildren(QLabel)]
    assert any(f" and {report.computed - outer} in subgraphs" in text for text in said)


def test_an_error_goes_with_its_cause(ui):
    ui.open(sample_path("digits"))
    ui.click_node("conv1")
    do.rest(ui)
    ui.press("Del")
    ui.press("F5")
    assert ui.window.banner.message.level == "error"
    ui.click_node("relu1")
    assert do.banner_text(ui)
    ui.press("Ctrl+Z")
    assert not do.banner_text(ui)


def test_the_notice_of_a_stop_goes_when_the_run_starts_again(ui):
    ui.open(sample_path("planted_nan"))
    ui.window.runner.set_breakpoints(nonfinite=True)
    ui.press("F5")
    assert do.banner_text(ui).startswith("Stopped")
    ui.press("Ctrl+Shift+F5")
    assert not do.banner_text(ui)


def test_a_refused_tolerance_is_forgotten_once_it_is_put_right(ui):
    ui.open(sample_path("digits"))
    choose(ui, "Compare", "With the saved version")
    field = ui.window.panels["Compare"].fields["relative"]
    ui.type_into(field, "tight")
    assert "not a tolerance" in do.banner_text(ui)
    ui.type_into(field, "1%")
    assert not do.banner_text(ui)
