"""A format needs a record, a dialect and a place in the registry, and nothing else."""

import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from opscope.engine import OpscopeError, Workspace
from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.registry import dialect
from opscope.engine.dialects.vocabulary import Vocabulary
from opscope.engine.formats import registry
from opscope.engine.formats.files.on_disk import ChangedOnDiskError
from opscope.engine.formats.record import Format, Writing
from opscope.engine.formats.saving import save_model
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node, OpKey
from opscope.engine.ops.elementwise.activations import Activation

MAGIC = b"TOY1"
X = np.array([-2, 0.5, 3], np.float32)

DIALECT = Vocabulary("toy")


@DIALECT.operator("Rectify Squash", "x")
def activation(layer):
    """Changes each element by itself."""
    return Activation("relu" if layer.type == "Rectify" else "tanh")


def read(path):
    rows, outputs = json.loads(path.read_bytes().removeprefix(MAGIC))
    nodes = [Node(OpKey("toy", "", kind, 1), n, n, (x,), (y,)) for kind, n, x, y in rows]
    inputs = {"x": Layout(X.dtype, X.shape)}
    return Model(Graph(nodes=by_id(nodes), inputs=inputs, outputs=tuple(outputs)), "toy")


def write(analysis, path):
    graph = analysis.graph
    rows = [[node.type, node.name, *node.inputs, *node.outputs] for node in graph.nodes.values()]
    return Writing([MAGIC, json.dumps([rows, graph.outputs]).encode()])


TOY = Format("Toy", {"toy": "Toy"}, (".toy",), read, write, lambda head: head.startswith(MAGIC))


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.setitem(
        sys.modules, "opscope.engine.dialects.toy", SimpleNamespace(DIALECT=DIALECT)
    )
    registry.FORMATS.append(TOY)
    path = tmp_path / "model.toy"
    path.write_bytes(MAGIC + b'[[["Rectify", "first", "x", "y"]], ["y"]]')
    yield path
    registry.FORMATS.pop()
    dialect.cache_clear()


def test_a_new_format_opens_edits_runs_saves_and_exports(toy):
    workspace = Workspace.open(toy)
    np.testing.assert_array_equal(workspace.run({"x": X})["y"], np.maximum(X, 0))
    workspace.insert_node("Squash", "x", name="squash")
    expected = np.maximum(np.tanh(X), 0)
    np.testing.assert_allclose(workspace.run({"x": X})["y"], expected, rtol=1e-6)

    workspace.save()
    assert toy.read_bytes().startswith(MAGIC)
    np.testing.assert_allclose(Workspace.open(toy).run({"x": X})["y"], expected, rtol=1e-6)

    workspace.save(toy.with_suffix(".onnx"))
    exported = onnx.load(toy.with_suffix(".onnx"))
    onnx.checker.check_model(exported, full_check=True)
    (found,) = ReferenceEvaluator(exported).run(None, {"x": X})
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_new_format_is_known_by_its_signature_and_is_offered(toy):
    assert Workspace.open(toy.rename(toy.with_suffix(".onnx"))).nodes == ["first"]
    assert registry.has_model_suffix(toy.with_suffix(".TOY"))
    assert registry.format_names().endswith(" or Toy")


def test_a_new_format_is_watched_and_keeps_to_its_suffix(toy):
    workspace = Workspace.open(toy)
    with pytest.raises(OpscopeError, match=r"a Toy model, whose name ends in \.toy"):
        workspace.save(toy.with_suffix(".xml"))
    toy.write_bytes(toy.read_bytes() + b" ")
    with pytest.raises(ChangedOnDiskError):
        workspace.save()


def test_a_format_with_no_writer_says_so_and_still_exports(toy):
    registry.FORMATS[-1] = replace(TOY, write=None)
    workspace, before = Workspace.open(toy), toy.read_bytes()
    with pytest.raises(OpscopeError, match="Toy models cannot be written; export"):
        workspace.save()
    assert toy.read_bytes() == before
    workspace.save(toy.with_suffix(".onnx"))
    assert [node.op_type for node in onnx.load(toy.with_suffix(".onnx")).graph.node] == ["Relu"]


@pytest.mark.parametrize("name", ["out.xml", "out.onnx"])
def test_a_dialect_of_no_format_reaches_no_writer(toy, name):
    model = replace(read(toy), dialect="other")
    with pytest.raises(OpscopeError, match="no file format holds a model of the dialect 'other'"):
        save_model(Analysis(model), toy.with_name(name))
    assert list(toy.parent.iterdir()) == [toy]


def test_an_unknown_dialect_is_named():
    with pytest.raises(OpscopeError, match="the dialect 'other' is unknown"):
        dialect("other")


def test_the_registry_imports_no_reader():
    code = "import sys, opscope.engine.formats.registry; print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert not {"numpy", "numba", "onnx", "lxml"} & set(printed.split())
