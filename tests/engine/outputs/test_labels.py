import json
import zipfile

import numpy as np
import onnx
import pytest

from opscope.engine import OpscopeError, Workspace
from opscope.engine.outputs.labels import read_labels
from opscope.resources import sample_path
from tests.support.models import make_model, named

NAMES = ["cat", "café au lait", "7 up"]


def listed(path):
    labels = read_labels(path)
    return [labels(index) for index in range(labels.count)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "cat\ncafé au lait\n7 up"),
        ("a.txt", "\ufeffcat \r\ncafé\xa0au\xa0lait\r\n7 up\r\n\r\n"),
        ("a.txt", "0 cat\n2: 7 up\n1\tcafé au lait\n"),
        ("a.txt", "n01440764 cat\nn01443537 café au lait\nn01484850 7 up\n"),
        ("a.json", json.dumps(NAMES)),
        ("a.json", json.dumps({i: ["n01", name] for i, name in enumerate(NAMES)})),
        ("a.json", json.dumps({name: i for i, name in enumerate(NAMES)})),
        ("config.json", json.dumps({"size": 3, "id2label": dict(enumerate(NAMES))})),
    ],
)
def test_each_form_gives_the_same_labels(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert listed(tmp_path / name) == NAMES


def test_a_missing_label_leaves_its_place_empty(tmp_path):
    for name, text in (("a.txt", "cat\n\ndog"), ("a.json", '["cat", null, "dog"]')):
        (tmp_path / name).write_text(text)
        assert listed(tmp_path / name) == ["cat", "", "dog"]


def test_tokens_are_readable(tmp_path):
    (path := tmp_path / "vocab.json").write_text(json.dumps({"Ġthe": 0, "Ċ": 1, "Ã©": 2}))
    assert listed(path) == ['" the"', r'"\n"', '"é"']
    assert '" cat"' in listed(sample_path("storyteller").with_name("tokenizer.json"))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", b"", "holds no labels"),
        ("a.txt", "café".encode("utf-16"), "not UTF-8"),
        ("a.json", b'["cat",\n]', "not valid JSON.*line"),
        ("config.json", b'{"model_type": "vit"}', "a config with id2label"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(OpscopeError, match=message):
        read_labels(tmp_path / name)


def test_labels_are_found_only_where_they_fit(tmp_path):
    model = make_model([named("Softmax", "y", "x")], {"x": [1, 3]}, ["y"])
    onnx.save(model, path := tmp_path / "m.onnx")

    def read(**options):
        return Workspace.open(path).read({"x": np.float32([[0, 5, 1]])}, **options)

    (short := tmp_path / "labels.txt").write_text("a\nb\n")
    assert read().top["y"][0].label == ""
    assert read(labels=short).notes == ["the 2 labels of labels.txt fit no output"]
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(NAMES))}))
    assert read().top["y"][0].label == NAMES[1]
    with zipfile.ZipFile(packed := tmp_path / "other.tflite", "w") as archive:
        archive.writestr("labelmap.txt", "x\ny\nz\n")
    assert read(labels=packed).top["y"][0].label == "y"
    onnx.helper.set_model_props(model, {"names": "{0: 'p', 1: 'q', 2: 'r'}"})
    onnx.save(model, path)
    assert read().top["y"][0].label == "q"
