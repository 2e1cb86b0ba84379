"""A run that is repeated on a growing cache cannot be told from an ordinary one."""

import numpy as np
import onnx
import pytest

from opscope.engine import OpscopeError, Workspace

# `padded` keeps its size until the cache passes eight rows.
DECODER = """<ir_version: 9, opset_import: ["" : 18]>
g (float[1,96] x, float[past,96] cache, int64 at) => (float[1,96] y, float[total,96] all)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] least = {%d}, float half = {0.5}> {
    hidden = Tanh(x)
    all = Concat<axis = 0>(cache, hidden)
    shape = Shape(all)
    rows = Gather(shape, zero)
    width = Gather(shape, one)
    flat = Reshape(hidden, width)
    keys = Transpose(all)
    scores = MatMul(flat, keys)
    room = Max(rows, least)
    padded = Expand(half, room)
    count = ReduceSum(padded)
    weights = Softmax(scores)
    mixed = MatMul(weights, all)
    [pick] picked = Gather(scores, at)
    y = Sum(mixed, hidden, count, picked)
}"""


def workspace(least=0):
    return Workspace.open(onnx.parser.parse_model(DECODER % least))


def tokens(count, at=0):
    rows = np.random.default_rng(0).normal(size=(count, 96)).astype(np.float32)
    for index in range(1, count):
        yield {"x": rows[index : index + 1], "cache": rows[:index], "at": np.array(at)}


def expected(feeds, least=0):
    hidden = np.tanh(feeds["x"])
    cache = np.concatenate([feeds["cache"], hidden])
    scores = hidden[0] @ cache.T
    weights = np.exp(scores - scores.max())
    count = 0.5 * max(len(cache), least)
    return weights / weights.sum() @ cache + hidden + count + scores[feeds["at"]]


def test_no_ordinary_run_is_needed_and_every_tensor_is_kept(monkeypatch):
    ws, all_feeds = workspace(), list(tokens(12))
    outputs = [ws.run(feeds)["y"] for feeds in all_feeds[:2]]
    with monkeypatch.context() as patched:
        patched.setattr(ws._session, "machine", None)
        outputs += [ws.run(feeds)["y"] for feeds in all_feeds[2:]]
    np.testing.assert_allclose(outputs, [expected(feeds) for feeds in all_feeds], 1e-4, 1e-4)

    with monkeypatch.context() as patched:
        patched.setattr("opscope.engine.runtime.execute.run_op", None)
        (machine := ws._session.machine(all_feeds[-1])).finish()
    (fresh := workspace()._session.machine(all_feeds[-1])).finish()
    for name in fresh.root.slots:
        np.testing.assert_allclose(machine.tensor(name), fresh.tensor(name), 1e-6, err_msg=name)


def test_a_size_that_begins_to_change_late_is_followed():
    ws = workspace(least=8)
    for feeds in tokens(14):
        np.testing.assert_allclose(ws.run(feeds)["y"], expected(feeds, 8), 1e-4, 1e-4)


def test_earlier_sizes_and_a_paused_run_are_left_as_they_were():
    ws, all_feeds = workspace(), list(tokens(10))
    ws.run(all_feeds[0])
    (debugger := ws.debug(all_feeds[1])).resume()
    for feeds in (*all_feeds[2:], *all_feeds[:3], all_feeds[2]):
        np.testing.assert_allclose(ws.run(feeds)["y"], expected(feeds), 1e-4, 1e-4)
    np.testing.assert_allclose(debugger.tensor("y"), expected(all_feeds[1]), 1e-4, 1e-4)


def test_a_fault_names_its_node():
    ws = workspace()
    for index, feeds in enumerate(tokens(7)):
        ws.run(feeds | {"at": np.array(index)})
    with pytest.raises(OpscopeError, match="'pick'"):
        ws.run(list(tokens(8, at=50))[-1])


def test_the_arithmetic_of_old_sizes_does_not_pile_up():
    session, counts = workspace()._session, []
    for feeds in tokens(20):
        session.machine(feeds).finish()
        counts.append(len(session.store.results))
    assert counts[-1] == counts[3]
