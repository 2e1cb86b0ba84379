"""`opscope compare` over many runs."""

import json

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from PIL import Image

from opscope.app.cli.parser import run_command_line
from opscope.engine import OpscopeError, Workspace
from opscope.resources import sample_path
from tests.support.models import make_model, named, workspace_of


@pytest.fixture
def compare(tmp_path, capsys):
    def call(ours, theirs, *options):
        paths = [tmp_path / "ours.onnx", tmp_path / "theirs.onnx"]
        for model, path in zip((ours, theirs), paths, strict=True):
            model.save(path) if isinstance(model, Workspace) else onnx.save(model, path)
        status = run_command_line(list(map(str, ["compare", *paths, "--json", *options])))
        printed = capsys.readouterr()
        assert status != 2, printed.err
        return status, json.loads(printed.out)

    return call


def test_a_fault_that_one_file_shows(compare, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for index, scores in enumerate([[1, 2, 3], [2, 1, 0], [-5, 1, 2], [0, 4, 1]]):
        np.save(folder / f"{index}.npy", np.float32([scores]))
    wrong, right = (
        make_model([named(k, "logits", "x")], {"x": [1, 3]}, ["logits"]) for k in ("Abs", "Relu")
    )
    status, report = compare(wrong, right, "--input", f"x={folder}")
    assert (status, report["outputs_agree"], report["cause"]) == (1, False, ["logits"])
    assert (report["runs"], report["worst_run"], report["same_top"]) == (4, 2, 0.75)
    status, report = compare(right, right, "--input", f"x={folder}")
    assert (status, report["outputs_agree"], report["same_top"]) == (0, True, 1)


def test_both_sides_get_the_same_tokens(compare):
    ours, theirs = (Workspace.open(sample_path("storyteller")) for _ in range(2))
    head = theirs.constant("head.weight").copy()
    head[2] = np.roll(head[2], 5)  # what follows "robot found"
    theirs.set_tensor("head.weight", head)
    tokenizer = sample_path("storyteller").with_name("tokenizer.json")
    status, report = compare(
        ours, theirs, "--text", "the little", "--steps", 6, "--tokenizer", tokenizer
    )
    assert status == 1 and report["cause"] == ["head"]
    assert [run["same_top"] for run in report["each_run"]].count(False) == 1


def test_a_reference_reads_pictures_in_its_own_way(compare, tmp_path):
    Image.new("RGB", (2, 2), (51, 102, 153)).save(picture := tmp_path / "a.png")
    nodes = [make_node("Cast", ["x"], ["wide"], to=1), named("Div", "y", "wide", "full")]
    whole = make_model(
        nodes, {"x": np.zeros((1, 3, 2, 2), np.uint8)}, ["y"], {"full": np.float32(255)}
    )
    floating = make_model([named("Relu", "y", "x")], {"x": [1, 3, 2, 2]}, ["y"])
    for models, options, agree in (
        ((whole, floating), (), True),
        ((floating, whole), (), True),
        ((whole, floating), ("--other-std", "0.5"), False),
    ):
        assert compare(*models, "--input", f"x={picture}", *options)[1]["outputs_agree"] is agree


def test_a_script_compares_a_list_or_a_folder(tmp_path):
    wrong, right = (
        workspace_of(make_model([named(k, "logits", "x")], {"x": [1, 3]}, ["logits"]))
        for k in ("Abs", "Relu")
    )
    rows = np.float32([[1, 2, 3], [2, 1, 0], [-5, 1, 2], [0, 4, 1]])

    def refilling():
        array = np.empty((1, 3), np.float32)
        for array[0] in rows:
            yield {"x": array}

    for index, row in enumerate(rows):
        np.save(tmp_path / f"{index}.npy", row)
    for feeds in (refilling(), {"x": tmp_path}):
        result = wrong.compare(right, feeds)
        assert (result.outputs_agree, result.cause, result.runs) == (False, ["logits"], 4)
        assert (result.worst.number, result.same_top) == (3, (3, 4))
    assert right.compare("onnxruntime", refilling()).outputs_agree


def test_a_script_carries_a_state_unless_it_feeds_it():
    def summing(kind):
        nodes = [named(kind, "kept", "state"), named("Add", "stateN", "kept", "x")]
        nodes.append(named("Neg", "y", "stateN"))
        return workspace_of(make_model(nodes, {"x": [1], "state": [1]}, ["y", "stateN"]))

    right, wrong = summing("Identity"), summing("Relu")
    feeds = [{"x": [1.0]}, {"x": [-3.0]}, {"x": [1.0]}]
    result = wrong.compare(right, feeds)
    assert (result.outputs_agree, result.worst.number, result.cause) == (False, 3, ["kept"])
    assert wrong.compare(right, feeds, carry={}).runs == 3
    assert wrong.compare(right, [each | {"state": [5.0]} for each in feeds]).outputs_agree
    assert wrong.compare(right, [*feeds[:2], {"x": [1.0], "state": [0.0]}]).outputs_agree


@pytest.mark.parametrize(
    ("feeds", "options", "message"),
    [
        ([], {}, "is empty"),
        ("pictures", {}, "by their input's name"),
        ([np.ones(3)], {}, "not ndarray"),
        ([{}], {"steps": 2}, "no option but carry"),
        ({}, {"step": 2}, "'step' is not one of"),
        ({}, {"steps": 0}, "1 or more"),
        ({}, {"other_mean": 0.5}, "only a second model"),
    ],
)
def test_a_script_is_told_what_is_wrong_with_its_runs(feeds, options, message):
    with pytest.raises(OpscopeError, match=message):
        Workspace.open(sample_path("digits")).compare("onnxruntime", feeds, **options)
