import contextlib
import random

import onnx
import pytest

from opscope.engine import OpscopeError, Workspace, limits
from tests.support import awkward_models
from tests.support.saved import write_awkward


def test_a_file_cut_anywhere_is_refused_by_name(tmp_path):
    path, _ = write_awkward("shared_initializer", tmp_path)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(OpscopeError, match="shared_initializer.onnx"):
            Workspace.open(path)


@pytest.mark.parametrize(
    "case",
    [
        "branch_reads_outer_scope",
        "sparse_initializers",
        "non_ascii_names",
        "nested_local_functions",
    ],
)
def test_a_damaged_file_opens_and_saves_or_is_refused(case, tmp_path):
    path, _ = write_awkward(case, tmp_path)
    whole, chance, opened = path.read_bytes(), random.Random(0), 0
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        path.write_bytes(damaged)
        try:
            ws = Workspace.open(path)
        except OpscopeError:
            continue
        opened += 1
        ws.save()
        assert path.read_bytes() == damaged
        with contextlib.suppress(OpscopeError):
            ws.rename_node(ws.nodes[0] if ws.nodes else "", "renamed")
            ws.save()
    assert opened > 20


@pytest.mark.parametrize(
    ("dims", "cause"), [([2**40, 2**20], "the limit is"), ([1] * 40, "axes"), ([-3], "negative")]
)
def test_impossible_sizes_are_refused_before_anything_is_allocated(dims, cause, tmp_path):
    model = awkward_models.shared_initializer().model
    model.graph.initializer[0].dims[:] = dims
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(OpscopeError, match=cause):
        Workspace.open(tmp_path / "m.onnx")


def test_subgraphs_nest_only_to_the_limit(tmp_path):
    model = awkward_models.unnamed_nodes().model
    graph = model.graph
    for _ in range(limits.NESTING.most + 1):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
        graph.name = "inner"
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(OpscopeError, match="levels of subgraphs"):
        Workspace.open(tmp_path / "m.onnx")
