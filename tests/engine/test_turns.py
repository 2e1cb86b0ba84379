import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx.helper import make_node

from opscope.engine import Workspace
from opscope.engine.turns import taking_turns
from tests.support.models import make_model, session_of

_SIZE, _LENGTH = 20_000, 20


@pytest.fixture
def ws():
    names = ["x", *(f"t{i}" for i in range(_LENGTH - 1)), "y"]
    nodes = [make_node("Add", [names[i], "one"], [names[i + 1]], f"n{i}") for i in range(_LENGTH)]
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield Workspace(session_of(make_model(nodes, {"x": [_SIZE]}, ["y"], {"one": np.float32(1)})))
    sys.setswitchinterval(before)


def _debugged(ws, feeds):
    debugger = ws.debug(feeds)
    debugger.step()
    debugger.resume()
    return debugger.outputs()


@pytest.mark.parametrize(
    "run", [Workspace.run, lambda ws, feeds: ws.run(feeds, optimize=True), _debugged]
)
def test_threads_get_their_own_results(ws, run):
    def is_right(value):
        return (run(ws, {"x": np.full(_SIZE, value, "f")})["y"] == value + _LENGTH).all()

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(is_right, range(90)))


def test_no_edit_is_lost(ws):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: ws.rename_node(f"n{i}", f"m{i}"), range(_LENGTH)))
    assert ws.nodes == [f"m{i}" for i in range(_LENGTH)]


def test_another_thread_can_pause_a_debugger(ws):
    debugger = ws.debug({"x": np.zeros(_SIZE, "f")})
    with ThreadPoolExecutor(1) as pool:
        debugger.on_step = lambda: pool.submit(debugger.pause).result(10)
        debugger.resume()
    assert debugger.current == "n1"


def test_a_generator_holds_the_lock_for_each_item_and_not_between():
    lock = threading.Lock()

    class Base:
        def items(self):
            yield lock.locked()
            yield lock.locked()

    @taking_turns()
    class Shared(Base):
        _lock = lock

    assert [(inside, lock.locked()) for inside in Shared().items()] == [(True, False)] * 2
