import numpy as np
import pytest

from opscope.engine.compiler.pipeline import compile_model
from tests.support.models import make_model, named, session_of, workspace_of

X = np.float32([[0, -20, -30], [1, 2, 3], [0, 1, 0]])


def spelled(sum_axis=-1, outputs=("y",)):
    nodes = [
        named("ReduceMax", "peak", "x", "last"),
        named("Sub", "shifted", "x", "peak"),
        named("Exp", "power", "shifted"),
        named("ReduceSum", "total", "power", "axis"),
        named("Log", "log", "total"),
        named("Sub", "y", "shifted", "log"),
    ]
    return make_model(nodes, {"x": X}, outputs, {"last": [1], "axis": [sum_axis]})


def test_fusing_keeps_what_the_sum_rounds_away():
    ws = workspace_of(spelled())
    assert ws.run({"x": X})["y"][0, 0] == 0
    exact = X - np.log(np.exp(X.astype(np.float64)).sum(1, keepdims=True))
    np.testing.assert_allclose(ws.run({"x": X}, optimize=True)["y"], exact, 1e-5)


@pytest.mark.parametrize("settings", [{"sum_axis": 0}, {"outputs": ("y", "total")}])
def test_near_misses_stay_as_they_are(settings):
    compiled = compile_model(session_of(spelled(**settings)).snapshot.analysis)
    assert len(compiled.last.model.graph.nodes) == 6
