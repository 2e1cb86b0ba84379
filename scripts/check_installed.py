"""Tries an installed Opscope as a user would, on any system. Run it with that Python."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import chdir
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from opscope.resources import sample_path

_CHECKOUT = Path(__file__).resolve().parents[1]
_DIGITS = sample_path("digits")


def opscope(*arguments: object) -> str:
    command = [Path(sysconfig.get_path("scripts"), "opscope"), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_package() -> None:
    assert _DIGITS.is_relative_to(sysconfig.get_path("purelib")), f"not installed: {_DIGITS}"
    package = distribution("opscope")
    assert "Apache License" in (package.read_text("licenses/LICENSE") or "")
    assert opscope("--version").split() == ["opscope", package.version]
    assert f"## {package.version}\n" in (_CHECKOUT / "CHANGELOG.md").read_text("utf-8")


def check_sample() -> None:
    feeds = _DIGITS.with_suffix(".inputs.npz")
    opscope("run", _DIGITS, "--inputs", feeds, "--no-fallback", "--save", "digit.npz")
    with np.load("digit.npz") as saved:
        assert np.isclose(saved["probabilities"].sum(), 1) and saved["probabilities"].max() > 0.9


def check_text() -> None:
    printed = opscope("run", sample_path("storyteller"), "--text=a small", "--steps=3", "--json")
    assert json.loads(printed)["text"] == " boat sailed across"


def check_tflite() -> None:
    sys.path.append(str(_CHECKOUT))  # only for the tests' builder, since no sample is a .tflite
    from tests.support.tflite_files import T, constant, fed, single

    path = single("MUL", [fed([0, 0]), constant([2, -3], "f4")], T()).save(Path.cwd())
    (node,) = json.loads(opscope("inspect", path, "--json"))["nodes"]
    opscope("run", path, "--value", f"{node['inputs'][0]}=4,5", "--save", "product.npz")
    with np.load("product.npz") as saved:
        assert saved[node["outputs"][0]].tolist() == [8, -15]


def check_report() -> None:
    opscope("compare", _DIGITS, _DIGITS, "--report", "report.html")
    page = Path("report.html").read_text("utf-8")
    assert "The outputs agree" in page and "<svg" in page


def check_window() -> None:
    from PySide6.QtCore import QTimer
    from PySide6.QtWidgets import QApplication

    from opscope.app.main import make_window

    window = make_window()
    window.document.crashed.connect(lambda error: (print(repr(error)), QApplication.exit(1)))
    window.document.opened.connect(window.runner.run)
    window.runner.halted.connect(lambda: QApplication.exit(not window.runner.report.finished))
    window.open_file(_DIGITS)
    QTimer.singleShot(120_000, lambda: QApplication.exit(1))
    status = QApplication.exec()
    window.document.shut_down(wait_seconds=60)
    assert status == 0, "the window did not finish its run"


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
        os.environ.update(
            OPSCOPE_STATE=str(Path(folder, "state")),
            QT_QPA_PLATFORM="offscreen",
            QT_LOGGING_RULES="default.warning=false",
        )
        check_package()
        check_sample()
        check_text()
        check_tflite()
        check_report()
        check_window()
    print("It runs a sample, generates text, opens a .tflite, writes a report and opens a window.")


if __name__ == "__main__":
    main()
