"""The frame around the panels: opening, help, themes and faults."""

import configparser
import shlex
import subprocess
import sys
from collections import Counter

import pytest
from PySide6.QtWidgets import QApplication

from opscope.app.assembly import build_window
from opscope.app.shell.command_palette import CommandPalette
from opscope.app.shell.crash_report import CrashReport
from opscope.app.theme import theme
from opscope.resources import SAMPLES, sample_path
from tests.support.cli import opscope
from tests.support.window import Driver

BAD_FILES = {
    "missing.onnx": None,
    "empty.onnx": b"",
    "truncated.onnx": sample_path("primitives").read_bytes()[:900],
    "letter.onnx": b"Dear reader, this is no model.\n",
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_one_line_and_leaves_the_open_model(ui, tmp_path, name):
    if BAD_FILES[name] is not None:
        (tmp_path / name).write_bytes(BAD_FILES[name])
    outcome = opscope("inspect", tmp_path / name)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    ui.open(sample_path("primitives"))
    before = ui.document.snapshot
    ui.open(tmp_path / name)
    assert ui.document.snapshot is before
    assert ui.window.banner.isVisible() and name in ui.window.banner.text.text() in outcome.err


@pytest.mark.parametrize("stem", SAMPLES)
def test_each_sample_opens_cleanly_and_becomes_a_recent_file(ui, stem):
    ui.click(ui.window.welcome.samples[stem])
    refused = ["other runtimes will refuse" in p.message for p in ui.document.snapshot.problems]
    assert refused == ([True] if stem == "primitives" else [])
    ui.press("Ctrl+W")
    assert not any(dock.isVisible() for dock in ui.window.docks.values())
    ui.click(ui.window.welcome.recent[0])
    assert ui.document.snapshot.path == sample_path(stem)


def test_the_command_palette_runs_a_command(ui):
    ui.press("Ctrl+Shift+P")
    palette = ui.window.findChild(CommandPalette)
    ui.type_into(palette.search, "theme dark")
    assert theme.colours.dark and not palette.isVisible()


def test_every_shortcut_is_listed_and_has_one_meaning(ui):
    ui.press("F1")
    entries = ui.window.findChild(CommandPalette).table.rows
    keys = Counter(key.toString() for entry in entries for key in entry.action.shortcuts())
    assert {"F5", "F9", "F10", "Shift+F10", "Ctrl+F", "F", "Ctrl+0"} <= keys.keys()
    assert [key for key, count in keys.items() if count > 1] == []


def test_the_docks_are_remembered(ui, qtbot):
    ui.open(sample_path("primitives"))
    ui.window.docks["Summary"].close()
    ui.window.close()
    again = Driver(build_window(), qtbot)
    again.window.show()
    again.open(sample_path("primitives"))
    shown = {title for title, dock in again.window.docks.items() if dock.isVisible()}
    again.window.close()
    assert shown == again.window.docks.keys() - {"Summary"}


def test_an_unexpected_exception_is_reported_and_keeps_the_edits(ui):
    ui.open(sample_path("primitives"))
    ui.type_into(ui.find("shape:image"), "1x3x32x32")
    ui.document.change(lambda session: 1 // 0)
    ui.wait()
    report = ui.window.findChild(CrashReport)
    ui.click(report.copy_button)
    assert "ZeroDivisionError" in QApplication.clipboard().text()
    assert isinstance(ui.crashes.pop(), ZeroDivisionError)
    assert ui.document.snapshot.analysis.layout("image").dims == (1, 3, 32, 32)


def test_the_desktop_entry_starts_this_installation(ui, tmp_path, monkeypatch):
    if "help.desktop" not in ui.window.commands.actions:
        pytest.skip("desktop entries are Linux's")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    ui.press("Ctrl+Shift+P")
    ui.type_into(ui.window.findChild(CommandPalette).search, "applications menu")
    entry = configparser.ConfigParser(interpolation=None)
    entry.read(tmp_path / "applications" / "opscope.desktop")
    command = shlex.split(entry["Desktop Entry"]["Exec"].replace("%f", "--version"))
    assert subprocess.check_output(command, text=True, cwd=tmp_path).startswith("opscope ")


@pytest.mark.parametrize("name", [None, "missing.onnx", sample_path("digits")])
def test_the_collector_is_back_on_after_the_start(tmp_path, name):
    script = """
import gc, os, sys
from opscope.app import collecting, main

def resume(resume=main._resume_collecting):
    resume()
    print(collecting._timer().isActive(), gc.get_freeze_count(), flush=True)
    os._exit(0)

main._resume_collecting = resume
main.show_window(main.Path(sys.argv[1]) if sys.argv[1:] else None)
"""
    command = [sys.executable, "-c", script, *filter(None, [name])]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120)
    assert printed.split() == ["True", "0"]
