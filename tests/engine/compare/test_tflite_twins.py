"""A .tflite model against its twin in floats, or in a format with other axes and other nodes."""

import numpy as np
import pytest
from onnx import helper

from opscope.engine import Workspace
from tests.engine.formats.tflite.test_tflite_write import CONV, network
from tests.support.cli import opscope
from tests.support.models import make_model, workspace_of
from tests.support.tflite_files import File, T, constant, fed

WEIGHTS = np.random.default_rng(0).integers(-127, 128, (2, 8, 3, 3, 8))


def saved(folder, coded):
    """Two convolutions of pixels from 0 to 255, with the same weights in floats or in codes."""

    def tensor(name, scale, zero=0):
        return T(*(("i1", None, scale, zero) if coded else ()), fields={"name": name})

    x, a, y = tensor("x", 1.0, -128), tensor("a", 4.0), tensor("y", 4.0)
    x.values, x.fed = np.zeros((1, 9, 9, 8), x.dtype), True
    file, layers = File(), []
    for values, source, target in zip(WEIGHTS, (x, a), (a, y), strict=True):
        w, b = constant(values / 1000, "f4"), constant([0] * 8, "f4")
        if coded:
            w, b = constant(values, "i1", scale=1e-3), constant([0] * 8, scale=source.scale / 1e3)
        layers.append(("CONV_2D", [source, w, b], [target], CONV))
    file.subgraph(layers, [y])
    (folder / str(coded)).mkdir()
    return file.save(folder / str(coded))


@pytest.fixture
def twins(tmp_path):
    return saved(tmp_path, False), saved(tmp_path, True)


def test_both_sides_get_the_same_real_values(twins):
    pixels = np.random.default_rng(1).integers(0, 256, (1, 9, 9, 8))
    floats, codes = map(Workspace.open, twins)
    forth = floats.compare(codes, {"x": pixels.astype(np.float32)})
    back = codes.compare(floats, {"x": (pixels - 128).astype(np.int8)})
    for verdict in (forth, back):
        assert verdict.outputs_agree and "before any node runs" not in str(verdict)
        assert sorted(found.tensor for found in verdict.ranking) == ["a", "y"]


def test_sample_data_suits_the_codes(twins):
    outcome = opscope("compare", *twins)
    assert "the values agree" in outcome.out and "Sample data" in outcome.out
    assert "CONV_2D#0" in outcome.out and "CONV_2D#1" in outcome.out


def test_data_that_the_codes_cannot_hold_is_told(twins):
    feeds = {"x": np.random.default_rng(1).random((1, 9, 9, 8), np.float32)}
    assert "span 0 to 255 in steps of 1" in str(Workspace.open(twins[0]).compare(twins[1], feeds))


@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_an_export_agrees_until_it_is_harmed(dtype, tmp_path):
    file = network(dtype)
    workspace = Workspace.open(file.save(tmp_path))
    workspace.save(tmp_path / "model.onnx")
    export = Workspace.open(tmp_path / "model.onnx")
    verdict = workspace.compare(export, file.feeds)
    assert not verdict.differs() and "weight" not in {change.kind for change in verdict.changes}
    export.set_tensor("b.weights", export.constant("b.weights")[:, :, ::-1])
    verdict = workspace.compare(export, file.feeds)
    assert verdict.cause == [x.node for x in verdict.changes if x.kind == "weight"] == ["CONV_2D#1"]


def test_bare_codes_stand_for_what_their_twins_do(tmp_path):
    x, y = fed(np.arange(-60, 60), "i1", scale=0.5), T("i1", scale=0.5)
    file = File()
    file.subgraph([("RELU", [x], [y], {})], [y])
    coded, feeds = Workspace.open(file.save(tmp_path)), {"x": x.values}
    for lowest, agrees in ((0, True), (9, False)):
        nodes, floor = [helper.make_node("Max", ["x", "floor"], ["y"])], {"floor": np.int8(lowest)}
        bare = workspace_of(make_model(nodes, feeds, ["y"], floor))
        assert coded.compare(bare, file.feeds).outputs_agree is agrees
        assert bare.compare(coded, feeds).outputs_agree is agrees


def test_unlike_graphs_are_paired_by_values():
    def chain(*steps):
        names = ["x", *(f"{step}{index}_{len(steps)}" for index, step in enumerate(steps))]
        nodes = map(helper.make_node, steps, zip(names), zip(names[1:]))
        return workspace_of(make_model(list(nodes), {"x": [40]}, names[-1:]))

    feeds = {"x": np.linspace(0.1, 0.9, 40, dtype=np.float32)}
    short = chain("Exp", "Log", "Tanh", "Atanh", "Sqrt")
    verdict = short.compare(chain("Sin", "Asin", "Sinh", "Asinh", "Neg", "Abs", "Sqrt"), feeds)
    twins = {d.tensor: d.twin.name for d in verdict.differences if d.twin.matched_by == "values"}
    assert twins == {"Log1_5": "Asin1_7", "Atanh3_5": "Asinh3_7"} and not verdict.differs()


@pytest.mark.parametrize(("order", "culprits"), [([1, 0, 2], ["a"]), ([2, 1, 0], ["a", "y"])])
def test_clipping_is_blamed_where_it_happens(order, culprits, tmp_path):
    def model(folder, order, **coding):
        x = fed(np.arange(-32, 32).reshape(4, 4, 4), "i1", scale=1.0) if coding else fed(real)
        a, y = (T(**coding, fields={"name": name}) for name in "ay")
        file = File()
        file.subgraph([("ADD", [x, x], [a], {}), ("TRANSPOSE", [a, constant(order)], [y], {})], [y])
        folder.mkdir()
        return Workspace.open(file.save(folder)), file.feeds

    real = np.arange(-32, 32).reshape(4, 4, 4)
    coded, feeds = model(tmp_path / "coded", order, dtype="i1", scale=0.1)
    verdict = coded.compare(model(tmp_path / "floats", [1, 0, 2])[0], feeds)
    assert sorted(found.tensor for found in verdict.culprits) == culprits
