"""Reorder and WeightsReorder, against the offset formulas of each format."""

import numpy as np
import pytest
from onnx import helper

from opscope.engine.graph.memory_format import FORMATS
from tests.support.models import make_model, session_of, workspace_of


def offset(name, index, extents):
    (b, f, y, x), (B, F, Y, X) = index, extents
    if name in ("bfyx", "nchw", "oihw"):
        return ((b * F + f) * Y + y) * X + x
    if name in ("byxf", "nhwc", "byxf_af32"):
        return ((b * Y + y) * X + x) * (-(-F // 32) * 32 if "32" in name else F) + f
    if name == "yxfb":
        return ((y * X + x) * F + f) * B + b
    if name == "fyxb":
        return ((f * Y + y) * X + x) * B + b
    K = next(k for k in (64, 32, 16, 8, 4) if str(k) in name)
    blocks = -(-F // K)
    if name.startswith("os_iyx"):
        return ((((b // K) * F + f) * Y + y) * X + x) * K + b % K
    if name.startswith("OIhw"):
        outer, inner = (b, f) if name == "OIhw8o8i" else (f, b)
        return (((((b // K) * blocks + f // K) * Y + y) * X + x) * K + outer % K) * K + inner % K
    return (((b * blocks + f // K) * Y + y) * X + x) * K + f % K


def primitive(kind, source, output, **attributes):
    return helper.make_node(kind, [source], [output], output, domain="opscope", **attributes)


def raw_memory(x, **attributes):
    session = session_of(
        make_model([primitive("Reorder", "x", "y", **attributes)], {"x": x}, ["y"])
    )
    machine = session.machine({"x": x})
    machine.finish()
    np.testing.assert_array_equal(machine.outputs()["y"], x)
    value = machine.value(machine.slot("y"))
    return getattr(value, "buffer", value).ravel()


def counting(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("pads", [((0,) * 4, (0,) * 4), ((1, 2, 1, 0), (0, 3, 2, 1))])
@pytest.mark.parametrize("name", FORMATS)
def test_every_element_lies_at_its_offset_and_the_rest_is_zero(name, pads):
    x, (lower, upper) = counting(9, 10, 2, 3), pads
    raw = raw_memory(x, format=name, pads_lower=lower, pads_upper=upper)
    index = np.indices(x.shape) + np.reshape(lower, (4, 1, 1, 1, 1))
    np.testing.assert_array_equal(raw[offset(name, index, np.add(lower, upper) + x.shape)], x)
    assert np.count_nonzero(raw) == x.size


@pytest.mark.parametrize(
    ("shape", "attributes", "index", "position", "length"),
    [
        (
            (1, 2, 3, 4),
            {"pads_lower": [0, 0, 1, 1], "pads_upper": [0, 0, 1, 1]},
            (0, 1, 2, 3),
            52,
            60,
        ),
        ((1, 10, 2, 2), {"format": "nChw8c"}, (0, 9, 1, 0), 49, 64),
        ((16, 16, 3, 3), {"format": "OIhw8i8o"}, (9, 2, 1, 2), 1489, 2304),
    ],
)
def test_worked_examples(shape, attributes, index, position, length):
    x = counting(*shape)
    raw = raw_memory(x, **attributes)
    assert (raw[position], len(raw)) == (x[index], length)


def test_padding_is_not_inherited():
    pads = {"pads_lower": [0, 0, 1, 1], "pads_upper": [0, 0, 2, 2]}
    nodes = [primitive("Reorder", "x", "y", format="nChw8c", **pads), primitive("Power", "y", "z")]
    ws = workspace_of(make_model(nodes, {"x": (1, 3, 4, 4)}, ["z"]))
    assert ws.layout("y").padding[:2] == ((0, 0, 1, 1), (0, 0, 2, 2))
    assert (ws.layout("z").format, bool(ws.layout("z").padding)) == ("nChw8c", False)
    assert ws.set_attribute("y", "pads_lower", [0, 0, 3, 3]).invalidated == []
    assert ws.set_attribute("y", "format", "byxf").changed == ["y", "z"]


@pytest.mark.parametrize(
    ("attributes", "words"),
    [({"format": "nchw7"}, "nchw7"), ({"pads_lower": [0, -1, 0, 0]}, "at least 0")],
)
def test_bad_reorders(attributes, words):
    model = make_model([primitive("Reorder", "x", "y", **attributes)], {"x": (1, 2, 3, 4)}, ["y"])
    (problem,) = workspace_of(model).problems
    assert problem.severity == "error" and words in problem.message


@pytest.mark.parametrize(("block", "padded"), [(8, (24, 8)), (16, (32, 16))])
def test_weights_reorder_pads_with_zeros(block, padded):
    w = counting(17, 3, 3, 2)
    ws = workspace_of(
        make_model([primitive("WeightsReorder", "w", "y", block=block)], {}, ["y"], {"w": w})
    )
    assert ws.layout("y").dims == (*padded, 3, 2)
    expected = np.pad(w, [(0, padded[0] - 17), (0, padded[1] - 3), (0, 0), (0, 0)])
    np.testing.assert_array_equal(ws.run({})["y"], expected)


@pytest.mark.parametrize(
    ("weights", "block", "words"),
    [
        (counting(2, 2), 8, "rank 4"),
        (counting(1, 1, 1, 1), 4, "8 or 16"),
        (np.ones((1, 1, 1, 1), np.int32), 8, "int32"),
    ],
)
def test_bad_weights_reorders(weights, block, words):
    node = primitive("WeightsReorder", "w", "y", block=block)
    (problem,) = workspace_of(make_model([node], {}, ["y"], {"w": weights})).problems
    assert problem.severity == "error" and words in problem.message
