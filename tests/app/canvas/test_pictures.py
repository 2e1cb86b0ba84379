import os
import subprocess
import sys
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from PySide6.QtGui import QColor, QImage

from opscope.app import theme
from opscope.resources import sample_path
from tests.support import user as do
from tests.support.cli import opscope
from tests.support.corpus import corpus_file
from tests.support.models import make_model

_SVG = "{http://www.w3.org/2000/svg}"


def texts_in(path):
    return [element.text for element in ElementTree.parse(path).iter(f"{_SVG}text")]


def colours_in(path):
    image = QImage(str(path)).convertToFormat(QImage.Format.Format_RGB32)
    return {
        QColor(x).name() for x in np.unique(np.frombuffer(image.constBits(), np.uint32)).tolist()
    }


def test_the_window_exports_the_graph_and_the_selection(ui, blocks, tmp_path):
    ui.press("Ctrl+Shift+E")
    do.choose_file(ui, tmp_path / "whole")
    texts = texts_in(tmp_path / "whole.svg")
    assert texts.count("MatMul") == 2 and "2x4" in texts and "2 int64 = [4, 2]" in texts
    ui.click_node("/a/dense")
    do.add_to_selection(ui, "/a/act")
    for name in ("part.svg", "part.png"):
        do.from_menu(ui, "File", "Export the selection as a picture…")
        do.choose_file(ui, tmp_path / name)
    texts = texts_in(tmp_path / "part.svg")
    assert texts.count("MatMul") == texts.count("LeakyRelu") == 1 and "Add" not in texts
    assert theme.FAMILY_COLOURS["activation"] in colours_in(tmp_path / "part.png")


def test_render_needs_no_display(tmp_path):
    names = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    environment = {key: value for key, value in os.environ.items() if key not in names}
    command = ["-m", "opscope.app", "render", sample_path("digits"), tmp_path / "a.png", "--dark"]
    subprocess.run([sys.executable, *command], env=environment, check=True)
    assert {theme.DARK.canvas, theme.FAMILY_COLOURS["convolution"]} <= colours_in(
        tmp_path / "a.png"
    )


def test_a_large_graph_is_drawn_from_the_cache_without_numbas_library(tmp_path):
    names = ["x", *(f"t{i}" for i in range(7000)), "y"]
    nodes = [make_node("Relu", [a], [b]) for a, b in pairwise(names)]
    onnx.save(make_model(nodes, {"x": [1]}, ["y"]), tmp_path / "chain.onnx")
    script = (
        "import sys; from opscope.app.cli.parser import run_command_line as run;"
        "print(run(sys.argv[1:]), 'numba.np.linalg' in sys.modules)"
    )
    for name in ("compiled.png", "loaded.png"):
        command = [sys.executable, "-c", script, "render", "chain.onnx", name, "--size", "800"]
        printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed.split() == ["0", "False"]
    assert QImage(str(tmp_path / "loaded.png")) == QImage(str(tmp_path / "compiled.png"))
    assert len(colours_in(tmp_path / "loaded.png")) > 1


@pytest.mark.usefixtures("qapp")
class TestRender:
    def test_a_png_fits_its_size(self, tmp_path):
        model, out = corpus_file("onnx/ocr_det.onnx"), tmp_path / "a.png"
        for flags, side in (((), 4096), (("--size", 500, "--horizontal", "--fold"), 500)):
            assert opscope("render", model, out, *flags).status == 0
            assert side - 2 <= max(QImage(str(out)).size().toTuple()) <= side

    def test_shapes_are_set_first(self, tmp_path):
        out = tmp_path / "a.svg"
        opscope("render", sample_path("digits"), out, "--shape", "image=5,1,28,28")
        assert "5x12x28x28" in texts_in(out)

    def test_markup_in_names_stays_text(self, tmp_path):
        names = ["<script>a()</script>", '"/><image href="x', "]]>&amp;\x01\x1b\ufffe"]
        nodes = [make_node("<svg>", names[:1], names[1:], domain="other")]
        model = make_model(nodes, {names[0]: ["<i>\x02", 2]}, names[1:])
        onnx.save(model, path := tmp_path / "m.onnx")
        assert opscope("render", path, out := tmp_path / "a&b.svg").status == 0
        tags = {element.tag.removeprefix(_SVG) for element in ElementTree.parse(out).iter()}
        assert tags <= {
            "svg",
            "title",
            "desc",
            "defs",
            "g",
            "rect",
            "path",
            "polyline",
            "polygon",
            "text",
        }
        assert {"<svg>", *names[:2]} <= set(texts_in(out))

    @pytest.mark.parametrize(("out", "cause"), [("a.jpg", ".svg or .png"), ("no/a.png", "folder")])
    def test_a_bad_target_is_refused_in_one_line(self, tmp_path, out, cause):
        outcome = opscope("render", sample_path("digits"), tmp_path / out)
        assert outcome.status == 2 and cause in outcome.err and outcome.err.count("\n") == 1


def test_a_picture_has_the_legend_of_its_colours(ui, tmp_path):
    ui.open(sample_path("digits"))
    ui.press("F5")
    for name, colours in (("plain", None), ("timed", "time")):
        if colours:
            ui.window.colours.choose(colours)
        ui.press("Ctrl+Shift+E")
        do.choose_file(ui, tmp_path / name)
    legend = ui.document.marks.colouring
    assert legend.title not in texts_in(tmp_path / "plain.svg")
    assert texts_in(tmp_path / "timed.svg")[-3:] == [legend.title, legend.low, legend.high]
