import json

import numpy as np
import pytest
from onnx import helper

from opscope.engine import OpscopeError
from opscope.engine.graph.layout import Padding
from tests.support.models import make_model, workspace_of


@pytest.fixture
def ws():
    def node(kind, inputs, name):
        return helper.make_node(kind, inputs.split(), [name], name)

    nodes = [
        node("Neg", "w", "folded"),
        node("Sum", "a a b", "sum"),
        node("Relu", "sum", "relu"),
        node("Mul", "relu folded", "y"),
    ]
    inputs = {"a": (2, 3), "b": (2, 3), "wide": (5, 2, 3)}
    return workspace_of(make_model(nodes, inputs, ["y"], {"w": np.float32([2])}))


def test_there_is_one_dependency_and_one_user_for_each_edge(ws):
    assert ws.node("sum").dependencies == ["a", "a", "b"]
    assert ws.node("a").users == ["sum", "sum"]


def test_unlinking_one_slot_keeps_a_producer_that_is_still_read(ws):
    ws.node("sum").replace_dependency("a", "b")
    assert ws.node("sum").dependencies == ["b", "a", "b"]
    assert ws.node("a").users == ["sum"]


def test_removing_a_dependency_removes_adjacent_repeats_and_the_dangling_producer(ws):
    ws.node("sum").remove_dependency("a")
    assert ws.node("sum").dependencies == ["b"]
    with pytest.raises(OpscopeError):
        ws.node("a")
    ws.undo()
    assert ws.node("a").users == ["sum", "sum"]


def test_a_slot_out_of_range_changes_nothing(ws):
    ws.node("sum").remove_dependency(3)
    ws.node("sum").replace_dependency(7, "b")
    ws.node("sum").replace_dependency("relu", "b")
    with pytest.raises(OpscopeError, match="nothing to undo"):
        ws.undo()


def test_removal_never_cascades(ws):
    ws.node("y").replace_dependency("folded", "a")
    assert not ws.node("folded").remove_if_dangling()
    assert ws.node("folded").is_detached(whole_branch=True)
    assert not ws.node("folded").is_detached()
    assert ws.node("wide").remove_if_dangling()


def test_a_dangling_output_is_kept():
    ws = workspace_of(make_model([], {}, ["w"], {"w": np.float32(1)}))
    assert not ws.node("w").remove_if_dangling()
    assert ws.run({})["w"] == 1


def test_rewiring_refuses_a_cycle_and_refreshes_layouts_and_flags(ws):
    with pytest.raises(OpscopeError, match="cycle"):
        ws.node("sum").replace_dependency(0, "y")
    assert ws.node("sum").replace_dependency(2, "wide").changed == ["sum", "relu", "y"]
    assert ws.node("y").flags[:3] == (False, True, True)
    ws.node("y").replace_dependency(0, "w")
    assert ws.node("y").flags[:3] == (True, False, True)


def test_layouts_are_recalculated_lazily(ws):
    ws.automatic = False
    ws.set_input_shape("b", (4, 2, 3))
    relu = ws.node("relu")
    assert ws.describe("relu")["output layout"]["size"] == [2, 3]
    with pytest.raises(OpscopeError, match="invalid"):
        relu.get_output_layout(recalculate=False)
    assert relu.calc_output_layout().dims == (4, 2, 3)
    assert [ws.node(name).valid for name in ("sum", "relu", "y")] == [True, False, False]
    assert relu.get_output_layout().dims == (4, 2, 3)
    assert (relu.valid, ws.node("y").valid) == (True, False)


def test_setting_a_layout_invalidates_users_only_if_it_differs_and_that_is_wanted(ws):
    node, layout = ws.node("sum"), ws.layout("sum")
    assert not node.set_output_layout(layout._replace(padding=Padding((0, 1), (0, 1))))
    assert node.set_output_layout(layout._replace(format="byxf"), invalidate_users=False)
    assert ws.node("relu").valid and node.get_output_layout().padding.lower == (0, 1)
    assert node.recalc_output_layout()
    assert [ws.node(name).valid for name in ("sum", "relu", "y")] == [True, False, False]


def test_padding_merges_by_maximum_keeps_its_fill_and_never_invalidates(ws):
    ws.automatic = False
    node = ws.node("sum")
    node.set_output_padding((1, 0), (0, 3), fill=7)
    node.merge_output_padding((0, 2), (1, 1))
    assert node.get_output_layout(recalculate=False).padding == ((1, 2), (1, 3), 7)
    assert not node.get_non_padded_output_layout().padding
    assert ws.node("relu").valid and ws.node("relu").has_padded_dependency()
    assert not ws.node("y").has_padded_dependency()


def test_memory_dependencies_are_a_set_that_is_handed_out_as_a_copy(ws):
    node = ws.node("relu")
    node.add_memory_dependencies("sum")
    node.add_memory_dependencies(["y", "sum"])
    node.get_memory_dependencies().clear()
    assert node.get_memory_dependencies() == {"sum", "y"}


def test_the_description_is_json(ws):
    described = json.loads(json.dumps(ws.describe("y")))
    padding = {"lower size": [0, 0], "upper size": [0, 0]}
    layout = {"data type": "float32", "format": "bfyx", "size": [2, 3], "padding info": padding}
    assert described.items() >= {
        "ptr": "y", "id": "y", "type": "Mul", "internal": False, "valid output layout": True,
        "output layout": layout, "constant": False, "in data flow": True, "output": True,
        "dependencies": ["relu", "folded"], "users": [],
    }.items()  # fmt: skip
    assert described["implementation"]
    assert (ws.describe("folded")["constant"], ws.describe("folded")["in data flow"]) == (
        True,
        False,
    )
