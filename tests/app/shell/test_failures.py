"""The window offers the report on a fault of Opscope's own."""

from PySide6.QtWidgets import QApplication

from opscope.app.shell.crash_report import CrashReport
from opscope.engine.ops.convolution.conv import Conv
from opscope.resources import sample_path


def copied_report(ui):
    report = ui.window.findChild(CrashReport)
    assert report.isVisible() and "failures.log" in report.summary.text()
    ui.click(report.copy_button)
    assert ui.crashes.pop().node in report.summary.text()
    return QApplication.clipboard().text()


def test_a_typo_in_a_rule_is_listed_with_its_report(ui, monkeypatch):
    monkeypatch.setattr(Conv, "infer", lambda self, x, *others: x.shpae)
    ui.open(sample_path("digits"))
    ui.window.docks["Problems"].show()
    ui.window.docks["Problems"].raise_()
    ui.wait()
    ui.click(ui.find("report"))
    assert "x.shpae" in copied_report(ui)


def test_a_typo_in_a_computation_stops_the_run_with_its_report(ui, monkeypatch):
    monkeypatch.setattr(Conv, "run", lambda self, ctx, x, *others: x.shpae)
    ui.open(sample_path("digits"))
    ui.press("F5")
    assert "x.shpae" in copied_report(ui)
