import numpy as np
import pytest
from onnx import helper

from opscope.engine import OpscopeError
from tests.support.models import make_model, session_of, workspace_of

X = np.random.default_rng(0).normal(size=(3, 10, 2, 5)).astype(np.float32)


def power_model(memory_format, **attributes):
    nodes = [
        helper.make_node("Reorder", ["x"], ["laid"], domain="opscope", format=memory_format),
        helper.make_node("Power", ["laid"], ["y"], "power", domain="opscope", **attributes),
    ]
    return make_model(nodes, {"x": X}, ["y"])


@pytest.mark.parametrize("memory_format", ["nchw", "nChw8c", "nChw16c", "yxfb"])
@pytest.mark.parametrize("power", [1.0, 2.0, 3.0, -1.0, 0.5])
def test_power_keeps_the_format_and_gives_nan_for_a_negative_base(memory_format, power):
    ws = workspace_of(power_model(memory_format, power=power, scale=2.0, shift=0.25))
    assert ws.layout("y").format == memory_format
    with np.errstate(invalid="ignore"):
        expected = (X.astype(np.float64) * 2 + 0.25) ** power
    np.testing.assert_allclose(ws.run({"x": X})["y"], expected, rtol=1e-5)


def test_power_is_the_identity_by_default():
    np.testing.assert_array_equal(workspace_of(power_model("nchw")).run({"x": X})["y"], X)


def test_spare_lanes_stay_zero():
    machine = session_of(power_model("nChw8c", shift=5.0)).machine({"x": X})
    machine.finish()
    raw = machine.value(machine.slot("y")).buffer
    assert raw[:, 1, :, :, :2].all() and not raw[:, 1, :, :, 2:].any()


@pytest.mark.parametrize("memory_format", ["nchw", "nChw16c"])
def test_items_past_the_batch_limit_keep_their_old_contents(memory_format):
    ws = workspace_of(power_model(memory_format, scale=2.0))
    ws.run({"x": X})
    y = ws.run({"x": X + 1}, batch_limit=2)["y"]
    np.testing.assert_array_equal(y[:2], (X[:2] + 1) * 2)
    np.testing.assert_array_equal(y[2], X[2] * 2)
    np.testing.assert_array_equal(ws.run({"x": X + 1})["y"], (X + 1) * 2)


def test_a_limit_past_the_batch_takes_every_item_and_a_negative_one_is_refused():
    ws = workspace_of(power_model("nchw"))
    np.testing.assert_array_equal(ws.run({"x": X}, batch_limit=4)["y"], X)
    with pytest.raises(OpscopeError, match="batch limit"):
        ws.run({"x": X}, batch_limit=-1)


def test_a_power_that_nobody_reads_is_only_a_warning():
    model = power_model("nchw")
    model.graph.output[0].name = "laid"
    unread, refused = workspace_of(model).problems
    assert (unread.severity, unread.node) == ("warning", "power")
    assert refused.severity == "warning" and "other runtimes will refuse" in refused.message


def fill(dims, value, inputs=("dims", "value")):
    node = helper.make_node("Fill", inputs, ["y"], "fill", domain="opscope")
    return make_model([node], {}, ["y"], {"dims": dims, "value": value})


@pytest.mark.parametrize("value", [np.float32(-1.5), np.int32([7])])
@pytest.mark.parametrize("dims", [(2, 3), (4, 50, 3)])
def test_fill(dims, value):
    ws = workspace_of(fill(np.int32(dims), value))
    assert (ws.layout("y").dims, ws.layout("y").dtype) == (dims, value.dtype)
    assert ws.describe("fill")["constant"]
    np.testing.assert_array_equal(ws.run({})["y"], np.full(dims, value), strict=True)


def test_a_constant_fill_is_folded_into_sizes():
    model = fill(np.int32([2]), np.int32(4))
    model.graph.node.extend(
        [
            helper.make_node("Cast", ["y"], ["target"], to=7),
            helper.make_node("Reshape", ["x", "target"], ["z"], "reshape"),
        ]
    )
    model.graph.input.append(helper.make_tensor_value_info("x", 1, [16]))
    ws = workspace_of(model)
    assert ws.layout("z").dims == (4, 4)
    assert ws.set_tensor("value", np.int32(3)).failed == ["reshape"]


ONE, SIZES = np.float32(1), np.int32([2, 3])


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (fill(SIZES, ONE, ()), "'dims'"),
        (fill(SIZES, ONE, ("dims",)), "'value'"),
        (fill(SIZES, ONE, ("dims", "value", "value")), "found 3"),
        (fill(np.int32([[2, 3]]), ONE), "rank 2"),
        (fill(np.int32(2), ONE), "rank 0"),
        (fill(np.int64([2, 3]), ONE), "int64"),
        (fill(SIZES, np.float32([[1]])), "rank 2"),
        (fill(SIZES, np.float64(1)), "float64"),
        (fill(SIZES, np.float32([1, 2])), "1 element"),
        (fill(np.int32([2, 0]), ONE), "at least 1"),
        (fill(np.int32([2**30] * 3), ONE), "too large"),
    ],
)
def test_fill_errors(model, words):
    ws = workspace_of(model)
    (problem,) = ws.problems
    assert (problem.severity, problem.node) == ("error", "fill")
    assert words in problem.message
    with pytest.raises(OpscopeError, match=words):
        ws.run({})


def test_a_stored_shape_that_disagrees_with_a_fill_is_only_stale():
    model = fill(SIZES, ONE)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, [5, 5]))
    assert [problem.severity for problem in workspace_of(model).problems] == ["warning"] * 2
