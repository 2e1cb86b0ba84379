from itertools import pairwise

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node as node

from opscope.engine.errors import RunError
from tests.conformance.peer import assert_agrees, assert_refused, noise, one_node, run
from tests.support.models import make_model, session_of, workspace_of

X = noise(2, 3)
KINDS = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "again": TensorProto.BOOL}


def subgraph(nodes, inputs, outputs):
    def declare(name):
        if name in KINDS:
            return helper.make_tensor_value_info(name, KINDS[name], [])
        return helper.make_empty_tensor_value_info(name)

    return helper.make_graph(nodes, "inner", [*map(declare, inputs)], [*map(declare, outputs)])


def loop_model(nodes, outputs, count=3):
    body = subgraph(nodes, ["i", "go", "old"], outputs)
    results = ["last", "all"][: len(outputs) - 1]
    loop = node("Loop", ["count", "start", "x"], results, "loop", body=body)
    return make_model([loop], {"x": X}, results, {"count": count, "start": True})


KEEP_GOING = node("Identity", ["go"], ["again"])


def test_a_counted_loop_has_a_known_layout():
    nodes = [KEEP_GOING, node("Mul", ["old", "x"], ["new"]), node("Neg", ["new"], ["row"])]
    model = loop_model(nodes, ["again", "new", "row"])
    assert_agrees(model, {"x": X})
    assert workspace_of(model).layout("all").dims == (3, 2, 3)


def test_a_carried_value_may_grow():
    model = loop_model(
        [KEEP_GOING, node("Concat", ["old", "x"], ["new"], axis=0)], ["again", "new"]
    )
    assert_agrees(model, {"x": X})
    assert workspace_of(model).layout("last").dims == (None, 3)


@pytest.mark.parametrize("first_condition", ["start", ""])
def test_a_loop_stops_on_its_condition(first_condition):
    nodes = [
        node("Constant", [], ["two"], value_int=2),
        node("Less", ["i", "two"], ["again"]),
        node("Add", ["old", "x"], ["new"]),
        node("Neg", ["new"], ["row"]),
    ]
    model = loop_model(nodes, ["again", "new", "row"], count=100)
    model.graph.node[0].input[1] = first_condition
    assert_agrees(model, {"x": X})


def test_steps_go_into_each_iteration():
    model = loop_model([node("Neg", ["old"], ["new"], "flip")], ["go", "new"], count=2)
    machine, visits = session_of(model).machine({"x": X}), []
    while machine.node:
        visits.append((machine.node.label, machine.frame.title))
        machine.step()
    assert visits == [("loop", ""), ("flip", "body, iteration 0"), ("flip", "body, iteration 1")]


@pytest.mark.parametrize("nodes", [[], [node("Neg", ["old"], ["unused"])]])
def test_an_endless_loop_hands_control_back(nodes):
    machine = session_of(loop_model(nodes, ["go", "old"], count=2**62)).machine({"x": X})
    for _ in range(50):
        machine.step()
    assert machine.node is not None


def test_a_loop_without_nodes_ends():
    last, rows = run(loop_model([], ["go", "old", "i"], count=4), {"x": X})
    assert (last.tolist(), rows.tolist()) == (X.tolist(), [0, 1, 2, 3])


def test_each_iteration_draws_new_numbers():
    draw = node("RandomUniform", [], ["row"], shape=[1], seed=1.0)
    assert len(np.unique(run(loop_model([draw], ["go", "old", "row"]), {"x": X})[1])) == 3


def test_a_list_built_in_a_loop_keeps_its_elements_layout():
    body = subgraph(
        [KEEP_GOING, node("SequenceInsert", ["old", "x"], ["new"])],
        ["i", "go", "old"],
        ["again", "new"],
    )
    nodes = [
        node("SequenceEmpty", [], ["empty"]),
        node("Loop", ["count", "", "empty"], ["list"], body=body),
        node("ConcatFromSequence", ["list"], ["y"], axis=-1, new_axis=1),
    ]
    model = make_model(nodes, {"x": X}, ["y"], {"count": 4})
    assert_agrees(model, {"x": X})
    assert workspace_of(model).layout("y").dims == (2, 3, None)


def test_sequence_operators():
    nodes = [
        node("SplitToSequence", ["x", "two"], ["parts"], axis=1),
        node("SequenceConstruct", ["x", "x"], ["pair"]),
        node("SequenceInsert", ["parts", "x", "minus_one"], ["more"]),
        node("SequenceErase", ["more"], ["fewer"]),
        node("SequenceAt", ["fewer", "minus_one"], ["last"]),
        node("SequenceLength", ["more"], ["length"]),
        node("ConcatFromSequence", ["more"], ["joined"], axis=1),
    ]
    outputs = [name for each in nodes for name in each.output]
    assert_agrees(make_model(nodes, {"x": X}, outputs, {"two": 2, "minus_one": -1}), {"x": X})


def test_a_position_outside_a_sequence_is_named():
    nodes = [node("SequenceConstruct", ["x"], ["list"]), node("SequenceAt", ["list", "at"], ["y"])]
    model = make_model(nodes, {"x": X}, ["y"], {"at": 1})
    assert_refused(model, {"x": X}, "position 1 does not exist in a sequence of 1")


def test_an_empty_optional_has_no_element():
    kind = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    nodes = [node("Optional", [], ["none"], type=kind), node("OptionalHasElement", ["none"], ["y"])]
    assert run(make_model(nodes, {}, ["y", "none"]), {}) == [False, None]
    nodes[1] = node("OptionalGetElement", ["none"], ["y"])
    assert_refused(make_model(nodes, {}, ["y"]), {}, "the optional is empty")


def test_scan_along_other_axes_and_backwards():
    nodes = [node("Add", ["old", "row"], ["new"]), node("Neg", ["new"], ["out"])]
    settings = {
        "body": subgraph(nodes, ["old", "row"], ["new", "out"]),
        "num_scan_inputs": 1,
        "scan_input_axes": [1],
        "scan_input_directions": [1],
        "scan_output_axes": [-1],
        "scan_output_directions": [1],
    }
    assert_agrees(*one_node("Scan", [X, noise(2, 5, 3)], outputs=2, opset=16, **settings))


def test_a_faulty_branch_stops_only_the_runs_that_take_it():
    branches = {
        "then_branch": subgraph([node("Neg", ["x"], ["a"])], [], ["a"]),
        "else_branch": subgraph([node("Add", ["x", "odd"], ["b"], "misfit")], [], ["b"]),
    }
    inputs = {"x": X, "c": np.array(True)}
    model = make_model([node("If", ["c"], ["y"], **branches)], inputs, ["y"], {"odd": noise(5)})
    workspace = workspace_of(model)
    np.testing.assert_array_equal(workspace.run(inputs)["y"], -X)
    with pytest.raises(RunError, match="misfit.*cannot broadcast"):
        workspace.run({**inputs, "c": np.array(False)})


def function(name, nodes, inputs=("a",), **fields):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, ["b"], nodes, opsets, **fields)


def calling(calls, *functions):
    model = make_model(calls, {"x": X}, [call.output[0] for call in calls])
    model.functions.extend(functions)
    return model


def referring(inner, name, to):
    inner.attribute.add(name=name, ref_attr_name=to, type=helper.AttributeProto.FLOAT)
    return inner


def test_attributes_pass_through_nested_functions():
    leak = referring(node("LeakyRelu", ["a"], ["b"]), "alpha", "slope")
    forward = referring(node("Inner", ["a"], ["b"], domain="local"), "slope", "gain")
    model = calling(
        [
            node("Outer", ["x"], ["given"], domain="local", gain=0.5),
            node("Outer", ["x"], ["default"], domain="local"),
            node("Inner", ["x"], ["unset"], domain="local"),
        ],
        function("Inner", [leak], attributes=["slope"]),
        function("Outer", [forward], attribute_protos=[helper.make_attribute("gain", 2.0)]),
    )
    for got, slope in zip(run(model, {"x": X}), (0.5, 2, 0.01), strict=True):
        np.testing.assert_allclose(got, np.where(X < 0, slope * X, X), 1e-6)


def test_overloads_are_told_apart():
    kinds = ("Neg", "Abs")
    model = calling(
        [node("F", ["x"], [kind], domain="local", overload=kind) for kind in kinds],
        *(function("F", [node(kind, ["a"], ["b"])], overload=kind) for kind in kinds),
    )
    np.testing.assert_array_equal(run(model, {"x": X}), [-X, abs(X)])


def test_an_input_that_a_call_leaves_out_is_left_out_inside():
    clip = function("F", [node("Clip", ["a", "low"], ["b"])], inputs=["a", "low"])
    (y,) = run(calling([node("F", ["x"], ["y"], domain="local")], clip), {"x": X})
    np.testing.assert_array_equal(y, X)


@pytest.mark.parametrize("called", ["F", "G"])
def test_a_function_that_calls_itself_is_refused(called):
    model = calling(
        [node("F", ["x"], ["y"], domain="local")],
        function("F", [node(called, ["a"], ["b"], domain="local")]),
        function("G", [node("F", ["a"], ["b"], domain="local")]),
    )
    assert "calls itself" in workspace_of(model).problems[0].message
    assert_refused(model, {"x": X}, "the function 'F' calls itself")


@pytest.mark.parametrize(("depth", "calls", "what"), [(30, 1, "levels"), (22, 2, "nodes")])
def test_functions_that_expand_past_the_limits_are_refused(depth, calls, what):
    def level(k):
        names = ["a", "between"][:calls] + ["b"]
        inner = [node(f"F{k + 1}", [x], [y], domain="local") for x, y in pairwise(names)]
        return function(f"F{k}", inner if k < depth else [node("Neg", ["a"], ["b"])])

    model = calling([node("F0", ["x"], ["y"], domain="local")], *map(level, range(depth + 1)))
    assert_refused(model, {"x": X}, f"{what}.*the limit is")
