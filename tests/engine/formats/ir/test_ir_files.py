"""IR as people's editors save it, damaged IR, and what edits write."""

import random
import re

import numpy as np
import openvino as ov
import openvino.opset13 as o
import pytest

from opscope.engine import Workspace
from opscope.engine.errors import FileError, OpscopeError
from tests.support.corpus import assert_matches
from tests.support.ir_models import (
    LegacyNet,
    assert_sizes_match_ports,
    noise,
    openvino_model,
    run_openvino,
)

X, W = noise(1, 3, 6, 6), noise(4, 3, 3, 3)
FEEDS = {"x0": X}


def modern(path, half=False):
    def build(x):
        weights = o.constant(W, name="conv/weights")
        conv = o.convolution(x, weights, [1, 1], [1, 1], [1, 1], [1, 1], name="conv")
        conv.output(0).set_names({"conv"})
        relu = o.relu(conv, name="relu")
        relu.output(0).set_names({"relu"})
        return o.softmax(relu, 1, name="y0")

    ov.save_model(openvino_model(build, [X])[0], path, compress_to_fp16=half)
    return path


def legacy(path, half=False):
    net, shapes = LegacyNet(), [(1, 4, 6, 6)]
    settings = {"kernel": [3, 3], "strides": [1, 1], "pads_begin": [1, 1], "output": 4}
    weights, precision = (W.astype(np.float16), "FP16") if half else (W, "FP32")
    x = net.add(
        "Convolution", "conv", [net.input("x0", X)], shapes, settings, precision, weights=weights
    )
    x = net.add("ReLU", "relu", [x], shapes, precision=precision)
    net.add("SoftMax", "y0", [x], shapes, {"axis": 1}, precision)
    return net.save(path)


@pytest.fixture(params=[modern, legacy])
def path(request, tmp_path):
    return request.param(tmp_path / "net.xml")


def declared(text, encoding):
    body = re.sub(r"<\?xml.*?\?>", "", text).replace("<layers>", "<layers><!-- café -->")
    return f'<?xml version="1.0" encoding="{encoding}"?>{body}'.encode(encoding)


SPELLINGS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "declared utf-16": lambda text: declared(text, "utf-16"),
    "latin-1": lambda text: declared(text, "iso-8859-1"),
    "comments": lambda text: re.sub("(<dim>|<layers>)", r"\1<!-- <layer> -->", text).encode(),
    "capitals": lambda text: re.sub(r'(?<= type=)"\w+"', lambda m: m[0].upper(), text).encode(),
    "single quotes": lambda text: text.replace('"', "'").encode(),
    "one line": lambda text: re.sub(r">\s+<", "><", text).encode(),
    "blank first line": lambda text: f"\n{text}".encode(),
    "namespace": lambda text: text.replace("<net ", '<net xmlns:x="urn:x" x:by="me" ').encode(),
    "doctype": lambda text: text.replace("<net ", "<!DOCTYPE net>\n<net ").encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_give_the_same_graph_and_survive_an_edit(path, spelling):
    want = Workspace.open(path).run(FEEDS)
    path.write_bytes(data := SPELLINGS[spelling](path.read_text()))
    ws = Workspace.open(path)
    assert_matches(ws.run(FEEDS), want, 0)
    ws.save()
    assert path.read_bytes() == data
    ws.set_attribute("y0", "axis", 2)
    ws.save()
    data, saved = (x.replace(b"'", b'"') for x in (data, path.read_bytes()))
    assert sum(a != b for a, b in zip(saved, data, strict=True)) == 1


def test_without_its_weights_it_opens_and_saves_but_does_not_run(path, tmp_path):
    path.with_suffix(".bin").unlink()
    ws = Workspace.open(path)
    assert [problem.severity for problem in ws.problems] == ["warning"]
    ws.save(copy := tmp_path / "copy.xml")
    assert copy.read_bytes() == path.read_bytes()
    for optimize in (False, True):
        with pytest.raises(OpscopeError, match=r"(net|copy)\.bin"):
            ws.run(FEEDS, optimize)


def test_a_new_input_size_is_saved_in_every_port(path):
    ws, feeds = Workspace.open(path), {"x0": noise(2, 3, 9, 7)}
    ws.set_input_shape("x0", (2, 3, 9, 7))
    ws.save()
    again = Workspace.open(path)
    assert not again.problems and again.layout("y0").dims == (2, 4, 9, 7)
    assert_sizes_match_ports(path)
    assert_matches(again.run(feeds), ws.run(feeds), 0)


def test_the_bin_finds_the_xml(path):
    assert Workspace.open(path.with_suffix(".bin")).nodes == Workspace.open(path).nodes
    path.unlink()
    with pytest.raises(FileError, match=r"net\.xml"):
        Workspace.open(path.with_suffix(".bin"))


@pytest.mark.parametrize("entity", ['"text"', 'SYSTEM "note.txt"'])
def test_entities_are_never_resolved(path, entity):
    path.with_name("note.txt").write_text("text")
    text = path.read_text().replace("<net ", f"<!DOCTYPE net [<!ENTITY e {entity}>]><net ")
    path.write_text(text.replace("<layers>", "<layers>&e;"))
    with pytest.raises(FileError, match="entities"):
        Workspace.open(path)


@pytest.mark.parametrize("offset", ["4", "99999999999999999999", "-4", "x"])
def test_every_offset_is_checked(path, offset):
    path.write_text(path.read_text().replace('offset="0"', f'offset="{offset}"'))
    with pytest.raises(OpscopeError, match=r"net\.bin|offset"):
        Workspace.open(path).run(FEEDS)


def test_damaged_files_raise_only_our_errors(path):
    text, rng = path.read_text(), random.Random(0)
    values = [m.span() for m in re.finditer(r'(?<==")[^"]*|(?<=<dim>)\d+', text)]
    words = ["", "0", "-1", "2", "1,2,3", "x", "1e99", "nan", "9" * 30, "Const", "Result", "f16"]
    refused = 0
    for _ in range(150):
        start, end = rng.choice(values)
        lines = (text[:start] + rng.choice(words) + text[end:]).splitlines()
        if rng.random() < 0.3:
            del lines[rng.randrange(len(lines))]
        path.write_text("\n".join(lines))
        try:
            ws = Workspace.open(path)
            ws.run(FEEDS)
            ws.set_input_shape("x0", [2, 3, 6, 6])
            ws.save(path.with_name("copy.xml"), overwrite=True)
        except OpscopeError:
            refused += 1
    assert 30 < refused < 150


EDITS = {
    "attribute": lambda ws: ws.set_attribute("conv", "strides", [2, 3]),
    "weights": lambda ws: ws.set_tensor("conv/weights", -W),
    "larger weights": lambda ws: (
        ws.set_tensor("conv/weights", noise(4, 3, 5, 5)),
        is_legacy(ws) and ws.set_attribute("conv", "kernel", [5, 5]),
    ),
    "type": lambda ws: ws.change_type("relu", "Sigmoid"),
    "bypass": lambda ws: ws.bypass_nodes("relu"),
    "rename a node": lambda ws: ws.rename_node("relu", "a <new> 'name'"),
    "rename the output": lambda ws: ws.rename_tensor("y0", "scores"),
    "another output": lambda ws: ws.add_output("conv"),
    "extract": lambda ws: ws.extract(outputs=["relu"]),
    "duplicate": lambda ws: (
        ws.duplicate_nodes("conv"),
        ws.set_attribute("conv_1", "strides", [2, 2]),
        ws.add_output("conv_1"),
    ),
    "new constant": lambda ws: (
        ws.add_constant("shift", noise(1, 4, 1, 1)),
        ws.add_node("Eltwise" if is_legacy(ws) else "Add", ["y0", "shift"], name="sum"),
        ws.replace_output("y0", "sum"),
    ),
}


def is_legacy(ws):
    return ws._session.model.dialect == "legacy"


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_file_means_what_the_workspace_does(path, edit):
    data, ws = path.read_bytes(), Workspace.open(path)
    EDITS[edit](ws)
    ws.save()
    want, again = ws.run(FEEDS), Workspace.open(path)
    assert not again.problems
    assert_sizes_match_ports(path)
    assert_matches(again.run(FEEDS), want, 0)
    if not is_legacy(ws):
        assert_matches(run_openvino(path, FEEDS), want, 1e-5)
    for _ in ws.history:
        ws.undo()
    ws.save()
    assert path.read_bytes() == data
    assert path.with_suffix(".bin").read_bytes() == W.tobytes()


@pytest.mark.parametrize("write", [modern, legacy])
def test_half_precision_weights_stay_half(write, tmp_path):
    ws = Workspace.open(path := write(tmp_path / "net.xml", half=True))
    (name,) = ws._session.model.graph.constants
    data = path.read_bytes()
    ws.set_tensor(name, -ws.constant(name))
    ws.save()
    assert path.read_bytes() == data
    assert path.with_suffix(".bin").read_bytes() == (-W).astype(np.float16).tobytes()
    ws.paste(ws.copy("conv"))
    ws.add_output("conv_1")
    ws.save()
    assert_matches(Workspace.open(path).run(FEEDS), ws.run(FEEDS), 0)


def test_an_output_that_nothing_produces_survives_a_save(tmp_path):
    ws = Workspace.open(path := modern(tmp_path / "net.xml"))
    ws.delete_nodes("y0")
    ws.save()
    again = Workspace.open(path)
    assert again.outputs == ["y0"]
    assert [x.message for x in again.problems] == [x.message for x in ws.problems]


def test_dynamic_sizes_are_saved_or_refused(path):
    ws = Workspace.open(path)
    ws.set_input_shape("x0", ["n", 3, "h", 6])
    if is_legacy(ws):
        with pytest.raises(FileError, match="fixed sizes"):
            ws.save()
    else:
        ws.save()
        feeds = {"x0": noise(2, 3, 4, 6)}
        assert_matches(run_openvino(path, feeds), ws.run(feeds))
