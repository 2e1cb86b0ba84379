"""A run that is repeated in place cannot be told from an ordinary one."""

import numpy as np
import pytest

from opscope.engine import OpscopeError, Workspace
from tests.support.models import session_of, workspace_of
from tests.support.random_graphs import Builder, convolutional, random_feeds, transformer


def every_tensor(session, feeds):
    machine = session.machine(feeds)
    machine.finish()
    return machine.computed, {name: machine.tensor(name) for name in machine.root.slots}


@pytest.mark.parametrize("build", [convolutional, transformer])
@pytest.mark.parametrize("seed", range(10))
def test_it_leaves_every_tensor_in_the_store(build, seed, monkeypatch):
    model, shapes = build(seed)
    session = session_of(model)
    workspace = Workspace(session)
    workspace.run(random_feeds(shapes, 0))
    with monkeypatch.context() as patched:
        patched.setattr(session, "machine", None)  # no ordinary run may start
        for index in range(1, 4):
            workspace.run(feeds := random_feeds(shapes, index, finite=index != 2))
        feeds["x"] += 1
        workspace.run(feeds)
    computed, got = every_tensor(session, feeds)
    assert computed == 0
    np.testing.assert_equal(got, every_tensor(session_of(model), feeds)[1])


def test_what_was_handed_out_stays():
    b = Builder()
    hidden = b("Exp", "x")
    workspace = workspace_of(b.model({"x": (100,)}, [y := b("Neg", hidden)]))
    inputs = b.normal(6, 100)
    outputs = [workspace.run({"x": x})[y] for x in inputs[:3]]
    debugger = workspace.debug({"x": inputs[2]})
    debugger.resume()
    outputs += [workspace.run({"x": x})[y] for x in inputs[3:]]
    np.testing.assert_allclose(outputs, -np.exp(inputs), 1e-6)
    np.testing.assert_allclose(debugger.tensor(hidden), np.exp(inputs[2]), 1e-6)


def test_sizes_and_views_that_depend_on_values():
    b = Builder()
    table = b.normal(100)
    found, cut = b("NonZero", b("Relu", "x")), b("Slice", table, "start", b("Add", "start", [70]))
    for output in (found, cut):
        workspace = workspace_of(b.model({"x": (100,), "start": np.array([0])}, [output]))
        for start in range(4):
            x = b.normal(100)
            got = workspace.run({"x": x, "start": np.array([start])})[output]
            want = np.nonzero(x > 0) if output == found else table[start : start + 70]
            np.testing.assert_array_equal(got, want)


def test_a_failure_is_explained_and_leaves_nothing_stale():
    b = Builder()
    table = b.normal(5, 80)
    y = b("Neg", b("Gather", table, "i"))
    workspace = workspace_of(b.model({"i": np.array([0])}, [y]))
    for index in (0, 1, 2, 9, 2, 3):
        if index == 9:
            with pytest.raises(OpscopeError, match="Gather0"):
                workspace.run({"i": np.array([index])})
        else:
            np.testing.assert_array_equal(
                workspace.run({"i": np.array([index])})[y], -table[[index]]
            )
