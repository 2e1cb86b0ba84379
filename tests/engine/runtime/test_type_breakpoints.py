import warnings

import numpy as np
import pytest
from onnx.helper import make_node

from opscope.engine import Workspace
from tests.support.models import make_model, session_of


@pytest.fixture
def debugger():
    nodes = [make_node("Relu", ["x"], ["t"]), make_node("LayerNormalization", ["t", "s"], ["y"])]
    model = make_model(nodes, {"x": [4]}, ["y"], {"s": np.ones(4, "f")})
    return Workspace(session_of(model)).debug({"x": np.ones(4, "f")})


@pytest.mark.parametrize(
    ("typed", "ending"),
    [
        ("LayerNorm", "did you mean 'LayerNormalization'?"),
        ("RELU", "did you mean 'Relu'?"),
        ("Rleu", "did you mean 'Relu'?"),
        ("Conv", "will not stop"),
    ],
)
def test_a_type_that_no_node_has_is_warned_of_at_the_callers_line(debugger, typed, ending):
    with pytest.warns(UserWarning, match=f"no node has the type '{typed}'") as caught:
        debugger.add_breakpoint(type=typed)
    assert str(caught[0].message).endswith(ending) and caught[0].filename == __file__


def test_a_type_that_is_there_stops_without_a_warning(debugger):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        debugger.add_breakpoint(type="LayerNormalization")
    assert debugger.resume().reason == "breakpoint"
